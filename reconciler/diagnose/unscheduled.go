package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/placement"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

func (w *Explainer) unscheduled(
	pod *corev1.Pod, uses []cache.Use, plan *placement.Plan, below diagnosis.Finding,
) diagnosis.Finding {
	about, since := named(diagnosis.Pod, pod), lastLifecycleChange(pod)
	if len(pod.Spec.SchedulingGates) > 0 {
		return waiting(about, reason.WaitForPodScheduled.Withf("it is held by the scheduling gate %s",
			pod.Spec.SchedulingGates[0].Name), since)
	}
	said := fmt.Sprintf("scheduler %q has not looked at it", cmp.Or(pod.Spec.SchedulerName, corev1.DefaultSchedulerName))
	if i := slices.IndexFunc(pod.Status.Conditions,
		func(c corev1.PodCondition) bool { return c.Type == corev1.PodScheduled }); i >= 0 {
		said = "the scheduler says: " + pod.Status.Conditions[i].Message
	} else if event := w.latest(pod, withReason("FailedScheduling")); event != nil {
		said = "the scheduler says: " + event.Message
	}
	unbound := func(use cache.Use) bool {
		return use.ClaimName != "" && (use.Claim == nil || use.Claim.Status.Phase != corev1.ClaimBound)
	}
	if below.State == diagnosis.Stuck || below.State == diagnosis.Waiting &&
		below.Reason != reason.WaitForPodScheduled.Name && slices.ContainsFunc(uses, unbound) {
		return waiting(about, reason.WaitForPodScheduled.Withf("it waits for its volumes, and %s", said), since)
	}
	if w.Limited || len(uses) == 0 {
		return w.after(w.Patience, about, reason.WaitForPodScheduled.Withf("%s", said), since)
	}

	fit, refusals := w.nodesFor(plan)
	if len(fit) == 0 && len(refusals) > 0 {
		why := reason.NoNodeFits.Withf("no node can take the volumes of pod %q: %s", pod.Name, strings.Join(refusals, "; "))
		return w.orMove(w.orRollout(w.because(about, why, since), pod), pod, uses)
	}
	why := reason.WaitForPodScheduled.Withf("its volumes could be used on %d of %d nodes, and %s",
		len(fit), len(w.nodeInfos()), said)
	if len(fit) > 0 && !slices.ContainsFunc(fit, func(node *corev1.Node) bool { return !node.Spec.Unschedulable }) {
		why.Message = "every node that can take its volumes is cordoned, and " + said
		return mendedBy(w.after(w.Patience, about, why, since), "kubectl uncordon "+sortedByName(fit)[0].Name)
	}
	f := w.after(w.Patience, about, why, since)
	if !strings.HasPrefix(said, "the scheduler says") {
		return toDo(f, admin+"checks that this scheduler runs, or the pod's owner names another")
	}
	return w.orMove(w.orRollout(f, pod), pod, uses)
}

// nodesFor returns the nodes that can take a pod's volumes, and how many each obstacle rules out.
func (w *Explainer) nodesFor(plan *placement.Plan) (fit []*corev1.Node, refusals []string) {
	counts := map[string]int{}
	for node, nodeInfo := range w.nodeInfos() {
		if why := plan.Check(nodeInfo); why != nil {
			counts[why.Message]++
		} else {
			fit = append(fit, node)
		}
	}
	for _, message := range slices.Sorted(maps.Keys(counts)) {
		refusals = append(refusals, fmt.Sprintf("%d %s", counts[message], message))
	}
	return fit, refusals
}
