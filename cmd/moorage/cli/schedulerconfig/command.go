// Package schedulerconfig implements "moorage scheduler-config", which prints a kube-scheduler configuration.
package schedulerconfig

import (
	"time"

	"github.com/spf13/cobra"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/scheduler"
)

// Command returns the "moorage scheduler-config" command.
func Command() *cobra.Command {
	var options scheduler.Options
	cmd := &cobra.Command{
		Use:   "scheduler-config",
		Short: "Print a kube-scheduler configuration that calls the extender",
		Example: `  # For the cluster's own scheduler, which goes on if the extender is down:
  moorage scheduler-config --scheduler-kubeconfig=/etc/kubernetes/scheduler.conf

  # For a second scheduler, ` + scheduler.SecondName +
			`, with the extender as its sidecar, run with --extender-serve-bind:
  moorage scheduler-config --setup=second`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			text, err := scheduler.Config(options)
			if err == nil {
				_, err = cmd.OutOrStdout().Write(text)
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.Var(config.OneOf(&options.Setup, scheduler.Default, scheduler.Second), "setup",
		"which scheduler calls the extender")
	flags.StringVar(&options.URL, "extender-url", "http://"+config.DefaultExtenderAddress,
		"where the scheduler reaches the extender")
	flags.StringVarP(&options.Namespace, "namespace", "n", "moorage-system",
		"Moorage's namespace, where the second scheduler keeps its Lease")
	config.DurationVar(flags, &options.Timeout, "timeout", 5*time.Second, "how long the scheduler waits for each call")
	flags.StringVar(&options.Kubeconfig, "scheduler-kubeconfig", "",
		"the scheduler's path of its kubeconfig (default: its pod's service account)")
	flags.StringVar(&options.CAFile, "ca-file", "",
		"the scheduler's path of the CA that signed the extender's certificate")
	flags.StringVar(&options.CertFile, "cert-file", "", "the scheduler's path of its client certificate")
	flags.StringVar(&options.KeyFile, "key-file", "", "the scheduler's path of that certificate's key")
	return cmd
}
