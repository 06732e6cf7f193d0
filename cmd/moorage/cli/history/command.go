package history

import (
	"github.com/spf13/cobra"

	"moorage.dev/moorage/cmd/moorage/cli/internal/names"
	"moorage.dev/moorage/cmd/moorage/cli/internal/output"
	"moorage.dev/moorage/cmd/moorage/cli/internal/query"
)

// Command returns the "moorage history" command.
func Command() *cobra.Command {
	var format output.Format
	source := query.NewSource()
	cmd := &cobra.Command{
		Use:   "history [(pvc | pv | pod | node | disk)/NAME]",
		Short: "Show what happened to a volume, and every step that cannot be undone",
		Long: `Show what happened to an object and its volumes, also after they have gone: their events, and each
step of Moorage's that cannot be undone, with its evidence.
With no name, show all such steps in the cluster.`,
		Example: `  moorage history
  moorage history pvc/data -n shop
  moorage history disk/vol-0123456789abcdef0`,
		ValidArgsFunction: source.CompleteObjects,
		RunE: func(cmd *cobra.Command, args []string) error {
			subjects, err := names.ParseObjects(args...)
			if err != nil {
				return err
			}
			known, _, err := source.Load(cmd, subjects...)
			if err != nil {
				return err
			}
			timeline, err := buildTimeline(known, subjects)
			if err != nil {
				return err
			}
			return format.Print(cmd.OutOrStdout(), timeline)
		},
	}
	source.AddFlags(cmd.Flags())
	source.AddBundleFlag(cmd.Flags())
	format.AddFlag(cmd.Flags())
	return cmd
}
