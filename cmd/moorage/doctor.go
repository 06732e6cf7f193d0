package main

import (
	"github.com/spf13/cobra"

	"moorage.dev/moorage/internal/cli/doctor"
	"moorage.dev/moorage/internal/cli/locate"
	"moorage.dev/moorage/internal/cloud/providers"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/reconciler"
)

func newDoctor() *cobra.Command {
	var (
		q     queryFlags
		plan  config.Plan
		probe bool
	)
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check whether a cluster is ready for Moorage, before installing it or after",
		Long: `Check whether a cluster is ready for Moorage, and give the fix for each finding.

It checks for the settings of the installed Moorage, or else for the defaults. The flags that it shares with
moorage run override those. It uses this shell's cloud credentials, and writes nothing without --probe.
The exit code is 0 if nothing failed, 2 if something did, and 1 on an error.`,
		Example: `  # The Moorage that is installed, or a default install:
  moorage doctor

  # Before handing the cloud's duties over:
  moorage doctor --cloud=aws --cluster-id=prod --duties=bind,recycle,provision,attach --probe`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := q.findMoorageWithHint(cmd.Context(), locate.Request{Purpose: locate.Read}); err != nil {
				return err
			}
			restConfig, err := q.restConfig()
			if err != nil {
				return err
			}
			list, err := doctor.Run(cmd.Context(), doctor.Options{Config: restConfig, Namespace: q.own, Plan: plan.Apply, Connect: providers.Connect, Probe: probe})
			if err != nil {
				return err
			}
			return q.print(cmd, list, list.Failed())
		},
	}
	q.addFlags(cmd.Flags())
	plan.AddFlags(cmd.Flags())
	cmd.Flags().BoolVar(&probe, "probe", false, "also test by writing: a volume without storage, a dry run of a claim, and a disk of 1 GiB, all removed again")
	return cmd
}

func newUninstall() *cobra.Command {
	var (
		q      queryFlags
		dryRun bool
	)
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
			if _, err := q.findMoorageWithHint(cmd.Context(), locate.Request{Purpose: locate.Uninstall, Preview: dryRun}); err != nil {
				return err
			}
			restConfig, err := q.restConfig()
			if err != nil {
				return err
			}
			list, err := reconciler.Uninstall(cmd.Context(), restConfig, q.own, dryRun)
			if err != nil {
				return err
			}
			return q.print(cmd, list, list.Failed())
		},
	}
	q.addFlags(cmd.Flags())
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "list it all, and change nothing")
	return cmd
}
