// Package rebinding has the flags that moorage move, undelete and purge share.
package rebinding

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"moorage.dev/moorage/cmd/moorage/cli/internal/connection"
	"moorage.dev/moorage/cmd/moorage/cli/internal/locate"
	"moorage.dev/moorage/cmd/moorage/cli/internal/names"
	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/rebind"
)

// Flags are the command-line flags from which rebind.Options are built.
type Flags struct {
	*connection.Flags
	rebind.Options
	// Purpose says how sure the command must be of Moorage's namespace.
	Purpose locate.Purpose
	to      string
}

// New returns Flags. Call AddFlags to declare them on a command.
func New(purpose locate.Purpose) *Flags { return &Flags{Flags: connection.New(), Purpose: purpose} }

// AddFlags declares the flags of the connection, and --dry-run.
func (f *Flags) AddFlags(flags *pflag.FlagSet) {
	f.Flags.AddFlags(flags)
	flags.BoolVar(&f.DryRun, "dry-run", false, "make every check, show the plan, and change nothing")
}

// AddDestinationFlags declares the flags of a command that gives a volume to a claim.
func (f *Flags) AddDestinationFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.to, "to", "", "another name for the claim, as NAMESPACE/CLAIM")
	flags.BoolVar(&f.Replace, "replace", false,
		"give the data to a claim that has that name already, whose own volume is kept")
	flags.BoolVar(&f.Evict, "evict", false, "evict the pods that are in the way")
}

// AddVolumeFlag declares --volume.
func AddVolumeFlag(flags *pflag.FlagSet, volume *string) {
	flags.Func("volume", "the `name` of the deleted claim's PV, if several deleted claims had the same name",
		func(text string) (err error) {
			*volume, err = names.ParseName(diagnosis.Volume, text)
			return err
		})
}

// ParseClaims returns the claim that the arguments name, and the claim that --to names, which may be empty.
func (f *Flags) ParseClaims(cmd *cobra.Command, args []string) (claim, to types.NamespacedName, err error) {
	claim.Name, err = names.ParseName(diagnosis.Claim, args...)
	if err != nil {
		return claim, to, err
	}
	claim.Namespace, err = f.Namespace()
	if err != nil || !cmd.Flags().Changed("to") {
		return claim, to, err
	}
	defaultNamespace := claim.Namespace
	if strings.Contains(f.to, "/") {
		defaultNamespace = ""
	}
	to, err = names.ParseDestination(f.to, defaultNamespace)
	if err != nil {
		return claim, to, fmt.Errorf("--to: %w", err)
	}
	return claim, to, nil
}

// Complete connects to the cluster, and fills in the Options.
func (f *Flags) Complete(cmd *cobra.Command) error {
	own, err := f.FindMoorage(cmd, f.Purpose)
	if err != nil {
		return err
	}
	restConfig, err := f.RESTConfig()
	if err != nil {
		return err
	}
	restConfig.WarningHandler = rest.NoWarnings{} // The webhook would warn about the intermediate states of a move.
	f.Own, f.Out = own, cmd.OutOrStdout()
	f.API, err = cache.Connect(restConfig, own)
	return err
}
