// Package status implements "moorage status", which shows who has each duty and which objects are stuck.
package status

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"moorage.dev/moorage/cmd/moorage/cli/internal/names"
	"moorage.dev/moorage/cmd/moorage/cli/internal/query"
	"moorage.dev/moorage/internal/records/usage"
	"moorage.dev/moorage/reconciler/diagnose"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

// Command returns the "moorage status" command.
func Command() *cobra.Command {
	q := &query.Diagnosis{Source: query.NewSource()}
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show who does each duty, and everything that is stuck",
		Long: `Show the mode, who does each duty, everything that is stuck by its cause, the fullest disks,
and the cloud's drift and orphans.

The exit code is 0 if nothing is stuck, 2 if something is, and 1 on an error.`,
		Example: `  moorage status -A
  moorage status -l app=db --watch`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return q.Run(cmd, func() (query.Result, error) { return readStatus(cmd, q) })
		},
	}
	q.AddFlags(cmd)
	q.AddAllNamespacesFlag(cmd.Flags())
	return cmd
}

func readStatus(cmd *cobra.Command, q *query.Diagnosis) (query.Result, error) {
	known, namespace, err := q.Load(cmd)
	if err != nil {
		return query.Result{}, err
	}
	known.Patience = q.StuckAfter
	if q.Selector != "" {
		selected, err := q.ListSelected(cmd.Context(), names.Kinds()...)
		if err != nil {
			return query.Result{}, err
		}
		known.Selected = map[diagnosis.Object]bool{}
		for _, object := range selected {
			known.Selected[object] = true
		}
	}
	explainer := diagnose.New(known)
	known.AskKubelets(explainer.ClaimsOfStatus(namespace))
	s := explainer.Status(namespace)
	result := query.Result{Answer: s, Stuck: len(s.Stuck) > 0, Summary: fmt.Sprintln(s.Duties, s.Leader, s.Notes)}
	for _, problem := range s.Stuck {
		result.Summary += query.Summarize(problem.Finding) + fmt.Sprintln(problem.Affects)
	}
	var filling []string
	for _, u := range s.Usage {
		if u.Level != usage.Roomy {
			filling = append(filling, fmt.Sprintln(u.Claim.InFull(), u.Level))
		}
	}
	slices.Sort(filling) // Their order changes with each new figure.
	result.Summary += fmt.Sprint(filling)
	return result, nil
}
