// Package version implements "moorage version".
package version

import (
	"fmt"

	"github.com/spf13/cobra"

	"moorage.dev/moorage/cmd/moorage/cli/internal/buildinfo"
)

// Command returns the "moorage version" command.
func Command() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  moorage version",
		Args:    cobra.NoArgs,
		Run:     func(cmd *cobra.Command, _ []string) { fmt.Fprint(cmd.OutOrStdout(), buildinfo.Summary()) },
	}
}
