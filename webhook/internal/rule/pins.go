package rule

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/state"
	"moorage.dev/moorage/internal/volume"
)

// pin is a part of a pod's spec that can keep it out of a zone, whatever nodes are added later.
type pin struct {
	field string
	// where completes "the pod cannot run ...".
	where string
	// terms are alternatives, each a list of requirements.
	terms [][]corev1.NodeSelectorRequirement
}

func (r Rules) pinsOf(pod *corev1.Pod) []pin {
	var pins []pin
	if node := r.Cluster.Nodes.Get("", pod.Spec.NodeName); node != nil {
		pins = append(pins, pin{
			field: "spec.nodeName", where: fmt.Sprintf("on node %q (%s)", node.Name, volume.NodeZone(node)),
			terms: [][]corev1.NodeSelectorRequirement{{oneOf(metav1.ObjectNameField, node.Name)}},
		})
	}
	for _, key := range append(slices.Clone(volume.ZoneKeys), corev1.LabelHostname) {
		if value, selected := pod.Spec.NodeSelector[key]; selected {
			pins = append(pins, pin{
				field: "spec.nodeSelector", where: fmt.Sprintf("on nodes with %s=%s", key, value),
				terms: [][]corev1.NodeSelectorRequirement{{oneOf(key, value)}},
			})
		}
	}
	if a := pod.Spec.Affinity; a != nil && a.NodeAffinity != nil && a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		required := pin{field: "spec.affinity.nodeAffinity", where: "where its node affinity requires"}
		for _, term := range a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
			required.terms = append(required.terms, slices.Concat(term.MatchExpressions, term.MatchFields))
		}
		pins = append(pins, required)
	}
	return pins
}

func oneOf(key, value string) corev1.NodeSelectorRequirement {
	return corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}
}

// excludes reports whether a pin rules a zone out, and returns the nodes by whose labels it does.
func (r Rules) excludes(p pin, zone cloud.Zone) (excluded bool, proof []state.Ref) {
	for _, term := range p.terms {
		if !slices.ContainsFunc(term, func(requirement corev1.NodeSelectorRequirement) bool {
			nodes, elsewhere := r.nodesOutside(requirement, zone)
			proof = append(proof, nodes...)
			return elsewhere || namesOtherZones(requirement, zone)
		}) {
			return false, nil
		}
	}
	return len(p.terms) > 0, proof
}

func namesOtherZones(requirement corev1.NodeSelectorRequirement, zone cloud.Zone) bool {
	listed := slices.Contains(requirement.Values, string(zone))
	switch requirement.Operator {
	case corev1.NodeSelectorOpIn:
		return !listed && slices.Contains(volume.ZoneKeys, requirement.Key)
	case corev1.NodeSelectorOpNotIn:
		// NotIn passes a node that lacks the label, and only this one is on them all.
		return listed && requirement.Key == corev1.LabelTopologyZone
	default:
		return false
	}
}

// nodesOutside returns the nodes that a requirement names, if all are known to be in other zones.
func (r Rules) nodesOutside(requirement corev1.NodeSelectorRequirement, zone cloud.Zone) (nodes []state.Ref, all bool) {
	byHost := requirement.Key == corev1.LabelHostname
	if requirement.Operator != corev1.NodeSelectorOpIn || !byHost && requirement.Key != metav1.ObjectNameField {
		return nil, false
	}
	for _, name := range requirement.Values {
		node := r.Cluster.Nodes.Get("", name)
		if node == nil || byHost && node.Labels[corev1.LabelHostname] != name || volume.NodeZone(node) == "" || volume.NodeZone(node) == zone {
			return nil, false
		}
		nodes = append(nodes, state.RefOf(node))
	}
	return nodes, len(nodes) > 0
}
