// Package drain_test compares moorage check-drain with the real kubectl drain, the real scheduler and the real
// controllers, on generated clusters.
package drain_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/reconciler/drain"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the seed of the first generated cluster")
	clusters  = flag.Uint64("clusters", 12, "how many clusters to generate")
	atOnce    = flag.Int("at-once", 12, "how many clusters share the control plane at one time")
)

// outcome is what a real drain did.
type outcome string

const (
	fine     outcome = "every pod ran again"
	blocked  outcome = "the drain was blocked"
	stranded outcome = "a pod was stranded"
)

var outcomes = []outcome{fine, blocked, stranded}

// score counts the clusters by verdict and outcome.
type score struct {
	mu       sync.Mutex
	clusters map[drain.Verdict]map[outcome]int
	safePods int
}

func TestDrain(t *testing.T) {
	plane := startControlPlane(t)
	s := &score{clusters: map[drain.Verdict]map[outcome]int{}}
	for _, verdict := range drain.Verdicts {
		s.clusters[verdict] = map[outcome]int{}
	}
	var running sync.WaitGroup
	running.Go(func() { t.Run("guide", plane.followGuide) })
	turns := make(chan struct{}, *atOnce)
	for seed := *firstSeed; seed < *firstSeed+*clusters; seed++ {
		turns <- struct{}{}
		running.Go(func() {
			defer func() { <-turns }()
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
				w := generate(seed)
				defer plane.remove(t, w)
				plane.create(t, w)
				w.chooseTarget(seed, plane.kubelet.podsOf(w))
				s.judge(t, plane, w)
			})
		})
	}
	running.Wait()
	s.report(t)
}

func (p *controlPlane) checkDrain(t *testing.T, args ...string) (report drain.Report) {
	t.Helper()
	output, code := p.run(t.Context(), slices.Concat([]string{"moorage", "check-drain", "-o", "json"}, args)...)
	if err := json.Unmarshal([]byte(output), &report); err != nil || (code == 0) != (report.Verdict == drain.Safe) ||
		code != 0 && code != 2 {
		t.Fatalf("check-drain %s ended with %d:\n%s", args, code, output)
	}
	return report
}

