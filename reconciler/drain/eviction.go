package drain

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/volume"
)

// budget is a PodDisruptionBudget with the evictions that it covers.
type budget struct {
	*policyv1.PodDisruptionBudget
	selector labels.Selector
	evicted  []*subject
}

// checkEvictions finds the pods that the drain could not remove.
func (c *check) checkEvictions() {
	budgets, unready := map[string][]*budget{}, map[string][]*corev1.Pod{}
	for _, b := range c.Budgets {
		if selector, err := metav1.LabelSelectorAsSelector(b.Spec.Selector); err == nil { // The API server skips it too.
			budgets[b.Namespace] = append(budgets[b.Namespace], &budget{PodDisruptionBudget: b, selector: selector})
		}
	}
	for _, pod := range c.Pods {
		if pod.DeletionTimestamp == nil && !volume.Ended(pod) && !isHealthy(pod) {
			unready[pod.Namespace] = append(unready[pod.Namespace], pod)
		}
	}
	for _, s := range c.subjects {
		if !s.isEvicted() {
			continue
		}
		c.checkKubelet(s)
		switch covering := budgetsOf(s.Pod, budgets[s.Namespace]); {
		case len(covering) == 1:
			covering[0].evicted = append(covering[0].evicted, s)
		case len(covering) > 1:
			s.add(Blocked, fmt.Sprintf("PodDisruptionBudgets %q and %q both select the pod, and the API server refuses to "+
				"evict a pod that has more than one", covering[0].Name, covering[1].Name), fix{
				"Change the selectors so that only one budget selects the pod",
				fmt.Sprintf("kubectl edit pdb %s -n %s", covering[1].Name, s.Namespace),
			})
		}
	}
	for namespace, all := range budgets {
		for _, b := range all {
			if len(b.evicted) > 0 {
				b.check(unready[namespace])
			}
		}
	}
}

// checkKubelet finds a pod whose deletion no kubelet would confirm.
func (c *check) checkKubelet(s *subject) {
	isSilent := func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionUnknown
	}
	if node := c.nodes[s.Spec.NodeName]; !volume.Ended(s.Pod) && slices.ContainsFunc(node.Status.Conditions, isSilent) {
		s.add(Blocked, fmt.Sprintf("node %q is unreachable, so no kubelet would confirm that the pod has stopped", node.Name),
			fix{"Bring the node back, or fail it over. To see how, run", "moorage explain node/" + node.Name})
	}
}

// budgetsOf returns the budgets that an eviction consults. It consults none for a pod that does not run.
func budgetsOf(pod *corev1.Pod, all []*budget) (covering []*budget) {
	if volume.Ended(pod) || pod.Status.Phase == corev1.PodPending || pod.DeletionTimestamp != nil {
		return nil
	}
	for _, b := range all {
		if b.selector.Matches(labels.Set(pod.Labels)) {
			covering = append(covering, b)
		}
	}
	slices.SortFunc(covering, func(a, b *budget) int { return strings.Compare(a.Name, b.Name) })
	return covering
}

// isHealthy is a budget's test of a pod.
func isHealthy(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// check finds the evictions that a budget refuses. kubectl drain retries them, so a budget that allows one eviction at
// a time only slows the drain down, as long as each evicted pod comes back. unready has the namespace's unready pods.
func (b *budget) check(unready []*corev1.Pod) {
	allowed := int(b.Status.DisruptionsAllowed)
	// lost are the healthy pods that may not be replaced by a healthy pod. Each uses up one disruption for good.
	lost := slices.DeleteFunc(slices.Clone(b.evicted), func(s *subject) bool {
		return !isHealthy(s.Pod) || s.successor != nil && s.verdict() == Safe
	})
	var remedy fix
	if allowed <= 0 {
		remedy = b.howToAllow(unready)
	}
	for _, s := range b.evicted {
		switch {
		case !isHealthy(s.Pod) && b.letsUnhealthyPodsGo():
		case b.Status.ObservedGeneration < b.Generation:
			s.add(Uncertain, fmt.Sprintf("the disruption controller has not yet processed PodDisruptionBudget %q", b.Name),
				fix{text: "Check again in a moment. If this lasts, check that kube-controller-manager runs"})
		case allowed <= 0:
			s.add(Blocked, b.describe(), remedy)
		case len(lost) >= allowed && s.verdict() == Safe && !slices.Contains(lost, s):
			s.add(Uncertain, fmt.Sprintf("PodDisruptionBudget %q would block the eviction if pod %q is evicted first and does "+
				"not come back", b.Name, lost[0].Name), fix{text: fmt.Sprintf("Fix the problem of pod %q first", lost[0].Name)})
		}
	}
}

func (b *budget) letsUnhealthyPodsGo() bool {
	return ptr.Deref(b.Spec.UnhealthyPodEvictionPolicy, "") == policyv1.AlwaysAllow ||
		b.Status.DesiredHealthy > 0 && b.Status.CurrentHealthy >= b.Status.DesiredHealthy
}

// syncFailure returns why the disruption controller cannot compute the budget, or "".
func (b *budget) syncFailure() string {
	for _, condition := range b.Status.Conditions {
		if condition.Reason == policyv1.SyncFailedReason {
			return condition.Message
		}
	}
	return ""
}

func (b *budget) describe() string {
	if failure := b.syncFailure(); failure != "" {
		return fmt.Sprintf("PodDisruptionBudget %q allows no eviction, because the disruption controller cannot compute "+
			"it: %s", b.Name, failure)
	}
	return fmt.Sprintf("PodDisruptionBudget %q allows no eviction (healthy pods: %d, required: %d)",
		b.Name, b.Status.CurrentHealthy, b.Status.DesiredHealthy)
}

func (b *budget) howToAllow(unready []*corev1.Pod) fix {
	unready = slices.DeleteFunc(slices.Clone(unready),
		func(pod *corev1.Pod) bool { return !b.selector.Matches(labels.Set(pod.Labels)) })
	healthy := b.Status.CurrentHealthy
	switch {
	case b.syncFailure() != "":
		return fix{
			"Correct the budget. A minAvailable that is a number works for the pods of any controller",
			fmt.Sprintf("kubectl edit pdb %s -n %s", b.Name, b.Namespace),
		}
	case len(unready) > 0 && healthy+int32(len(unready)) > b.Status.DesiredHealthy:
		first := slices.MinFunc(unready, cache.CompareNames)
		return fix{
			fmt.Sprintf("Get the budget's pods Ready, starting with pod %q. To see why it is not Ready, run", first.Name),
			fmt.Sprintf("moorage explain pod/%s -n %s", first.Name, first.Namespace),
		}
	case healthy == 0:
		return fix{
			"Let the budget release pods that are not Ready",
			b.patch(`"unhealthyPodEvictionPolicy":"AlwaysAllow"`),
		}
	default:
		return fix{
			"Add a replica. Or, if the application can do without one pod while it moves, lower the budget for the drain " +
				"and restore it afterwards",
			b.patch(fmt.Sprintf(`"minAvailable":%d,"maxUnavailable":null`, healthy-1)),
		}
	}
}

func (b *budget) patch(fields string) string {
	return fmt.Sprintf(`kubectl patch pdb %s -n %s --type=merge -p '{"spec":{%s}}'`, b.Name, b.Namespace, fields)
}
