package uninstall

import (
	"github.com/spf13/cobra"

	"moorage.dev/moorage/cmd/moorage/cli/internal/connection"
	"moorage.dev/moorage/cmd/moorage/cli/internal/locate"
	"moorage.dev/moorage/cmd/moorage/cli/internal/output"
)

// Command returns the "moorage uninstall" command.
func Command() *cobra.Command {
	var (
		format output.Format
		dryRun bool
	)
	cluster := connection.New()
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Clear what Moorage has left in a cluster, once it is down",
		Long: `Clear what Moorage has left: webhook configurations, scrubs, intents, taints and marks.

Run it after helm uninstall, and before deleting the namespace. It touches no data and no cloud, and keeps
what cannot go safely. The exit code is 0 if all is cleared, 2 if something is kept, and 1 on an error.
A pause, the history and Moorage's other records stay until it exits with 0.`,
		Example: `  moorage uninstall --dry-run
  moorage uninstall`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			found, err := cluster.FindMoorageWithHint(cmd, locate.Request{Purpose: locate.Uninstall, Preview: dryRun})
			if err != nil {
				return err
			}
			api, err := cluster.Connect(found.Namespace)
			if err != nil {
				return err
			}
			list, err := uninstallMoorage(cmd.Context(), api, found.Namespace, dryRun)
			if err != nil {
				return err
			}
			return format.PrintVerdict(cmd.OutOrStdout(), list, list.Failed())
		},
	}
	cluster.AddFlags(cmd.Flags())
	format.AddFlag(cmd.Flags())
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "list it all, and change nothing")
	return cmd
}
