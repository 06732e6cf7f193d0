package pause

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"moorage.dev/moorage/cmd/moorage/cli/internal/connection"
	"moorage.dev/moorage/cmd/moorage/cli/internal/locate"
	"moorage.dev/moorage/cmd/moorage/cli/internal/output"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/terminal"
)

// Command returns the "moorage pause" command.
func Command() *cobra.Command {
	var request Request
	cluster := connection.New()
	cmd := &cobra.Command{
		Use:   "pause",
		Short: "Hold every step that cannot be undone",
		Long: `Hold every step of Moorage's that cannot be undone, at once and across restarts.

Binding, provisioning, attaching and ordinary detaching go on. Failover does not. Stock's own controllers are not held.
An existing pause is extended if necessary. It is shortened only with --shorten.`,
		Example: `  moorage pause
  moorage pause --for 2h`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("for") && request.Lasts < time.Second {
				return errors.New("--for must be at least 1s. Leave it out for a pause with no end")
			}
			if request.Shorten && request.Lasts == 0 {
				return errors.New("--shorten needs --for. To end a pause now, run moorage resume")
			}
			found, err := cluster.FindMoorageWithHint(cmd, locate.Request{Purpose: locate.Control})
			if err != nil {
				return err
			}
			api, err := cluster.Connect("")
			if err != nil {
				return err
			}
			message, err := beginPause(cmd.Context(), api.Client, found, request)
			fmt.Fprint(output.Folding(cmd.OutOrStdout()), terminal.PrintableLines(message))
			return err
		},
	}
	cluster.AddFlags(cmd.Flags())
	config.DurationVar(cmd.Flags(), &request.Lasts, "for", 0, "end the pause after this long (default: at moorage resume)")
	cmd.Flags().BoolVar(&request.Shorten, "shorten", false, "let --for bring the end of an existing pause forward")
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "say what would be held, and change nothing")
	return cmd
}
