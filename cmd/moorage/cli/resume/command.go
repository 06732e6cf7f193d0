// Package resume implements "moorage resume", which ends a pause.
package resume

import (
	"github.com/spf13/cobra"

	"moorage.dev/moorage/cmd/moorage/cli/internal/connection"
	"moorage.dev/moorage/cmd/moorage/cli/internal/locate"
	"moorage.dev/moorage/cmd/moorage/cli/internal/output"
)

// Command returns the "moorage resume" command.
func Command() *cobra.Command {
	var (
		format output.Format
		dryRun bool
	)
	cluster := connection.New()
	cmd := &cobra.Command{
		Use:   "resume",
		Short: "End a pause",
		Long:  "End a pause, also the one that follows a restore of etcd, and list the steps that it was holding.",
		Example: `  moorage resume --dry-run
  moorage resume`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			found, err := cluster.FindMoorageWithHint(cmd, locate.Request{Purpose: locate.Control})
			if err != nil {
				return err
			}
			api, err := cluster.Connect("")
			if err != nil {
				return err
			}
			resumed, err := endPause(cmd.Context(), api.Client, found.Namespace, dryRun)
			if err != nil {
				return err
			}
			return format.Print(cmd.OutOrStdout(), resumed)
		},
	}
	cluster.AddFlags(cmd.Flags())
	format.AddFlag(cmd.Flags())
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "list the steps that would then be taken, and stay paused")
	return cmd
}
