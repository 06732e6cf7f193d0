package placement

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// podTerm is a parsed term of a required pod affinity or anti-affinity.
type podTerm struct {
	topologyKey string
	pods        labels.Selector
	namespaces  []string
	// namespaceSelector is nil if the term has none.
	namespaceSelector labels.Selector
	// malformed is set if a selector cannot be parsed. Old API servers accepted such selectors.
	malformed bool
}

func affinityTerms(pod *corev1.Pod) []podTerm {
	if a := pod.Spec.Affinity; a != nil && a.PodAffinity != nil {
		return parseTerms(pod, a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
	}
	return nil
}

func antiAffinityTerms(pod *corev1.Pod) []podTerm {
	if a := pod.Spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		return parseTerms(pod, a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
	}
	return nil
}

func parseTerms(pod *corev1.Pod, terms []corev1.PodAffinityTerm) []podTerm {
	var parsed []podTerm
	for _, term := range terms {
		selector := term.LabelSelector
		// The API server merges these keys once, when it creates the pod. Later changes of the labels have no effect.
		if !isStored(pod) {
			selector = withLabelKeys(selector, pod, metav1.LabelSelectorOpIn, term.MatchLabelKeys)
			selector = withLabelKeys(selector, pod, metav1.LabelSelectorOpNotIn, term.MismatchLabelKeys)
		}
		t := podTerm{topologyKey: term.TopologyKey, namespaces: term.Namespaces}
		var podsErr, namespacesErr error
		t.pods, podsErr = metav1.LabelSelectorAsSelector(selector)
		if term.NamespaceSelector != nil {
			t.namespaceSelector, namespacesErr = metav1.LabelSelectorAsSelector(term.NamespaceSelector)
		} else if len(term.Namespaces) == 0 {
			t.namespaces = []string{pod.Namespace}
		}
		t.malformed = podsErr != nil || namespacesErr != nil
		parsed = append(parsed, t)
	}
	return parsed
}

// withLabelKeys returns a selector that also compares each of the keys with the pod's own value, if the pod has one.
func withLabelKeys(
	selector *metav1.LabelSelector, pod *corev1.Pod, operator metav1.LabelSelectorOperator, keys []string,
) *metav1.LabelSelector {
	selector = selector.DeepCopy()
	for _, key := range keys {
		if value, found := pod.Labels[key]; found && selector != nil {
			selector.MatchExpressions = append(selector.MatchExpressions,
				metav1.LabelSelectorRequirement{Key: key, Operator: operator, Values: []string{value}})
		}
	}
	return selector
}

// domain is the set of nodes that have the same value for a topology key.
type domain struct{ key, value string }

func domainOf(node *corev1.Node, key string) (domain, bool) {
	value, found := node.Labels[key]
	return domain{key, value}, found
}

// exclusion is a pod that keeps the asking pod out of a domain.
type exclusion struct {
	other *resident
	// theirs is set if the anti-affinity is the other pod's.
	theirs bool
}

// neighbours is where the pods are that the asking pod must be near, or must not be near.
type neighbours struct {
	affinity []podTerm
	// wanted has the domains with a pod that matches all the affinity terms. One pod must match them all.
	wanted map[domain]bool
	// wantedPodStays is set if one of those pods is not terminating.
	wantedPodStays bool
	matchesItself  bool
	excluded       map[domain][]exclusion
	// excludedKeys has the topology keys of excluded, in a fixed order.
	excludedKeys []string
	// affinityDoubt and antiAffinityDoubt are set if some term could not be evaluated.
	affinityDoubt, antiAffinityDoubt finding
}

func (q *question) findNeighbours() neighbours {
	n := neighbours{affinity: affinityTerms(q.pod), wanted: map[domain]bool{}, excluded: map[domain][]exclusion{}}
	matchesAll := func(pod *corev1.Pod) bool {
		return !slices.ContainsFunc(n.affinity, func(t podTerm) bool { return !q.matches(t, pod, &n.affinityDoubt) })
	}
	exclude := func(terms []podTerm, target *corev1.Pod, node *corev1.Node, e exclusion) {
		for _, term := range terms {
			if d, found := domainOf(node, term.topologyKey); found && q.matches(term, target, &n.antiAffinityDoubt) {
				n.excluded[d] = append(n.excluded[d], e)
				if !slices.Contains(n.excludedKeys, d.key) {
					n.excludedKeys = append(n.excludedKeys, d.key)
				}
			}
		}
	}
	n.matchesItself = matchesAll(q.pod)
	antiAffinity := antiAffinityTerms(q.pod)
	if slices.ContainsFunc(antiAffinity, func(t podTerm) bool { return t.malformed }) {
		n.antiAffinityDoubt = malformedTerm
	}
	for _, node := range q.scene.nodes {
		for other := range q.podsOn(node) {
			exclude(antiAffinity, other.Pod, node, exclusion{other: other})
			exclude(other.antiAffinity, q.pod, node, exclusion{other: other, theirs: true})
			if !matchesAll(other.Pod) {
				continue
			}
			for _, term := range n.affinity {
				if d, found := domainOf(node, term.topologyKey); found {
					n.wanted[d] = true
					n.wantedPodStays = n.wantedPodStays || other.DeletionTimestamp == nil
				}
			}
		}
	}
	return n
}

var malformedTerm = doubtf("a required pod affinity or anti-affinity has a selector that is not valid")

// matches reports whether a term selects a pod. If that cannot be known, it reports false and sets doubt.
func (q *question) matches(term podTerm, pod *corev1.Pod, doubt *finding) bool {
	switch {
	case term.malformed:
		*doubt = malformedTerm
		return false
	case !term.pods.Matches(labels.Set(pod.Labels)):
		return false
	case slices.Contains(term.namespaces, pod.Namespace):
		return true
	case term.namespaceSelector == nil:
		return false
	}
	namespace, known := q.scene.namespaces[pod.Namespace]
	if !known && !term.namespaceSelector.Empty() {
		*doubt = doubtf("a namespaceSelector needs the labels of namespace %q, which are not known", pod.Namespace)
		return false
	}
	return term.namespaceSelector.Matches(namespace)
}

func (q *question) checkPodAffinity(node *corev1.Node) finding {
	n, result := &q.neighbours, met
	for _, term := range n.affinity {
		d, found := domainOf(node, term.topologyKey)
		switch {
		case !found:
			return refusef("node %q has no label %s, which the pod's required pod affinity needs", node.Name, d.key)
		case n.affinityDoubt != met:
			result = n.affinityDoubt
		case n.wanted[d]:
		case n.matchesItself && len(n.wanted) == 0: // The first pod of a group that attracts itself may go anywhere.
		case n.matchesItself && !n.wantedPodStays:
			result = doubtf("the pod's required pod affinity keeps it off node %q until the pods that it selects "+
				"have terminated", node.Name)
		default:
			return refusef("%s has no pod that the pod's required pod affinity selects", describeDomain(node, d))
		}
	}
	return result
}

func (q *question) checkPodAntiAffinity(node *corev1.Node) finding {
	result := q.neighbours.antiAffinityDoubt
	for _, key := range q.neighbours.excludedKeys {
		d, found := domainOf(node, key)
		if !found {
			continue
		}
		for _, e := range q.neighbours.excluded[d] {
			place, cause := fmt.Sprintf("node %q", node.Name), "which the pod's required anti-affinity excludes"
			if e.other.Spec.NodeName != node.Name {
				place = describeDomain(node, d)
			}
			if e.theirs {
				cause = "whose required anti-affinity excludes the pod"
			}
			result = worst(result, q.blockedBy(e.other, node, "%s has pod %q, %s", place, nameOf(e.other), cause))
			if result.answer == No {
				return result
			}
		}
	}
	return result
}

// describeDomain names a node's domain, as the subject of a sentence.
func describeDomain(node *corev1.Node, d domain) string {
	if d.key == corev1.LabelHostname {
		return fmt.Sprintf("node %q", node.Name)
	}
	return fmt.Sprintf("node %q is in %s=%s, which", node.Name, d.key, d.value)
}