// judge drains a world, and fails unless each pod that was called safe runs again. It waits for that as for any other
// condition. Only the outcomes of drains that were not called safe are read from a world that has fallen silent.
func (s *score) judge(t *testing.T, p *controlPlane, w *world) {
	before := p.kubelet.podsOf(w)
	report := p.checkDrain(t, w.target...)
	if !slices.Equal(report.Nodes, w.drained) {
		t.Fatalf("check-drain %s is about the nodes %s, and not %s", w.target, report.Nodes, w.drained)
	}
	result, stop := p.startDrain(t, w)
	var now aftermath
	look := func() outcome {
		_, succeeded := result()
		now = aftermath{w, before, p.kubelet.podsOf(w)}
		return now.outcome(succeeded)
	}
	var got outcome
	ended := eventually(t.Context(), func() bool {
		if got = look(); got == fine || report.Verdict == drain.Safe || len(now.letDown(report)) > 0 {
			return got == fine
		}
		silence := retrying
		if ended, _ := result(); ended {
			silence = settling
		}
		return now.isCordoned(t, p) && p.isSettled(t, w, silence) && look() == got
	})
	output := stop()
	if certain := report.Verdict == drain.Stranded || report.Verdict == drain.Blocked; !ended || certain && got == fine {
		text, _ := json.MarshalIndent(report, "", " ") // It was decoded from JSON.
		t.Errorf("the verdict is %q, and %s. Safe pods that do not run again: %s\n%s\nBefore:\n%s\nAfter:\n%s\n%s",
			report.Verdict, got, now.letDown(report), text, describePods(before), describePods(now.after), output)
	}
	for _, pod := range report.Pods {
		for _, problem := range pod.Problems {
			t.Logf("%s: %s is %s: %s. %s: %s", got, pod.Name, problem.Verdict, problem.Cause, problem.Fix, problem.Command)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clusters[report.Verdict][got]++
	s.safePods += len(now.evictedAsSafe(report))
}

// aftermath is a world's pods before a drain, and now.
type aftermath struct {
	*world
	before, after []corev1.Pod
}

// isCordoned shows that kubectl drain has begun.
func (a aftermath) isCordoned(t *testing.T, p *controlPlane) bool {
	var node corev1.Node
	must(t, p.client.Get(t.Context(), types.NamespacedName{Name: a.drained[len(a.drained)-1]}, &node))
	return node.Spec.Unschedulable
}

func (a aftermath) isGone(pod corev1.Pod) bool {
	return !slices.ContainsFunc(a.after, func(other corev1.Pod) bool { return other.UID == pod.UID })
}

// identityOf is the same for a pod and its replacement. The pods of one Deployment or Job are interchangeable.
func identityOf(pod corev1.Pod) string {
	if owner := metav1.GetControllerOfNoCopy(&pod); owner != nil && owner.Kind == "StatefulSet" {
		return pod.Name
	}
	return pod.Labels[appLabel]
}

// unreplaced returns the names of those old pods for which no other pod has started.
func (a aftermath) unreplaced(old []corev1.Pod) (names []string) {
	started := map[string]int{}
	for _, pod := range a.after {
		hadNode := slices.ContainsFunc(a.before, func(b corev1.Pod) bool { return b.UID == pod.UID && b.Spec.NodeName != "" })
		if isRunning(pod) && !hadNode && !slices.Contains(a.drained, pod.Spec.NodeName) {
			started[identityOf(pod)]++
		}
	}
	for _, pod := range old {
		started[identityOf(pod)]--
		if started[identityOf(pod)] < 0 {
			names = append(names, pod.Name)
		}
	}
	return names
}

// outcome counts every pod that had a node and is gone, and so also a pod that was preempted.
func (a aftermath) outcome(drainSucceeded bool) outcome {
	gone := slices.DeleteFunc(slices.Clone(a.before),
		func(pod corev1.Pod) bool { return pod.Spec.NodeName == "" || !a.isGone(pod) })
	remains := func(pod corev1.Pod) bool {
		owner := metav1.GetControllerOfNoCopy(&pod)
		return slices.Contains(a.drained, pod.Spec.NodeName) && (owner == nil || owner.Kind != "DaemonSet")
	}
	switch {
	case len(a.unreplaced(gone)) > 0:
		return stranded
	case !drainSucceeded || slices.ContainsFunc(a.after, remains):
		return blocked
	default:
		return fine
	}
}

func (a aftermath) evictedAsSafe(report drain.Report) []corev1.Pod {
	return slices.DeleteFunc(slices.Clone(a.before), func(pod corev1.Pod) bool {
		return !a.isGone(pod) ||
			!slices.ContainsFunc(report.Pods, func(p drain.Pod) bool { return p.Name == pod.Name && p.Verdict == drain.Safe })
	})
}

// letDown returns the pods that were called safe, have been evicted, and do not run again.
func (a aftermath) letDown(report drain.Report) []string {
	return a.unreplaced(a.evictedAsSafe(report))
}

// mostFalseAlarms is the largest share of the drains that went well which may have been called anything but safe.
const mostFalseAlarms = 0.35

func (s *score) report(t *testing.T) {
	var table strings.Builder
	totals := map[outcome]int{}
	fmt.Fprintf(&table, "%-12s%24s%24s%24s\n", "verdict", fine, blocked, stranded)
	for _, verdict := range drain.Verdicts {
		fmt.Fprintf(&table, "%-12s", verdict)
		for _, o := range outcomes {
			totals[o] += s.clusters[verdict][o]
			fmt.Fprintf(&table, "%24d", s.clusters[verdict][o])
		}
		table.WriteString("\n")
	}
	falseAlarms := totals[fine] - s.clusters[drain.Safe][fine]
	t.Logf("\n%sFalse alarms: %d of the %d drains that went well. %d pods were called safe and evicted.",
		&table, falseAlarms, totals[fine], s.safePods)
	// In a small sample, the scheduler's random choices decide too much.
	const smallSample, largeSample = 10, 100
	judged := totals[fine] + totals[blocked] + totals[stranded]
	if judged >= smallSample && (s.clusters[drain.Safe][fine] == 0 || totals[stranded] == 0) {
		t.Error("the clusters must include one that is safe and one in which a pod is stranded, or nothing is proven")
	}
	if judged >= largeSample && (totals[blocked] == 0 || float64(falseAlarms) > mostFalseAlarms*float64(totals[fine])) {
		t.Errorf("want some blocked drains, and at most %.0f%% of false alarms", 100*mostFalseAlarms)
	}
}
