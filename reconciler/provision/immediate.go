package provision

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"moorage.dev/moorage/internal/class"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/placement"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/intent"
	"moorage.dev/moorage/internal/volume"
)

// podGrace is how long a new claim waits for its pod, which a StatefulSet or a chart creates just after the claim.
const podGrace = 5 * time.Second

// placeWithoutNode chooses the zone for an Immediate claim, for which no scheduler has selected a node.
func (s snapshot) placeWithoutNode(p *intent.Plan, c class.Class, now time.Time) *engine.Step {
	allowed := slices.DeleteFunc(slices.Clone(s.topology.nodes), func(node *corev1.Node) bool {
		return !c.Allows(node.Labels) || s.traits.UnsupportedNode(node.Labels) != ""
	})
	// The upper bound keeps a clock that is behind from lengthening the wait.
	graceLeft := s.claim.CreationTimestamp.Add(podGrace).Sub(now)
	if graceLeft > 0 && graceLeft <= podGrace && s.needsPodToChoose(c, allowed) {
		return new(engine.WaitUntil(now.Add(graceLeft), reason.Provisioning.Withf(
			"claim %q waits a few seconds for a pod, to get its disk in a zone where that pod can run", s.key)))
	}
	nodes := s.bestNodes(allowed)
	zones := s.requiredZonesWithoutNodes(c, allowed)
	if len(zones) == 0 {
		zones = s.zonesOfCandidates(c, nodes)
	}
	for _, node := range s.topology.nodes {
		if where := s.traits.UnsupportedNode(node.Labels); where != "" && len(zones) == 0 {
			return s.refuseUnsupported(where)
		}
	}
	if len(zones) == 0 && (!s.traits.OwnZones || len(c.Topologies) > 0) {
		return s.refuseClaim(reason.ProvisioningFailed.Withf(
			"no zone is known for claim %q: no node that its class allows has a zone label", s.key).
			WithFix("Add a node with the label %s, or name zones in the allowedTopologies of StorageClass %q",
				corev1.LabelTopologyZone, s.class.Name))
	}
	p.Disk.Zone = s.chooseZone(zones, s.topology.seed, s.stockZone(c, s.topology.seed))
	return s.steerStock(p.Disk.Zone, c, nodes)
}

// needsPodToChoose reports whether a claim without a pod should wait for one. That is so if its StatefulSet is about to
// create the pod, or if some zone is open only to pods with a toleration.
func (s snapshot) needsPodToChoose(c class.Class, nodes []*corev1.Node) bool {
	zones := s.zonesFor(c, nodes)
	if len(s.topology.pods) > 0 || s.intent != nil || len(zones) < 2 {
		return false
	}
	untainted := prefer(nodes, func(node *corev1.Node) bool { return s.tolerates(placement.LastingTaints(node)) })
	return looksLikeReplicas(s.claim) || len(s.zonesFor(c, untainted)) < len(zones)
}

// tolerates reports whether all of the claim's pods tolerate the taints. A claim without a pod tolerates none.
func (s snapshot) tolerates(taints []corev1.Taint) bool {
	if len(s.topology.pods) == 0 {
		return placement.Tolerates(&corev1.Pod{}, taints)
	}
	return !slices.ContainsFunc(s.topology.pods, func(pod *corev1.Pod) bool { return !placement.Tolerates(pod, taints) })
}

func isInZones(node *corev1.Node, zones []cloud.Zone) bool {
	return slices.Contains(zones, volume.NodeZone(node)) || slices.Contains(zones, class.ZoneIDIn(node.Labels))
}

// bestNodes returns the nodes on which the claim's pods are most likely to run. Each preference narrows the list,
// unless it would leave no node. Earlier preferences therefore take priority.
func (s snapshot) bestNodes(nodes []*corev1.Node) []*corev1.Node {
	for _, pod := range s.topology.pods {
		required := nodeaffinity.GetRequiredNodeAffinity(pod)
		nodes = prefer(nodes, func(node *corev1.Node) bool { return node.Name == pod.Spec.NodeName })
		nodes = prefer(nodes, func(node *corev1.Node) bool {
			matches, _ := required.Match(node)
			return matches
		})
	}
	for _, zones := range s.topology.zoneRequirements() {
		nodes = prefer(nodes, func(node *corev1.Node) bool { return isInZones(node, zones) })
	}
	for _, peer := range s.topology.peers {
		if peer.class == nil {
			continue
		}
		if other, err := s.Classes().Parse(peer.class); err == nil {
			nodes = prefer(nodes, func(node *corev1.Node) bool {
				return other.Allows(node.Labels) && s.reaches(other.Availability, volume.NodeZone(node))
			})
		}
	}
	nodes = prefer(nodes, func(node *corev1.Node) bool { return s.tolerates(placement.LastingTaints(node)) })
	nodes = prefer(nodes, func(node *corev1.Node) bool { return s.topology.plugins[node.Name] != nil })
	return prefer(nodes, func(node *corev1.Node) bool { return !node.Spec.Unschedulable && s.tolerates(node.Spec.Taints) })
}

// zoneRequirements returns the sets of zones that the claim's pods name, and then those of its peers' disks.
func (t topology) zoneRequirements() (sets [][]cloud.Zone) {
	for _, pod := range t.pods {
		sets = append(sets, placement.ZonesRequiredBy(pod))
	}
	for _, peer := range t.peers {
		sets = append(sets, peer.zones)
	}
	return slices.DeleteFunc(sets, func(zones []cloud.Zone) bool { return len(zones) == 0 })
}

// requiredZonesWithoutNodes returns the disk zones for a pod that can only run in zones with no node, as after an
// autoscaler has scaled them to zero. The claim cannot wait for a node: autoscalers add none for an unbound claim.
func (s snapshot) requiredZonesWithoutNodes(c class.Class, nodes []*corev1.Node) []cloud.Zone {
	requirements := s.topology.zoneRequirements()
	if len(requirements) == 0 {
		return nil
	}
	required := requirements[0]
	for _, zones := range requirements[1:] {
		required = prefer(required, func(zone cloud.Zone) bool { return slices.Contains(zones, zone) })
	}
	if slices.ContainsFunc(nodes, func(node *corev1.Node) bool { return isInZones(node, required) }) {
		return nil
	}
	return s.diskZonesOf(slices.DeleteFunc(slices.Clone(required), func(zone cloud.Zone) bool {
		return len(c.Topologies) > 0 && !slices.Contains(c.NamedZones(), zone)
	}))
}

func (s snapshot) zonesOfCandidates(c class.Class, nodes []*corev1.Node) []cloud.Zone {
	if ids := c.ZoneIDs(); len(ids) > 0 {
		return prefer(ids, func(id cloud.Zone) bool {
			return slices.ContainsFunc(nodes, func(node *corev1.Node) bool { return class.ZoneIDIn(node.Labels) == id })
		})
	}
	if zones := s.zonesFor(c, nodes); len(zones) > 0 {
		return zones
	}
	return s.diskZonesOf(c.NamedZones()) // An autoscaler may add nodes in the class's zones later.
}
