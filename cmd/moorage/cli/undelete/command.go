// Package undelete implements "moorage undelete", which restores a deleted claim or lists those that can be restored.
package undelete

import (
	"errors"

	"github.com/spf13/cobra"

	"moorage.dev/moorage/cmd/moorage/cli/internal/locate"
	"moorage.dev/moorage/cmd/moorage/cli/internal/output"
	"moorage.dev/moorage/cmd/moorage/cli/internal/rebinding"
	"moorage.dev/moorage/reconciler/rebind"
)

type options struct {
	*rebinding.Flags
	format             output.Format
	volume             string
	all, allNamespaces bool
}

// Command returns the "moorage undelete" command.
func Command() *cobra.Command {
	o := &options{Flags: rebinding.New(locate.Manage)}
	cmd := &cobra.Command{
		Use:   "undelete [pvc/NAME]",
		Short: "Bring a deleted claim back, with its data",
		Long: `Bring a deleted claim back on its own disk. With no name, list the claims that can be brought back.

Moorage must have had the duty undelete when the claim was deleted. After an interruption, run the command again.`,
		Example: `  moorage undelete -A
  moorage undelete pvc/data -n shop

  # A StatefulSet or GitOps has already made an empty claim of that name:
  moorage undelete pvc/data-db-0 -n shop --replace --evict

  # The whole namespace was deleted:
  moorage undelete --all -n shop`,
		Args: cobra.MaximumNArgs(2),
		RunE: o.run,
	}
	flags := cmd.Flags()
	o.AddFlags(flags)
	o.AddDestinationFlags(flags)
	o.format.AddFlagWithNames(flags)
	rebinding.AddVolumeFlag(flags, &o.volume)
	flags.BoolVar(&o.all, "all", false,
		"bring back every deleted claim of the namespace, and the namespace if that is gone")
	flags.BoolVarP(&o.allNamespaces, "all-namespaces", "A", false, "list the deleted claims of the whole cluster")
	return cmd
}

func (o *options) run(cmd *cobra.Command, args []string) error {
	needsName := cmd.Flags().Changed("to") || o.volume != "" || !o.all && (o.Replace || o.Evict)
	switch {
	case len(args) > 0 && (o.all || o.allNamespaces), o.all && o.allNamespaces:
		return errors.New("name one claim, or bring back those of one namespace with --all. -A is only for the list")
	case len(args) > 0:
		return o.undeleteClaim(cmd, args)
	case needsName:
		return errors.New("name the claim, as in pvc/NAME")
	}
	namespace, err := o.Namespace()
	if err != nil {
		return err
	}
	if err := o.Complete(cmd); err != nil {
		return err
	}
	if o.all {
		return rebind.UndeleteAll(cmd.Context(), o.Options, namespace)
	}
	if o.allNamespaces {
		namespace = ""
	}
	kept, err := listKeptClaims(cmd.Context(), o.API, o.Own, namespace)
	if err != nil {
		return err
	}
	return o.format.Print(cmd.OutOrStdout(), kept)
}

func (o *options) undeleteClaim(cmd *cobra.Command, args []string) error {
	claim, to, err := o.ParseClaims(cmd, args)
	if err != nil {
		return err
	}
	if err := o.Complete(cmd); err != nil {
		return err
	}
	return rebind.Undelete(cmd.Context(), o.Options, rebind.Deleted{Claim: claim, Volume: o.volume}, to)
}
