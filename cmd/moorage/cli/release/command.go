package release

import (
	"fmt"

	"github.com/spf13/cobra"

	"moorage.dev/moorage/cmd/moorage/cli/internal/connection"
	"moorage.dev/moorage/cmd/moorage/cli/internal/names"
	"moorage.dev/moorage/cmd/moorage/cli/internal/output"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/rebind"
)

// Command returns the "moorage release" command.
func Command() *cobra.Command {
	var (
		request rebind.Release
		to      string
	)
	cluster := connection.New()
	cmd := &cobra.Command{
		Use:   "release pv/NAME",
		Short: "Hand a Released, retained volume back with its data",
		Long: `Hand a Released volume with policy Retain back, with its data.

It is reserved for the name of its last claim, unless --to or --to-any says otherwise.
This is refused while a claim, a pod or a node may still use the volume.`,
		Example: `  # To a claim that was deleted and created again:
  moorage release pv/archive

  # To another claim, after a look at what would happen:
  moorage release pv/archive --to shop/restored --dry-run`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cluster.CompleteObjects,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			request.Volume, err = names.ParseName(diagnosis.Volume, args[0])
			if err != nil {
				return err
			}
			if cmd.Flags().Changed("to") {
				request.To, err = names.ParseDestination(to, cluster.NamespaceFlag())
				if err != nil {
					return fmt.Errorf("--to: %w", err)
				}
			}
			api, err := cluster.Connect("")
			if err != nil {
				return err
			}
			outcome, err := releaseVolume(cmd.Context(), api, request)
			if err == nil {
				fmt.Fprintln(output.Folding(cmd.OutOrStdout()), terminal.PrintableLines(outcome))
			}
			return err
		},
	}
	cluster.AddKubectlFlags(cmd.Flags())
	cmd.Flags().StringVar(&to, "to", "", "the claim that gets the volume, as NAMESPACE/CLAIM; it need not exist yet")
	cmd.Flags().BoolVar(&request.ToAny, "to-any", false, "offer the volume and its data to any claim, in any namespace")
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "make every check, and change nothing")
	cmd.MarkFlagsMutuallyExclusive("to", "to-any")
	return cmd
}
