// Package move implements "moorage move", which moves a claim and its data to another zone, class or namespace.
package move

import (
	"strings"

	"github.com/spf13/cobra"

	"moorage.dev/moorage/cmd/moorage/cli/internal/locate"
	"moorage.dev/moorage/cmd/moorage/cli/internal/names"
	"moorage.dev/moorage/cmd/moorage/cli/internal/rebinding"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/reconciler/rebind"
)

// Command returns the "moorage move" command.
func Command() *cobra.Command {
	var (
		request rebind.Request
		zone    string
		undo    bool
	)
	f := rebinding.New(locate.Borrow)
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
		ValidArgsFunction: f.CompleteObjects,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			request.Claim, request.To, err = f.ParseClaims(cmd, args)
			if err != nil {
				return err
			}
			if err := f.Complete(cmd); err != nil {
				return err
			}
			if undo {
				return rebind.Undo(cmd.Context(), f.Options, request.Claim)
			}
			request.Zone = cloud.Zone(strings.TrimSpace(zone))
			request.Class, request.SnapshotClass = names.Clean(request.Class), names.Clean(request.SnapshotClass)
			return rebind.Run(cmd.Context(), f.Options, request)
		},
	}
	f.AddFlags(cmd.Flags())
	f.AddDestinationFlags(cmd.Flags())
	cmd.Flags().StringVar(&zone, "to-zone", "", "the zone of the nodes that are to use the volume")
	cmd.Flags().StringVar(&request.Class, "to-class", "", "the StorageClass of the new volume")
	cmd.Flags().StringVar(&request.SnapshotClass, "snapshot-class", "",
		"the VolumeSnapshotClass to copy through (default: the driver's default)")
	cmd.Flags().BoolVar(&undo, "undo", false, "give the claim its old volume back, during a move or after it")
	return cmd
}
