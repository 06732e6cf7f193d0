// Package undelete implements "moorage undelete", which restores deleted claims or lists those that can be restored.
package undelete

import (
	"errors"

	"github.com/spf13/cobra"

	"moorage.dev/moorage/cmd/moorage/cli/internal/locate"
	"moorage.dev/moorage/cmd/moorage/cli/internal/names"
	"moorage.dev/moorage/cmd/moorage/cli/internal/output"
	"moorage.dev/moorage/cmd/moorage/cli/internal/rebinding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/rebind/operation"
)

type options struct {
	*rebinding.Flags
	format                   output.Format
	volumes                  []string
	all, allNamespaces, undo bool
}

// Command returns the "moorage undelete" command.
func Command() *cobra.Command {
	o := &options{Flags: rebinding.New(locate.Manage)}
	cmd := &cobra.Command{
		Use:   "undelete [pvc/NAME... | sts/NAME | deploy/NAME | --all]",
		Short: "Bring deleted claims, or a whole workload, back with the data",
		Long: `Bring deleted claims back on their own disks. With no name, list the claims that can be brought back.

All claims of a StatefulSet come back together, in one outage. A claim can be restored if Moorage had the duty
undelete when it was deleted, if its volume has the policy Retain, or if it is still Terminating.
After an interruption, run the command again, or with --undo.`,
		Example: `  moorage undelete -A
  moorage undelete pvc/data -n shop

  # A StatefulSet has already started on empty claims:
  moorage undelete sts/db -n shop --replace --evict

  # The whole namespace was deleted:
  moorage undelete --all -n shop`,
		RunE: o.run,
	}
	flags := cmd.Flags()
	o.AddFlags(flags)
	o.format.AddFlagWithNames(flags)
	flags.Func("volume",
		"the `name` of a deleted claim's PV, if several deleted claims had the same name; may be repeated",
		func(text string) error {
			name, err := names.ParseName(diagnosis.Volume, text)
			o.volumes = append(o.volumes, name)
			return err
		})
	flags.BoolVar(&o.all, "all", false,
		"bring back every deleted claim of the namespace, and the namespace if that is gone")
	flags.BoolVar(&o.undo, "undo", false, "abandon an undelete that has not finished; the deleted claims' data stays kept")
	flags.BoolVarP(&o.allNamespaces, "all-namespaces", "A", false, "list the deleted claims of the whole cluster")
	return cmd
}

func (o *options) run(cmd *cobra.Command, args []string) error {
	request := operation.Request{Kind: moving.Undelete, Volumes: o.volumes}
	request.All = o.all
	lists := len(args) == 0 && !o.all
	switch {
	case len(args) > 0 && (o.all || o.allNamespaces), o.all && o.allNamespaces:
		return errors.New("name the claims or the workload, or bring back all of one namespace with --all. " +
			"-A is only for the list")
	case lists && (cmd.Flags().Changed("to") || o.volumes != nil || o.Replace || o.Evict || o.DisableEviction || o.undo):
		return errors.New("name the claim, as in pvc/NAME, or its workload, as in sts/NAME")
	}
	if err := o.ParseRequest(cmd, args, &request); err != nil {
		return err
	}
	if lists {
		return o.list(cmd, request.Namespace)
	}
	if o.undo { // It may be added to the command that began the undelete.
		request = operation.Request{Kind: moving.Undo, Selection: request.Selection, UndeleteOnly: true}
	}
	_, err := o.Run(cmd, request)
	return err
}

func (o *options) list(cmd *cobra.Command, namespace string) error {
	if err := o.Complete(cmd); err != nil {
		return err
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
