package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"moorage.dev/moorage/internal/cli/bundle"
	"moorage.dev/moorage/internal/cli/diagnosis"
	"moorage.dev/moorage/internal/cli/timeline"
	"moorage.dev/moorage/internal/cli/waste"
)

func newHistory() *cobra.Command {
	var q factFlags
	cmd := &cobra.Command{
		Use:   "history [(pvc | pv | pod | node | disk)/NAME]",
		Short: "Show what happened to a volume, and every step that cannot be undone",
		Long: `Show what happened to an object and its volumes, also after they have gone: their events, and each step of Moorage's
that cannot be undone, with its evidence. With no name, show all such steps in the cluster.`,
		Example: `  moorage history
  moorage history pvc/data -n shop
  moorage history disk/vol-0123456789abcdef0`,
		ValidArgsFunction: q.completeObjects,
		RunE: func(cmd *cobra.Command, args []string) error {
			subjects, err := diagnosis.ParseObjects(args...)
			if err != nil {
				return err
			}
			namespace, err := q.scope()
			if err != nil {
				return err
			}
			known, err := q.load(cmd.Context(), namespace, subjects...)
			if err != nil {
				return err
			}
			found, err := timeline.Of(known, subjects)
			if err != nil {
				return err
			}
			return q.print(cmd, found, false)
		},
	}
	q.addFlags(cmd.Flags())
	return cmd
}

func newWaste() *cobra.Command {
	var q factFlags
	cmd := &cobra.Command{
		Use:   "waste",
		Short: "List the storage that costs money and serves nobody",
		Long: `List orphan disks, Released volumes, claims that no pod uses and a StatefulSet's leftovers, the largest first.

It deletes nothing. Orphans come from the report of a Moorage that runs with a cloud, and are listed with -A.`,
		Example: "  moorage waste -A",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			namespace, err := q.scope()
			if err != nil {
				return err
			}
			known, err := q.load(cmd.Context(), namespace)
			if err != nil {
				return err
			}
			return q.print(cmd, waste.Find(known, namespace), false)
		},
	}
	q.addFlags(cmd.Flags())
	q.addAllNamespaces(cmd.Flags())
	return cmd
}

func newBundle() *cobra.Command {
	var q factFlags
	cmd := &cobra.Command{
		Use:   "bundle [FILE]",
		Short: "Write one archive for a bug report",
		Long: `Write all that a diagnosis rests on to a zip file, by default moorage-bundle.zip. It never overwrites one.

It has no Secret, no environment value, and no annotation but Moorage's and Kubernetes' own for storage. It does have names,
labels, disk IDs and the text of events. explain, status, history and waste read it with --bundle.`,
		Example: `  moorage bundle -A
  moorage status -A --bundle moorage-bundle.zip`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			path := append(args, "moorage-bundle.zip")[0]
			namespace, err := q.scope()
			if err != nil {
				return err
			}
			known, err := q.load(cmd.Context(), namespace)
			if err != nil {
				return err
			}
			if err := bundle.Write(path, known, namespace, version()); err != nil {
				return err
			}
			var said strings.Builder
			diagnosis.WriteNotes(&said, known.Notes)
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "Wrote %s\n%s", path, &said)
			return err
		},
	}
	q.connection.addFlags(cmd.Flags())
	q.addOwnNamespace(cmd.Flags())
	q.addAllNamespaces(cmd.Flags())
	return cmd
}
