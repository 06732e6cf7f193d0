// Package purge implements "moorage purge", which stops keeping a deleted claim's volume for undelete.
package purge

import (
	"github.com/spf13/cobra"

	"moorage.dev/moorage/cmd/moorage/cli/internal/locate"
	"moorage.dev/moorage/cmd/moorage/cli/internal/rebinding"
	"moorage.dev/moorage/reconciler/rebind"
)

// Command returns the "moorage purge" command.
func Command() *cobra.Command {
	var volume string
	f := rebinding.New(locate.Manage)
	cmd := &cobra.Command{
		Use:     "purge pvc/NAME",
		Short:   "Erase a deleted claim's data now, before its window ends",
		Long:    "End a deleted claim's window now. Its volume then goes as its reclaim policy says, which cannot be undone.",
		Example: "  moorage purge pvc/scratch -n shop",
		Args:    cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			claim, _, err := f.ParseClaims(cmd, args)
			if err != nil {
				return err
			}
			if err := f.Complete(cmd); err != nil {
				return err
			}
			return rebind.Purge(cmd.Context(), f.Options, rebind.Deleted{Claim: claim, Volume: volume})
		},
	}
	f.AddFlags(cmd.Flags())
	rebinding.AddVolumeFlag(cmd.Flags(), &volume)
	return cmd
}
