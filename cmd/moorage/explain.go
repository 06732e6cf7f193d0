package main

import (
	"encoding/json"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"moorage.dev/moorage/internal/cli/diagnosis"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/reconciler"
)

// exitStuck tells something that is stuck apart from an error of the command, which is 1.
const exitStuck exitStatus = 2

type format string

const (
	asText format = "text"
	asJSON format = "json"
)

// queryFlags is the flags of a command that looks at a cluster and prints what it finds.
type queryFlags struct {
	connection
	own    string
	format format
}

func (q *queryFlags) addFlags(flags *pflag.FlagSet) {
	q.connection.addFlags(flags)
	flags.StringVar(&q.own, "moorage-namespace", "moorage-system", "the namespace that Moorage runs in, if it does")
	flags.VarP(config.OneOf(&q.format, asText, asJSON), "output", "o", "the form of the answer")
}

type answer interface{ Text(diagnosis.Style) string }

func (q *queryFlags) print(cmd *cobra.Command, found answer, stuck bool) (err error) {
	out := cmd.OutOrStdout()
	if q.format == asJSON {
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(found)
	} else {
		file, isFile := out.(*os.File)
		colour := isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
		_, err = fmt.Fprint(out, found.Text(diagnosis.Style{Colour: colour}))
	}
	if err == nil && stuck {
		return exitStuck
	}
	return err
}

func newExplain() *cobra.Command {
	var q queryFlags
	cmd := &cobra.Command{
		Use:   "explain (pod | pvc | pv | node)/NAME",
		Short: "Say why a volume is stuck, or that it is not",
		Long: `Draw the chain from pod to claim, volume, attachment and node, and mark the link that is broken.

It only reads, works for any CSI driver, and needs no running Moorage.
The exit code is 0 if all is fine, idle or under way, 2 if something is stuck, and 1 on an error.`,
		Example: `  moorage explain pod/db-0 -n shop
  moorage explain pvc data -o json`,
		Args: func(_ *cobra.Command, args []string) error {
			_, err := diagnosis.ParseObject(args...)
			return err
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			subject, _ := diagnosis.ParseObject(args...)
			restConfig, err := q.restConfig()
			if err == nil && subject.Kind.Namespaced() {
				subject.Namespace, err = q.namespace()
			}
			if err != nil {
				return err
			}
			report, err := reconciler.Explain(cmd.Context(), restConfig, q.own, subject)
			if err != nil {
				return err
			}
			return q.print(cmd, report, report.Verdict.State == diagnosis.Stuck)
		},
	}
	q.addFlags(cmd.Flags())
	return cmd
}

func newStatus() *cobra.Command {
	var (
		q   queryFlags
		all bool
	)
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show who does each duty, and everything that is stuck",
		Long: `Show the mode, who does each duty, everything that is stuck with the oldest first, and the cloud's drift and orphans.

The exit code is 0 if nothing is stuck, 2 if something is, and 1 on an error.`,
		Example: "  moorage status -A",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			namespace := ""
			restConfig, err := q.restConfig()
			if err == nil && !all {
				namespace, err = q.namespace()
			}
			if err != nil {
				return err
			}
			status, err := reconciler.Status(cmd.Context(), restConfig, q.own, namespace)
			if err != nil {
				return err
			}
			return q.print(cmd, status, len(status.Stuck) > 0)
		},
	}
	q.addFlags(cmd.Flags())
	cmd.Flags().BoolVarP(&all, "all-namespaces", "A", false, "look at the whole cluster")
	return cmd
}
