package placement

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// Zones returns the node zones in which all of the pod's existing volumes can be used, sorted. The result is nil if the
// volumes can be used in any zone, and empty if they have no zone in common.
func (p *Plan) Zones() []cloud.Zone {
	var zones []cloud.Zone
	for _, n := range p.zonalNeeds() {
		zones = intersect(zones, n.options[0].zones)
	}
	return zones
}

// ZonesExclude reports whether a node is known to be outside the zones of one of the pod's existing volumes.
func (p *Plan) ZonesExclude(node *corev1.Node) bool {
	zones := zonesOfNode(node)
	return len(zones) > 0 &&
		slices.ContainsFunc(p.zonalNeeds(), func(n *need) bool { return !overlap(n.options[0].zones, zones) })
}

// zonalNeeds returns the needs whose volume exists and is restricted to certain zones.
func (p *Plan) zonalNeeds() []*need {
	var zonal []*need
	for i := range p.needs {
		if n := &p.needs[i]; n.use.Volume != nil && n.options[0].zones != nil {
			zonal = append(zonal, n)
		}
	}
	return zonal
}

// Conflict reports that the pod's volumes have no zone in common, and names each with its zones. The message is a
// clause about the pod.
func (p *Plan) Conflict() (reason.Reason, bool) {
	zones := p.Zones()
	if zones == nil || len(zones) > 0 || p.anyNodeReaches(func(*corev1.Node) bool { return true }) {
		return reason.Reason{}, false
	}
	return reason.ZonesConflict.Withf("no node can use all of the pod's volumes: %s", p.describeZones()).
		WithFix("%s", p.howToJoinZones()), true
}

// howToJoinZones names the first volume that shares no zone with the volumes before it.
func (p *Plan) howToJoinZones() string {
	var common []cloud.Zone
	for _, n := range p.zonalNeeds() {
		if len(common) > 0 && !overlap(common, n.options[0].zones) {
			return fmt.Sprintf("Restore %s from a snapshot in %s, or use the volumes from separate pods",
				describeVolume(n.use), formatZones(common))
		}
		common = intersect(common, n.options[0].zones)
	}
	return "Correct the volumes' node affinity, which allows no zone"
}

// Excluded reports that the pod's nodeName, nodeSelector or required node affinity rules out every zone that its
// volumes allow. A node that does not exist, or that has no zone yet, rules out nothing.
func (p *Plan) Excluded() (reason.Reason, bool) {
	zones, spec := p.Zones(), &p.pod.Spec
	if len(zones) == 0 {
		return reason.Reason{}, false
	}
	if p.nodeIsOutside(spec.NodeName, zones) {
		nodeZone := volume.NodeZone(p.cluster.Nodes.Get("", spec.NodeName))
		return reason.ZoneExcluded.Withf("the pod cannot run on node %q (%s): %s",
			spec.NodeName, nodeZone, p.describeZones()).
			WithFix("Remove spec.nodeName, or pick a node in %s", formatZones(zones)), true
	}

	field, left := "spec.nodeSelector", p.zonesAllowedBy(selectorTerm(spec), zones)
	if len(left) > 0 {
		terms := requiredTerms(spec)
		allowsAZone := func(term corev1.NodeSelectorTerm) bool { return len(p.zonesAllowedBy(term, left)) > 0 }
		if len(terms) == 0 || slices.ContainsFunc(terms, allowsAZone) {
			return reason.Reason{}, false
		}
		field = "required node affinity"
	}
	required := nodeaffinity.GetRequiredNodeAffinity(p.pod)
	if p.anyNodeReaches(func(node *corev1.Node) bool { matches, _ := required.Match(node); return matches }) {
		return reason.Reason{}, false
	}
	return reason.ZoneExcluded.Withf("the pod's %s allows no node that can use its volumes: %s", field, p.describeZones()).
		WithFix("Change the pod's %s to allow a node in %s", field, formatZones(zones)), true
}

