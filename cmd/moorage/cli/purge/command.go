// Package purge implements "moorage purge", which stops keeping a deleted claim's volume for undelete.
package purge

import (
	"fmt"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"moorage.dev/moorage/cmd/moorage/cli/internal/connection"
	"moorage.dev/moorage/cmd/moorage/cli/internal/locate"
	"moorage.dev/moorage/cmd/moorage/cli/internal/names"
	"moorage.dev/moorage/cmd/moorage/cli/internal/output"
	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/safeguard"
)

// Command returns the "moorage purge" command.
func Command() *cobra.Command {
	var r request
	cluster := connection.New()
	cmd := &cobra.Command{
		Use:     "purge pvc/NAME",
		Short:   "Erase a deleted claim's data now, before its window ends",
		Long:    "End a deleted claim's window now. Its volume then goes as its reclaim policy says, which cannot be undone.",
		Example: "  moorage purge pvc/scratch -n shop",
		Args:    cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			r.claim.Name, err = names.ParseName(diagnosis.Claim, args...)
			if err != nil {
				return err
			}
			r.claim.Namespace, err = cluster.Namespace()
			if err != nil {
				return err
			}
			r.own, err = cluster.FindMoorage(cmd, locate.Manage)
			if err != nil {
				return err
			}
			api, err := connect(cluster, r.own)
			if err != nil {
				return err
			}
			return run(cmd, api, r)
		},
	}
	cluster.AddFlags(cmd.Flags())
	cmd.Flags().BoolVar(&r.dryRun, "dry-run", false, "make every check, show the plan, and change nothing")
	cmd.Flags().Func("volume", "the `name` of the deleted claim's PV, if several deleted claims had the same name",
		func(text string) (err error) {
			r.volume, err = names.ParseName(diagnosis.Volume, text)
			return err
		})
	return cmd
}

func connect(cluster *connection.Flags, own string) (*cache.API, error) {
	restConfig, err := cluster.RESTConfig()
	if err != nil {
		return nil, err
	}
	restConfig.WarningHandler = rest.NoWarnings{} // The webhook would warn about the deletion that the user asked for.
	return cache.Connect(restConfig, own)
}

func run(cmd *cobra.Command, api *cache.API, r request) error {
	deleted, err := findDeleted(cmd.Context(), api, r)
	if apierrors.IsForbidden(err) {
		return fmt.Errorf(
			"%w\nThis needs the rights of the ClusterRole moorage-operate, which the chart's value operators gives", err)
	}
	if err != nil {
		return err
	}
	gate := safeguard.ForCommand(api, r.own, "purge")
	outcome, err := endWindow(cmd.Context(), api, gate, r, deleted)
	if err == nil {
		fmt.Fprintln(output.Folding(cmd.OutOrStdout()), terminal.Printable(outcome))
	}
	if unrecorded := gate.Flush(cmd.Context()); unrecorded != nil {
		cmd.PrintErrf("Warning: %s.\n", terminal.Printable(unrecorded.Error()))
	}
	return err
}
