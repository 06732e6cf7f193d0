// Command moorage takes Kubernetes persistent volumes from claim to running pod and back.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
)

// exitStatus ends a command that has already said all there is to say.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

func main() {
	err := newRoot(os.Args[1:]).ExecuteContext(signals.SetupSignalHandler())
	if status, said := errors.AsType[exitStatus](err); said {
		os.Exit(int(status))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "moorage:", err)
		os.Exit(1)
	}
}

func newRoot(args []string) *cobra.Command {
	root := &cobra.Command{
		Use:           "moorage",
		Short:         "Moorage takes Kubernetes persistent volumes from claim to running pod and back",
		Version:       version(),
		SilenceUsage:  true,
		SilenceErrors: true,
		PersistentPreRun: func(cmd *cobra.Command, _ []string) {
			if cmd.Name() != "run" {
				log.SetLogger(logr.Discard()) // Left unset, controller-runtime prints a stack trace after 30 s.
			}
		},
	}
	root.SetVersionTemplate(versionLine())
	// Under the second name, kubectl asks for a plugin's completions.
	program := filepath.Base(os.Args[0])
	if strings.HasPrefix(program, "kubectl_complete-") {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	if strings.HasPrefix(program, "kubectl") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl moorage"}
	}
	root.SetArgs(args)
	root.AddCommand(
		newRun(args),
		newExplain(),
		newStatus(),
		newHistory(),
		newWaste(),
		newBundle(),
		newDoctor(),
		newUninstall(),
		newRelease(),
		newUndelete(),
		newPurge(),
		newMove(),
		newAdopt(),
		newPause(),
		newResume(),
		newScrub(),
		newSchedulerConfig(),
		newVersion(),
	)
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		completion.Example = "  source <(moorage completion bash)"
	}
	return root
}
