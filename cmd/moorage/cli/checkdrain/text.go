package checkdrain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/drain"
)

// answer prints a report.
type answer struct{ drain.Report }

// Objects returns the pods that are not safe.
func (a answer) Objects() (objects []diagnosis.Object) {
	for _, pod := range a.Pods {
		if pod.Verdict != drain.Safe {
			objects = append(objects, diagnosis.Object{Kind: diagnosis.Pod, Namespace: pod.Namespace, Name: pod.Name})
		}
	}
	return objects
}

// Text is a table of pods, a paragraph for each pod that is not safe, and the verdict.
func (a answer) Text(style terminal.Style) string {
	var out strings.Builder
	listed := slices.DeleteFunc(slices.Clone(a.Pods), func(pod drain.Pod) bool {
		return !style.Wide && len(pod.Volumes) == 0 && pod.Verdict == drain.Safe
	})
	slices.SortStableFunc(listed, func(a, b drain.Pod) int {
		return slices.Index(drain.Verdicts, a.Verdict) - slices.Index(drain.Verdicts, b.Verdict)
	})
	if len(listed) > 0 {
		writeTable(&out, listed, style)
		out.WriteString("\n")
	}
	for _, pod := range listed {
		writeProblems(&out, pod, style)
	}
	out.WriteString(a.conclude(style, len(a.Pods)-len(listed)))
	for _, note := range a.Notes {
		out.WriteString("\n" + style.Wrap("Note: ", note))
	}
	return out.String()
}

func writeTable(out *strings.Builder, pods []drain.Pod, style terminal.Style) {
	rows := [][]string{{"NAMESPACE", "POD", "NODE", "VOLUMES", "VERDICT", "CAN GO TO"}}
	for _, pod := range pods {
		rows = append(rows, []string{
			pod.Namespace, pod.Name, pod.Node, cmp.Or(abbreviate(pod.Volumes, len(pod.Volumes), style), "-"),
			string(pod.Verdict), describeDestinations(pod, style),
		})
	}
	terminal.WriteTable(out, rows)
}

func describeDestinations(pod drain.Pod, style terminal.Style) string {
	if pod.Exempt != "" {
		return "(" + pod.Exempt + ")"
	}
	return cmp.Or(abbreviate(pod.Destinations, pod.DestinationCount, style), "-")
}

// abbreviate lists the first few of total names.
func abbreviate(names []string, total int, style terminal.Style) string {
	const narrow = 3
	if !style.Wide {
		names = names[:min(len(names), narrow)]
	}
	if total > len(names) {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), total-len(names))
	}
	return strings.Join(names, ", ")
}

var outcomes = map[drain.Verdict]struct {
	colour terminal.Colour
	// one and many follow the name of a pod, or a number of pods.
	one, many string
}{
	drain.Stranded:  {terminal.Red, "would be stranded", "would be stranded"},
	drain.Blocked:   {terminal.Red, "would block the drain", "would block the drain"},
	drain.NeedsNode: {terminal.Yellow, "needs a new node from the autoscaler", "need a new node from the autoscaler"},
	drain.Uncertain: {terminal.Yellow, "may not run again", "may not run again"},
}

func writeProblems(out *strings.Builder, pod drain.Pod, style terminal.Style) {
	if pod.Verdict == drain.Safe {
		return
	}
	const causeLabel, fixLabel = "  Cause: ", "  Fix:   "
	outcome := outcomes[pod.Verdict]
	fmt.Fprintf(out, "Pod %s %s.\n",
		terminal.Printable(pod.Namespace+"/"+pod.Name), style.Paint(outcome.colour, outcome.one))
	for _, problem := range pod.Problems {
		out.WriteString(style.Wrap(causeLabel, strings.ToUpper(problem.Cause[:1])+problem.Cause[1:]+"."))
		if problem.Command == "" {
			out.WriteString(style.Wrap(fixLabel, problem.Fix+"."))
		} else {
			out.WriteString(style.Wrap(fixLabel, problem.Fix+":") + terminal.CommandUnder(fixLabel, problem.Command))
		}
	}
	out.WriteString("\n")
}

func (a answer) conclude(style terminal.Style, unlisted int) string {
	nodes := "node " + a.Nodes[0]
	if len(a.Nodes) > 1 {
		nodes = fmt.Sprintf("%d nodes (%s)", len(a.Nodes), abbreviate(a.Nodes, len(a.Nodes), style))
	}
	var others string
	if unlisted > 0 {
		others = " " + countPods(unlisted, "without volumes is safe", "without volumes are safe") + " and not listed."
	}
	if a.Verdict == drain.Safe {
		label := style.Paint(terminal.Green, "Safe:") + " "
		return style.Wrap(label, fmt.Sprintf("Draining %s strands no pod.%s To drain, run:", nodes, others)) +
			terminal.CommandUnder(label, a.Command)
	}
	counts := map[drain.Verdict]int{}
	for _, pod := range a.Pods {
		counts[pod.Verdict]++
	}
	var clauses []string
	for _, verdict := range drain.Verdicts {
		if outcome, isProblem := outcomes[verdict]; isProblem && counts[verdict] > 0 {
			clauses = append(clauses, countPods(counts[verdict], outcome.one, outcome.many))
		}
	}
	return style.Wrap(style.Paint(outcomes[a.Verdict].colour, "Not safe:")+" ", fmt.Sprintf(
		"If you drain %s now, %s.%s Check again after each fix.", nodes, strings.Join(clauses, ", and "), others))
}

func countPods(n int, one, many string) string {
	if n == 1 {
		return "1 pod " + one
	}
	return fmt.Sprintf("%d pods %s", n, many)
}
