package bundle

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"moorage.dev/moorage/cmd/moorage/cli/internal/output"
	"moorage.dev/moorage/cmd/moorage/cli/internal/query"
)

// Command returns the "moorage bundle" command.
func Command() *cobra.Command {
	source := query.NewSource()
	cmd := &cobra.Command{
		Use:   "bundle [FILE]",
		Short: "Write one archive for a bug report",
		Long: `Write all that a diagnosis rests on to a zip file, by default moorage-bundle.zip. It never overwrites one.

It has no Secret, no environment value, and no annotation but Moorage's and Kubernetes' own for storage.
It does have names, labels, disk IDs and the text of events.
explain, status, volumes, history and waste read it with --bundle.`,
		Example: `  moorage bundle -A
  moorage status -A --bundle moorage-bundle.zip`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			path := append(args, "moorage-bundle.zip")[0]
			known, namespace, err := source.Load(cmd)
			if err != nil {
				return err
			}
			if err := writeBundle(path, known, namespace); err != nil {
				return err
			}
			var notes strings.Builder
			output.StyleOf(cmd.OutOrStdout()).WriteNotes(&notes, known.Notes)
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "Wrote %s\n%s", path, &notes)
			return err
		},
	}
	source.AddFlags(cmd.Flags())
	source.AddAllNamespacesFlag(cmd.Flags())
	return cmd
}
