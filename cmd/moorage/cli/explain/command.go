// Package explain implements "moorage explain", which says why an object's volume is stuck and how to fix it.
package explain

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"moorage.dev/moorage/cmd/moorage/cli/internal/names"
	"moorage.dev/moorage/cmd/moorage/cli/internal/query"
	"moorage.dev/moorage/reconciler/diagnose"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

// Command returns the "moorage explain" command.
func Command() *cobra.Command {
	q := &query.Diagnosis{Source: query.NewSource()}
	cmd := &cobra.Command{
		Use:   "explain (KIND/NAME... | KIND NAME... | [KIND] -l SELECTOR)",
		Short: "Say why a volume is stuck and how to fix it, or that it is not",
		Long: `Draw the chain from workload to pod, claim, volume, attachment and node.
Mark the link that is broken, and say how to fix it.
Show how full each claim is, and what the duty grow does about it.

KIND is pod, pvc, pv, node, statefulset, deployment, job, volumesnapshot, namespace, or disk with the cloud's ID.
It only reads, works for any CSI driver, and needs no running Moorage.
The exit code is 0 if all is fine, idle or under way, 2 if something is stuck, and 1 on an error.`,
		Example: `  moorage explain pod/db-0 -n shop
  moorage explain sts db --watch
  moorage explain pvc -l app=db -o json
  moorage explain disk/vol-0123456789abcdef0`,
		ValidArgsFunction: q.CompleteObjects,
		RunE: func(cmd *cobra.Command, args []string) error {
			return q.Run(cmd, func() (query.Result, error) { return explainObjects(cmd, q, args) })
		},
	}
	q.AddFlags(cmd)
	return cmd
}

func findSubjects(ctx context.Context, q *query.Diagnosis, args []string) ([]diagnosis.Object, error) {
	kind, isKind := diagnosis.Pod, len(args) == 0
	if len(args) == 1 && !strings.Contains(args[0], "/") {
		kind, isKind = names.ParseKind(args[0])
	}
	switch {
	case q.Selector == "" && len(args) == 0:
		return nil, errors.New("name what to explain: write pod/NAME, or see moorage explain --help")
	case q.Selector == "":
		return names.ParseObjects(args...)
	case !isKind || kind == diagnosis.Disk:
		return nil, errors.New("--selector takes a kind of the cluster and no name, as in: moorage explain pods -l app=db")
	default:
		return q.ListSelected(ctx, kind)
	}
}

// summarizeUsage makes --watch print again when a claim begins to fill or to grow, and not for each new figure.
func summarizeUsage(chain diagnosis.Link) string {
	var summary strings.Builder
	for link := range chain.All() {
		if link.Usage != nil {
			fmt.Fprintln(&summary, link.Object, link.Usage.Level)
		}
		if link.Growth != nil {
			fmt.Fprintln(&summary, link.Object, link.Growth.State)
		}
	}
	return summary.String()
}

func explainObjects(cmd *cobra.Command, q *query.Diagnosis, args []string) (query.Result, error) {
	reports := diagnosis.Reports{Items: []diagnosis.Report{}}
	subjects, err := findSubjects(cmd.Context(), q, args)
	if err != nil || len(subjects) == 0 {
		return query.Result{Answer: reports}, err
	}
	known, _, err := q.Load(cmd, subjects...)
	if err != nil {
		return query.Result{}, err
	}
	known.Patience = q.StuckAfter
	known.AskKubelets(diagnose.New(known).ClaimsBehind(subjects...))
	var result query.Result
	for _, subject := range subjects {
		report, err := diagnose.New(known).Explain(subject)
		switch {
		case err == nil:
			reports.Items = append(reports.Items, report)
			result.Stuck = result.Stuck || report.Verdict.State == diagnosis.Stuck
			result.Summary += query.Summarize(report.Verdict) + summarizeUsage(report.Chain)
		case q.Selector != "": // An object that the selector matched may be gone by now.
		case len(subjects) == 1:
			return query.Result{}, err
		default:
			result.Missing = errors.Join(result.Missing, err)
		}
	}
	result.Answer = reports
	if len(subjects) == 1 && q.Selector == "" {
		result.Answer = reports.Items[0]
	}
	return result, nil
}
