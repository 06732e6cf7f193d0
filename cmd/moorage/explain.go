package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"moorage.dev/moorage/internal/cli/diagnosis"
	"moorage.dev/moorage/internal/facts"
	"moorage.dev/moorage/reconciler"
)

func newExplain() *cobra.Command {
	var q diagnosisFlags
	cmd := &cobra.Command{
		Use:   "explain (KIND/NAME... | KIND NAME... | [KIND] -l SELECTOR)",
		Short: "Say why a volume is stuck and what mends it, or that it is not",
		Long: `Draw the chain from workload to pod, claim, volume, attachment and node, mark the link that is broken, and say what mends it.

KIND is pod, pvc, pv, node, statefulset, deployment, job, volumesnapshot, or disk with the cloud's ID.
It only reads, works for any CSI driver, and needs no running Moorage.
The exit code is 0 if all is fine, idle or under way, 2 if something is stuck, and 1 on an error.`,
		Example: `  moorage explain pod/db-0 -n shop
  moorage explain sts db --watch
  moorage explain pvc -l app=db -o json
  moorage explain disk/vol-0123456789abcdef0`,
		ValidArgsFunction: q.completeObjects,
		RunE: func(cmd *cobra.Command, args []string) error {
			return q.run(cmd, func(ctx context.Context) (look, error) { return explain(ctx, &q, args) })
		},
	}
	q.addFlags(cmd)
	return cmd
}

func subjectsOf(ctx context.Context, q *diagnosisFlags, args []string) ([]diagnosis.Object, error) {
	kind, isKind := diagnosis.Pod, len(args) == 0
	if len(args) == 1 && !strings.Contains(args[0], "/") {
		kind, isKind = diagnosis.ParseKind(args[0])
	}
	switch {
	case q.selector == "" && len(args) == 0:
		return nil, errors.New("name what to explain: write pod/NAME, or see moorage explain --help")
	case q.selector == "":
		return diagnosis.ParseObjects(args...)
	case !isKind || kind == diagnosis.Disk:
		return nil, errors.New("--selector takes a kind of the cluster and no name, as in: moorage explain pods -l app=db")
	}
	namespace, err := q.scope()
	if err != nil {
		return nil, err
	}
	return q.matching(ctx, namespace, kind)
}

func explain(ctx context.Context, q *diagnosisFlags, args []string) (look, error) {
	reports := diagnosis.Reports{Items: []diagnosis.Report{}}
	subjects, err := subjectsOf(ctx, q, args)
	if err != nil || len(subjects) == 0 {
		return look{answer: reports}, err
	}
	namespace, err := q.scope()
	if err != nil {
		return look{}, err
	}
	known, err := q.load(ctx, namespace, subjects...)
	if err != nil {
		return look{}, err
	}
	known.Patience = q.stuckAfter
	var found look
	for _, subject := range subjects {
		report, err := reconciler.Explain(facts.NewContext(ctx, known), nil, q.own, subject)
		if err != nil && len(subjects) == 1 && q.selector == "" {
			return look{}, err
		}
		if err != nil { // What a selector has matched may be gone by now.
			if q.selector == "" {
				found.missing = errors.Join(found.missing, err)
			}
			continue
		}
		reports.Items = append(reports.Items, report)
		found.stuck, found.gist = found.stuck || report.Verdict.State == diagnosis.Stuck, found.gist+gistOf(report.Verdict)
	}
	if found.answer = reports; len(subjects) == 1 && q.selector == "" {
		found.answer = reports.Items[0]
	}
	return found, nil
}

func newStatus() *cobra.Command {
	var q diagnosisFlags
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show who does each duty, and everything that is stuck",
		Long: `Show the mode, who does each duty, everything that is stuck by its cause, and the cloud's drift and orphans.

The exit code is 0 if nothing is stuck, 2 if something is, and 1 on an error.`,
		Example: `  moorage status -A
  moorage status -l app=db --watch`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return q.run(cmd, func(ctx context.Context) (look, error) { return status(ctx, &q) })
		},
	}
	q.addFlags(cmd)
	q.addAllNamespaces(cmd.Flags())
	return cmd
}

func status(ctx context.Context, q *diagnosisFlags) (look, error) {
	namespace, err := q.scope()
	if err != nil {
		return look{}, err
	}
	known, err := q.load(ctx, namespace)
	if err != nil {
		return look{}, err
	}
	if known.Patience = q.stuckAfter; q.selector != "" {
		selected, err := q.matching(ctx, namespace, diagnosis.Subjects()...)
		if err != nil {
			return look{}, err
		}
		known.Selected = map[diagnosis.Object]bool{}
		for _, object := range selected {
			known.Selected[object] = true
		}
	}
	s, err := reconciler.Status(facts.NewContext(ctx, known), nil, q.own, namespace)
	found := look{answer: s, stuck: len(s.Stuck) > 0, gist: fmt.Sprintln(s.Duties, s.Leader, s.Notes)}
	for _, problem := range s.Stuck {
		found.gist += gistOf(problem.Finding) + fmt.Sprintln(problem.Affects)
	}
	return found, err
}
