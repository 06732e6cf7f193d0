package placement

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
)

// spread is one of a pod's hard topology spread constraints, with the pods that it counts.
type spread struct {
	corev1.TopologySpreadConstraint
	// selector is nil if it cannot be parsed.
	selector labels.Selector
	// counts has the number of selected pods in each eligible domain, and fewest is the number that skew is measured from.
	counts map[string]int
	fewest int
}

func (q *question) countSpreads() []spread {
	var spreads []spread
	for _, c := range q.pod.Spec.TopologySpreadConstraints {
		if c.WhenUnsatisfiable != corev1.ScheduleAnyway {
			selector, _ := metav1.LabelSelectorAsSelector(
				withLabelKeys(c.LabelSelector, q.pod, metav1.LabelSelectorOpIn, c.MatchLabelKeys))
			spreads = append(spreads, spread{TopologySpreadConstraint: c, selector: selector, counts: map[string]int{}})
		}
	}
	for _, node := range q.scene.nodes {
		// A node counts for a constraint only if it has the topology keys of all the constraints.
		if slices.ContainsFunc(spreads, func(s spread) bool { return !metav1.HasLabel(node.ObjectMeta, s.TopologyKey) }) {
			continue
		}
		for _, s := range spreads {
			if q.isEligible(s, node) {
				all, _ := q.countSelected(s, node)
				s.counts[node.Labels[s.TopologyKey]] += all
			}
		}
	}
	for i, s := range spreads {
		if len(s.counts) >= max(1, int(ptr.Deref(s.MinDomains, 1))) {
			spreads[i].fewest = slices.Min(slices.Collect(maps.Values(s.counts)))
		}
	}
	return spreads
}

func (q *question) isEligible(s spread, node *corev1.Node) bool {
	const honor, ignore = corev1.NodeInclusionPolicyHonor, corev1.NodeInclusionPolicyIgnore
	return (ptr.Deref(s.NodeAffinityPolicy, honor) == ignore || q.selects(node)) &&
		(ptr.Deref(s.NodeTaintsPolicy, ignore) == ignore || !slices.ContainsFunc(node.Spec.Taints, q.isRepelledBy))
}

// countSelected counts the pods on a node that a constraint selects, and those that could be preempted.
func (q *question) countSelected(s spread, node *corev1.Node) (all, preemptible int) {
	if s.selector == nil || s.selector.Empty() { // For the scheduler, an empty selector counts no pod.
		return 0, 0
	}
	for other := range q.podsOn(node) {
		if other.Namespace != q.pod.Namespace || !s.selector.Matches(labels.Set(other.Labels)) {
			continue
		}
		if other.DeletionTimestamp == nil {
			all++
		}
		// When the scheduler tries preemption, it also subtracts the terminating pods that it never counted.
		if q.mayPreempt(other, node) {
			preemptible++
		}
	}
	return all, preemptible
}

func (q *question) checkSpread(node *corev1.Node) finding {
	result := met
	for _, s := range q.spreads {
		d, found := domainOf(node, s.TopologyKey)
		if !found {
			return refusef("node %q has no label %s, which the pod's topology spread needs", node.Name, d.key)
		}
		if s.selector == nil {
			return refusef("the pod's topology spread over %s has a selector that is not valid", d.key)
		}
		skew := s.counts[d.value] - s.fewest
		if s.selector.Matches(labels.Set(q.pod.Labels)) {
			skew++
		}
		if skew <= int(s.MaxSkew) {
			continue
		}
		f := refusef("%s already has %d of the pods that the pod's topology spread counts, so the skew would be %d "+
			"and maxSkew is %d", describeDomain(node, d), s.counts[d.value], skew, s.MaxSkew)
		if _, preemptible := q.countSelected(s, node); skew-preemptible <= int(s.MaxSkew) {
			f = doubtf("%s%s", f.why, unlessPodsLeave)
		}
		result = worst(result, f)
	}
	return result
}
