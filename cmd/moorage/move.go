package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"moorage.dev/moorage/internal/cli/diagnosis"
	"moorage.dev/moorage/internal/cli/locate"
	"moorage.dev/moorage/internal/cli/move"
	"moorage.dev/moorage/internal/cli/release"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/state"
)

// moveFlags is the flags of a command that gives a volume to a claim.
type moveFlags struct {
	queryFlags
	move.Options
	to      string
	purpose locate.Purpose
}

func (f *moveFlags) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.to, "to", "", "another name for the claim, as NAMESPACE/CLAIM")
	flags.BoolVar(&f.Replace, "replace", false, "give the data to a claim that has that name already, whose own volume is kept")
	flags.BoolVar(&f.Evict, "evict", false, "evict the pods that are in the way")
	f.addDryRun(flags)
}

func (f *moveFlags) addDryRun(flags *pflag.FlagSet) {
	flags.BoolVar(&f.DryRun, "dry-run", false, "make every check, show the plan, and change nothing")
}

// connect completes the Options.
func (f *moveFlags) connect(cmd *cobra.Command) error {
	if err := f.findMoorage(cmd.Context(), f.purpose); err != nil {
		return err
	}
	restConfig, err := f.restConfig()
	if err != nil {
		return err
	}
	restConfig.WarningHandler = rest.NoWarnings{} // Admission would warn of states that last a moment.
	f.Own, f.Out = f.own, cmd.OutOrStdout()
	f.API, err = state.Connect(restConfig, f.own)
	return err
}

// parse reads the claim that is named, and that of --to, and connects.
func (f *moveFlags) parse(cmd *cobra.Command, args []string) (claim, to types.NamespacedName, err error) {
	if len(args) == 1 && !strings.Contains(args[0], "/") {
		args = []string{string(diagnosis.Claim), args[0]}
	}
	object, err := diagnosis.ParseObject(args...)
	if err != nil || object.Kind != diagnosis.Claim {
		return claim, to, fmt.Errorf("%.100q does not name a claim: write pvc/NAME, and give a namespace with -n", strings.Join(args, " "))
	}
	claim.Name = object.Name
	if claim.Namespace, err = f.namespace(); err != nil {
		return claim, to, err
	}
	if cmd.Flags().Changed("to") {
		within := claim.Namespace
		if strings.Contains(f.to, "/") {
			within = ""
		}
		if to, err = release.ParseClaim(f.to, within); err != nil {
			return claim, to, fmt.Errorf("--to: %w", err)
		}
	}
	return claim, to, f.connect(cmd)
}

func newMove() *cobra.Command {
	var (
		f       = moveFlags{purpose: locate.Borrow}
		request move.Request
		zone    string
		undo    bool
	)
	cmd := &cobra.Command{
		Use:   "move pvc/NAME",
		Short: "Move a claim, with its data, to another zone, class or namespace",
		Long: `Move a claim, with its data, to another zone, class or namespace.

Another zone or class takes a copy through a VolumeSnapshot, and the old disk is kept. The claim's pods do not run
from the last snapshot until the copy is ready. After an interruption, run the command again, or with --undo.`,
		Example: `  moorage move pvc/data-db-0 -n shop --to-zone us-east-1b --dry-run
  moorage move pvc/data-db-0 -n shop --to-zone us-east-1b --evict
  moorage move pvc/data-db-0 -n shop --undo --evict`,
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: f.completeObjects,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if request.Claim, request.To, err = f.parse(cmd, args); err != nil {
				return err
			}
			if undo {
				return move.Undo(cmd.Context(), f.Options, request.Claim)
			}
			request.Zone, request.Class, request.SnapshotClass = cloud.Zone(strings.TrimSpace(zone)), asName(request.Class), asName(request.SnapshotClass)
			return move.Run(cmd.Context(), f.Options, request)
		},
	}
	f.connection.addFlags(cmd.Flags())
	f.addOwnNamespace(cmd.Flags())
	f.addFlags(cmd.Flags())
	cmd.Flags().StringVar(&zone, "to-zone", "", "the zone of the nodes that are to use the volume")
	cmd.Flags().StringVar(&request.Class, "to-class", "", "the StorageClass of the new volume")
	cmd.Flags().StringVar(&request.SnapshotClass, "snapshot-class", "", "the VolumeSnapshotClass to copy through (default: the driver's default)")
	cmd.Flags().BoolVar(&undo, "undo", false, "give the claim its old volume back, during a move or after it")
	return cmd
}

// asName tidies what was typed for the name of an object.
func asName(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

func newUndelete() *cobra.Command {
	var (
		f               = moveFlags{purpose: locate.Manage}
		deleted         move.Deleted
		all, everywhere bool
	)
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
		RunE: func(cmd *cobra.Command, args []string) error {
			switch one := cmd.Flags().Changed("to") || deleted.Volume != ""; {
			case len(args) > 0 && (all || everywhere), all && everywhere:
				return errors.New("name one claim, or bring back those of one namespace with --all. -A is only for the list")
			case len(args) == 0 && (one || !all && (f.Replace || f.Evict)):
				return errors.New("name the claim, as in pvc/NAME")
			case len(args) > 0:
				claim, to, err := f.parse(cmd, args)
				if err != nil {
					return err
				}
				return move.Undelete(cmd.Context(), f.Options, move.Deleted{Claim: claim, Volume: asVolume(deleted.Volume)}, to)
			}
			namespace, err := f.namespace()
			if err = cmp.Or(err, f.connect(cmd)); err != nil {
				return err
			}
			if all {
				return move.UndeleteAll(cmd.Context(), f.Options, namespace)
			}
			if everywhere {
				namespace = ""
			}
			kept, err := move.List(cmd.Context(), f.API, f.own, namespace)
			if err != nil {
				return err
			}
			return f.print(cmd, kept, false)
		},
	}
	f.queryFlags.addFlags(cmd.Flags())
	f.addFlags(cmd.Flags())
	addVolume(cmd.Flags(), &deleted)
	cmd.Flags().BoolVar(&all, "all", false, "bring back every deleted claim of the namespace, and the namespace if that is gone")
	cmd.Flags().BoolVarP(&everywhere, "all-namespaces", "A", false, "list the deleted claims of the whole cluster")
	return cmd
}

func addVolume(flags *pflag.FlagSet, deleted *move.Deleted) {
	flags.StringVar(&deleted.Volume, "volume", "", "the deleted claim's PV, where several claims had the name")
}

func asVolume(text string) string { return strings.TrimPrefix(asName(text), "pv/") }

func newPurge() *cobra.Command {
	var (
		f       = moveFlags{purpose: locate.Manage}
		deleted move.Deleted
	)
	cmd := &cobra.Command{
		Use:     "purge pvc/NAME",
		Short:   "Erase a deleted claim's data now, before its window ends",
		Long:    "End a deleted claim's window now. Its volume then goes as its reclaim policy says, which cannot be undone.",
		Example: "  moorage purge pvc/scratch -n shop",
		Args:    cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			claim, _, err := f.parse(cmd, args)
			if err != nil {
				return err
			}
			return move.Purge(cmd.Context(), f.Options, move.Deleted{Claim: claim, Volume: asVolume(deleted.Volume)})
		},
	}
	f.connection.addFlags(cmd.Flags())
	f.addOwnNamespace(cmd.Flags())
	f.addDryRun(cmd.Flags())
	addVolume(cmd.Flags(), &deleted)
	return cmd
}