// ZonesRequiredBy returns the zones to which a pod's nodeSelector and required node affinity restrict the pod by name,
// whether or not they have a node. It returns nil if the pod may run in a zone that it does not name.
func ZonesRequiredBy(pod *corev1.Pod) []cloud.Zone {
	selected := zonesNamedBy(selectorTerm(&pod.Spec))
	var named []cloud.Zone
	for _, term := range requiredTerms(&pod.Spec) {
		zones := zonesNamedBy(term)
		if zones == nil {
			return selected
		}
		named = append(named, zones...)
	}
	if named == nil {
		return selected
	}
	slices.Sort(named)
	return intersect(selected, slices.Compact(named))
}

func zonesNamedBy(term corev1.NodeSelectorTerm) (zones []cloud.Zone) {
	for _, r := range term.MatchExpressions {
		if slices.Contains(volume.ZoneKeys, r.Key) && r.Operator == corev1.NodeSelectorOpIn {
			var named []cloud.Zone
			for _, value := range r.Values {
				named = append(named, cloud.Zone(value))
			}
			zones = intersect(zones, named)
		}
	}
	return zones
}

func selectorTerm(spec *corev1.PodSpec) (term corev1.NodeSelectorTerm) {
	for label, value := range spec.NodeSelector {
		term.MatchExpressions = append(term.MatchExpressions,
			corev1.NodeSelectorRequirement{Key: label, Operator: corev1.NodeSelectorOpIn, Values: []string{value}})
	}
	return term
}

func requiredTerms(spec *corev1.PodSpec) []corev1.NodeSelectorTerm {
	if spec.Affinity == nil || spec.Affinity.NodeAffinity == nil ||
		spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return nil
	}
	return spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
}

// zonesAllowedBy returns the given zones in which an existing or future node could match a term.
func (p *Plan) zonesAllowedBy(term corev1.NodeSelectorTerm, zones []cloud.Zone) []cloud.Zone {
	requirements := slices.Concat(term.MatchExpressions, term.MatchFields)
	return slices.DeleteFunc(slices.Clone(zones), func(zone cloud.Zone) bool {
		return slices.ContainsFunc(requirements, func(r corev1.NodeSelectorRequirement) bool { return p.rulesOut(r, zone) })
	})
}

func (p *Plan) rulesOut(r corev1.NodeSelectorRequirement, zone cloud.Zone) bool {
	switch {
	case slices.Contains(volume.ZoneKeys, r.Key):
		listed := slices.Contains(r.Values, string(zone))
		return r.Operator == corev1.NodeSelectorOpIn && !listed || r.Operator == corev1.NodeSelectorOpNotIn && listed
	case r.Operator == corev1.NodeSelectorOpIn && (r.Key == corev1.LabelHostname || r.Key == metav1.ObjectNameField):
		return !slices.ContainsFunc(r.Values, func(node string) bool { return !p.nodeIsOutside(node, []cloud.Zone{zone}) })
	default:
		return false
	}
}

// nodeIsOutside reports whether the node of that name is known to be in none of the zones.
func (p *Plan) nodeIsOutside(name string, zones []cloud.Zone) bool {
	node := p.cluster.Nodes.Get("", name)
	return node != nil && volume.NodeZone(node) != "" && !overlap(zonesOfNode(node), zones)
}

// anyNodeReaches reports whether an eligible node is in the zones of all the pod's volumes. It is the final check
// before a pod is declared unschedulable, because two different zone names can be two labels of the same node.
func (p *Plan) anyNodeReaches(eligible func(*corev1.Node) bool) bool {
	zonal := p.zonalNeeds()
	return slices.ContainsFunc(p.cluster.Nodes.List(), func(node *corev1.Node) bool {
		zones := zonesOfNode(node)
		return !slices.ContainsFunc(zonal, func(n *need) bool { return !overlap(n.options[0].zones, zones) }) &&
			eligible(node)
	})
}

func (p *Plan) describeZones() string {
	var clauses []string
	for _, n := range p.zonalNeeds() {
		clauses = append(clauses, fmt.Sprintf("%s is in %s", describeVolume(n.use), formatZones(n.options[0].zones)))
	}
	return strings.Join(clauses, ", and ")
}
