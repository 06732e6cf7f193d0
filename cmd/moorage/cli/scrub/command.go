// Package scrub implements "moorage scrub", which erases the contents of a directory.
package scrub

import (
	"fmt"

	"github.com/spf13/cobra"

	"moorage.dev/moorage/internal/scrub"
)

// Command returns the "moorage scrub" command.
func Command() *cobra.Command {
	var skip []string
	cmd := &cobra.Command{
		Use:   "scrub DIR",
		Short: "Erase everything in a directory, as a scrub pod does",
		Long: `Erase everything in DIR, without asking, and keep DIR itself.

It follows no symlink, enters no other mount, and refuses the root directory.
If anything is left, it fails and names the path.`,
		Example: "  moorage scrub /mnt/old-share --skip=.snapshot",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			names, err := scrub.SkipNames(skip)
			if err != nil {
				return fmt.Errorf("--skip: %w", err)
			}
			removed, err := scrub.Run(cmd.Context(), args[0], names)
			if err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "scrubbed %q: %d removed\n", args[0], removed)
			return nil
		},
	}
	cmd.Flags().StringSliceVar(&skip, "skip", nil, "names directly in DIR to leave alone")
	return cmd
}
