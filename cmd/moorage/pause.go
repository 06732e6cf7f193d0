package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"moorage.dev/moorage/internal/cli/locate"
	"moorage.dev/moorage/internal/cli/pausing"
	"moorage.dev/moorage/internal/config"
)

func newPause() *cobra.Command {
	var (
		q       queryFlags
		request pausing.Request
	)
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
			found, err := q.findMoorageWithHint(cmd.Context(), locate.Request{Purpose: locate.Control})
			if err != nil {
				return err
			}
			api, err := q.api()
			if err != nil {
				return err
			}
			said, err := pausing.Pause(cmd.Context(), api.Client, found, request)
			fmt.Fprint(cmd.OutOrStdout(), said)
			return err
		},
	}
	q.connection.addFlags(cmd.Flags())
	q.addOwnNamespace(cmd.Flags())
	config.DurationVar(cmd.Flags(), &request.Lasts, "for", 0, "end the pause after this long (default: at moorage resume)")
	cmd.Flags().BoolVar(&request.Shorten, "shorten", false, "let --for bring the end of an existing pause forward")
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "say what would be held, and change nothing")
	return cmd
}

func newResume() *cobra.Command {
	var (
		q      queryFlags
		dryRun bool
	)
	cmd := &cobra.Command{
		Use:   "resume",
		Short: "End a pause",
		Long:  "End a pause, also the one that follows a restore of etcd, and list the steps that it was holding.",
		Example: `  moorage resume --dry-run
  moorage resume`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := q.findMoorageWithHint(cmd.Context(), locate.Request{Purpose: locate.Control}); err != nil {
				return err
			}
			api, err := q.api()
			if err != nil {
				return err
			}
			resumed, err := pausing.Resume(cmd.Context(), api.Client, q.own, dryRun)
			if err != nil {
				return err
			}
			return q.print(cmd, resumed, false)
		},
	}
	q.addFlags(cmd.Flags())
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "list the steps that would then be taken, and stay paused")
	return cmd
}
