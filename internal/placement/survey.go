package placement

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"moorage.dev/moorage/internal/reason"
)

// NodeRules returns a function that applies only a pod's nodeSelector, node affinity and tolerations to a node. It
// needs no Scene, and works on the cache's trimmed objects. A cordon is left to the caller.
func NodeRules(pod *corev1.Pod) func(*corev1.Node) Verdict {
	q := &question{pod: pod, nodeAffinity: nodeaffinity.GetRequiredNodeAffinity(pod)}
	return func(node *corev1.Node) Verdict {
		if f := q.checkNodeAffinity(node); f.answer == No {
			return f.verdict(RuleNodeAffinity, node)
		}
		if f := q.checkTaints(node); f.answer == No {
			return f.verdict(RuleTaints, node)
		}
		return Verdict{Answer: Yes, Node: node.Name}
	}
}

// IsCordonedFor reports whether a node is cordoned, and the pod does not tolerate that.
func IsCordonedFor(pod *corev1.Pod, node *corev1.Node) bool {
	return node.Spec.Unschedulable && repels(cordonTaint, pod)
}

// WithCordon returns a cordoned or an uncordoned copy of a node. It also sets the taint that the node controller keeps
// in step with a cordon.
func WithCordon(node *corev1.Node, cordoned bool) *corev1.Node {
	node = node.DeepCopy()
	node.Spec.Unschedulable = cordoned
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&cordonTaint) })
	if cordoned {
		node.Spec.Taints = append(node.Spec.Taints, cordonTaint)
	}
	return node
}

// Refusal turns the result of Plan.Check into a verdict about one node.
func Refusal(why *reason.Reason, node *corev1.Node) Verdict {
	if why.Code == reason.NoFreeSlot {
		return refusef("%s", aboutNode(why, node)).verdict(RuleAttachLimit, node)
	}
	return refusef("%s", aboutNode(why, node)).verdict(RuleVolumes, node)
}

// PodSelector selects other pods that bear on a pod's place. Namespace is "" for all.
type PodSelector struct {
	Namespace string
	Selector  *metav1.LabelSelector
}

// PodSelectors returns the selectors of a whole pod's required affinity and anti-affinity, and of its hard topology
// spread. A Scene needs the pods that they match, on whichever node those are.
func PodSelectors(pod *corev1.Pod) (selectors []PodSelector) {
	var terms []corev1.PodAffinityTerm
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.PodAffinity != nil {
		terms = append(terms, affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution...)
	}
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.PodAntiAffinity != nil {
		terms = append(terms, affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution...)
	}
	for _, term := range terms {
		selector := PodSelector{Namespace: pod.Namespace, Selector: term.LabelSelector}
		if len(term.Namespaces) > 0 || term.NamespaceSelector != nil {
			selector.Namespace = ""
		}
		selectors = append(selectors, selector)
	}
	for _, spread := range pod.Spec.TopologySpreadConstraints {
		if spread.WhenUnsatisfiable == corev1.DoNotSchedule {
			selectors = append(selectors, PodSelector{Namespace: pod.Namespace, Selector: spread.LabelSelector})
		}
	}
	return selectors
}
