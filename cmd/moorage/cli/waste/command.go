package waste

import (
	"github.com/spf13/cobra"

	"moorage.dev/moorage/cmd/moorage/cli/internal/output"
	"moorage.dev/moorage/cmd/moorage/cli/internal/query"
)

// Command returns the "moorage waste" command.
func Command() *cobra.Command {
	var format output.Format
	source := query.NewSource()
	cmd := &cobra.Command{
		Use:   "waste",
		Short: "List the storage that costs money and that nothing uses",
		Long: `List orphan disks, Released volumes, claims that no pod uses and a StatefulSet's leftovers, the largest first.

It shows each disk's type and IOPS and how long it has been idle, where those are known, and a total for each namespace.
A second table has the disks that are in use but mostly empty, with what a smaller disk would save.
It deletes nothing. Orphan disks come from the report of a Moorage that runs with a cloud, and are listed with -A.`,
		Example: "  moorage waste -A",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			known, namespace, err := source.Load(cmd)
			if err != nil {
				return err
			}
			return format.Print(cmd.OutOrStdout(), findWaste(known, namespace))
		},
	}
	source.AddFlags(cmd.Flags())
	source.AddBundleFlag(cmd.Flags())
	source.AddAllNamespacesFlag(cmd.Flags())
	format.AddFlagWithNames(cmd.Flags())
	return cmd
}
