// Package cli is the root command. Each subcommand is a package below it, and their shared code is under internal.
package cli

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"moorage.dev/moorage/cmd/moorage/cli/adopt"
	"moorage.dev/moorage/cmd/moorage/cli/bundle"
	"moorage.dev/moorage/cmd/moorage/cli/checkdrain"
	"moorage.dev/moorage/cmd/moorage/cli/doctor"
	"moorage.dev/moorage/cmd/moorage/cli/explain"
	"moorage.dev/moorage/cmd/moorage/cli/history"
	"moorage.dev/moorage/cmd/moorage/cli/internal/buildinfo"
	"moorage.dev/moorage/cmd/moorage/cli/internal/connection"
	"moorage.dev/moorage/cmd/moorage/cli/internal/output"
	"moorage.dev/moorage/cmd/moorage/cli/move"
	"moorage.dev/moorage/cmd/moorage/cli/pause"
	"moorage.dev/moorage/cmd/moorage/cli/purge"
	"moorage.dev/moorage/cmd/moorage/cli/release"
	"moorage.dev/moorage/cmd/moorage/cli/resize"
	"moorage.dev/moorage/cmd/moorage/cli/resume"
	"moorage.dev/moorage/cmd/moorage/cli/run"
	"moorage.dev/moorage/cmd/moorage/cli/schedulerconfig"
	"moorage.dev/moorage/cmd/moorage/cli/scrub"
	"moorage.dev/moorage/cmd/moorage/cli/status"
	"moorage.dev/moorage/cmd/moorage/cli/undelete"
	"moorage.dev/moorage/cmd/moorage/cli/uninstall"
	"moorage.dev/moorage/cmd/moorage/cli/version"
	"moorage.dev/moorage/cmd/moorage/cli/volumes"
	"moorage.dev/moorage/cmd/moorage/cli/waste"
	"moorage.dev/moorage/internal/terminal"
)

// Execute runs a command line, which starts with the program's name. It returns the exit code.
func Execute(ctx context.Context, commandLine []string) int {
	return execute(ctx, newRoot(), commandLine)
}

func execute(ctx context.Context, root *cobra.Command, commandLine []string) int {
	program, args := filepath.Base(commandLine[0]), commandLine[1:]
	// kubectl asks for a plugin's completions by running a program with this prefix.
	if strings.HasPrefix(program, "kubectl_complete-") {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	if strings.HasPrefix(program, "kubectl") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl moorage"}
	}
	root.SetArgs(args)

	err := root.ExecuteContext(ctx)
	if code, answered := errors.AsType[output.ExitCode](err); answered {
		return int(code)
	}
	if err != nil {
		fmt.Fprintln(output.Folding(root.ErrOrStderr()), "moorage:", terminal.PrintableLines(err.Error()))
		return 1
	}
	return 0
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:           "moorage",
		Short:         "Moorage takes Kubernetes persistent volumes from claim to running pod and back",
		Version:       buildinfo.Version(),
		SilenceUsage:  true,
		SilenceErrors: true,
		PersistentPreRun: func(cmd *cobra.Command, _ []string) {
			if cmd.Name() != "run" {
				log.SetLogger(logr.Discard()) // Left unset, controller-runtime prints a stack trace after 30 s.
			}
		},
	}
	root.SetVersionTemplate(buildinfo.Summary())
	cobra.EnableCommandSorting = false
	addGroup(root, "Find problems",
		explain.Command(), status.Command(), volumes.Command(), history.Command(), waste.Command(), bundle.Command())
	addGroup(root, "Recover, move and resize volumes", undelete.Command(), purge.Command(), move.Command(),
		resize.Command(), checkdrain.Command(), release.Command(), adopt.Command())
	addGroup(root, "Manage Moorage",
		doctor.Command(), pause.Command(), resume.Command(), uninstall.Command(), schedulerconfig.Command())
	addGroup(root, "Run in the cluster", run.Command(), scrub.Command())
	root.AddCommand(version.Command(), &cobra.Command{
		Use:   "options",
		Short: "List the kubectl flags that the commands accept, such as --server and --token",
		Long:  "Every command that uses a cluster, except run, accepts these kubectl flags:\n\n" + connection.KubectlUsage(),
	})
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		completion.Example = "  source <(moorage completion bash)"
	}
	return root
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
	}
}
