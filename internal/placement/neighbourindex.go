package placement

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/selection"
)

// neighbourIndex finds the pods that may bear on an entrant's affinity, anti-affinity or spread, so that a Contest
// does not compare each entrant with every pod. It may return too many pods, but never too few.
type neighbourIndex struct {
	// carriers has the pods that have a tag, for the tags that an entrant selects.
	carriers map[tag][]*resident
	// shunners has the pods whose anti-affinity selects a tag.
	shunners map[tag][]*resident
}

// tag is a label in a namespace. An empty namespace stands for all namespaces, and an empty key for all labels.
type tag struct{ namespace, key, value string }

func newNeighbourIndex(s *Scene, entrants []*entrant) neighbourIndex {
	index := neighbourIndex{carriers: map[tag][]*resident{}, shunners: map[tag][]*resident{}}
	var all []*resident
	for _, node := range s.nodes {
		all = append(all, s.residents[node.Name]...)
	}
	for _, e := range entrants {
		all = append(all, e.asResident)
		for _, t := range tagsSelectedBy(allTerms(e.pod)) {
			index.carriers[t] = nil
		}
	}
	for _, r := range all {
		for _, t := range tagsOn(r.Pod) {
			if others, selected := index.carriers[t]; selected {
				index.carriers[t] = append(others, r)
			}
		}
		for _, t := range tagsSelectedBy(r.antiAffinity) {
			index.shunners[t] = append(index.shunners[t], r)
		}
	}
	return index
}

// around returns each pod once, in a fixed order.
func (index neighbourIndex) around(pod *corev1.Pod) []*resident {
	var found []*resident
	for _, t := range tagsSelectedBy(allTerms(pod)) {
		found = append(found, index.carriers[t]...)
	}
	for _, t := range tagsOn(pod) {
		found = append(found, index.shunners[t]...)
	}
	seen := map[*resident]bool{}
	return sortedByName(slices.DeleteFunc(found, func(r *resident) bool {
		repeated := seen[r]
		seen[r] = true
		return repeated
	}))
}

// allTerms returns the pod's required affinity and anti-affinity, and a term for each topology spread constraint.
func allTerms(pod *corev1.Pod) []podTerm {
	terms := slices.Concat(affinityTerms(pod), antiAffinityTerms(pod))
	for _, c := range pod.Spec.TopologySpreadConstraints {
		if c.WhenUnsatisfiable != corev1.ScheduleAnyway {
			selector, err := metav1.LabelSelectorAsSelector(c.LabelSelector)
			terms = append(terms, podTerm{pods: selector, namespaces: []string{pod.Namespace}, malformed: err != nil})
		}
	}
	return terms
}

func tagsOn(pod *corev1.Pod) []tag {
	tags := []tag{{}, {namespace: pod.Namespace}}
	for key, value := range pod.Labels {
		tags = append(tags, tag{"", key, value}, tag{pod.Namespace, key, value})
	}
	return tags
}

// tagsSelectedBy returns tags such that each pod that one of the terms selects has one of them.
func tagsSelectedBy(terms []podTerm) (tags []tag) {
	for _, term := range terms {
		if term.malformed {
			return []tag{{}}
		}
		key, values := "", []string{""}
		requirements, _ := term.pods.Requirements()
		for _, r := range requirements {
			if r.Operator() == selection.Equals || r.Operator() == selection.In {
				key, values = r.Key(), r.ValuesUnsorted()
				break
			}
		}
		namespaces := term.namespaces
		if term.namespaceSelector != nil {
			namespaces = []string{""}
		}
		for _, namespace := range namespaces {
			for _, value := range values {
				tags = append(tags, tag{namespace, key, value})
			}
		}
	}
	return tags
}
