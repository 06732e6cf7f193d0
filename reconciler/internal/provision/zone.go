package provision

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/class"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/reconcile"
	"moorage.dev/moorage/internal/volume"
)

// place gives a plan its zone, or returns the step that must come first. Where the zone cannot be the selected node's,
// the PV's affinity makes the scheduler choose again.
func (s snapshot) place(p *plan, c class.Class, sourceZone cloud.Zone) *reconcile.Step {
	switch node := s.topology.node; {
	case sourceZone != "" && c.Availability != "" && sourceZone != c.Availability:
		return s.refuse("a clone lies in its source's zone, %s, and the class of claim %q has availability %s: use another class", sourceZone, s.key, c.Availability)
	case sourceZone != "" && len(c.Topologies) > 0 && !slices.Contains(s.zonesFor(c, s.topology.nodes), sourceZone) && !slices.Contains(c.NamedZones(), sourceZone):
		return s.refuse("a clone lies in its source's zone, %s, which the class of claim %q does not allow: use another class", sourceZone, s.key)
	case sourceZone != "":
		p.Disk.Zone = sourceZone
	case c.Availability != "" && !s.anyNodeReaches(c.Availability):
		return ptr.To(s.withClaimEvent(reconcile.Wait(s.outOfReach(c.Availability))))
	case c.Availability != "":
		p.Disk.Zone = c.Availability
	case s.traits.RestoresInSnapshotZone && p.Disk.Snapshot != "":
		// The cloud knows that zone, and Moorage does not.
	case node != nil && !c.Allows(node.Labels):
		return s.unfitNode("is outside the allowedTopologies of its class")
	case node != nil && volume.NodeZone(node) == "" && !s.traits.OwnZones:
		return s.refuse("node %q of claim %q has no label %s: check that the %s node plugin runs there",
			node.Name, s.key, corev1.LabelTopologyZone, s.traits.Name)
	case node != nil:
		p.Disk.Zone, p.FollowsNode = s.choose(s.diskZones(volume.NodeZone(node)), s.key.Name), true
	default:
		zones := s.candidates(c)
		if len(zones) == 0 && (!s.traits.OwnZones || len(c.Topologies) > 0) {
			return s.refuse("no zone is known for claim %q: no node that its class allows has a zone label. Add a node, or name zones in allowedTopologies", s.key)
		}
		p.Disk.Zone = s.choose(zones, s.topology.seed)
	}
	return nil
}

func (s snapshot) unfitNode(problem string) *reconcile.Step {
	if s.topology.mayReschedule() {
		return ptr.To(s.reschedule(fmt.Sprintf("node %q %s", s.topology.selected, problem)))
	}
	return s.refuse("claim %q is for a pod on node %q, which %s: move the pod, or use another class", s.key, s.topology.selected, problem)
}

// candidates returns the best zones for a claim that has no selected node. Each wish narrows the choice, unless that
// would leave none, so the earlier ones weigh more.
func (s snapshot) candidates(c class.Class) []cloud.Zone {
	nodes := slices.DeleteFunc(slices.Clone(s.topology.nodes), func(node *corev1.Node) bool { return !c.Allows(node.Labels) })
	for _, pod := range s.topology.pods {
		required := nodeaffinity.GetRequiredNodeAffinity(pod)
		nodes = prefer(nodes, func(node *corev1.Node) bool { return node.Name == pod.Spec.NodeName })
		nodes = prefer(nodes, func(node *corev1.Node) bool {
			matches, _ := required.Match(node)
			return matches
		})
	}
	for _, peer := range s.topology.peers {
		nodes = prefer(nodes, func(node *corev1.Node) bool { return slices.Contains(peer.zones, volume.NodeZone(node)) })
	}
	for _, peer := range s.topology.peers {
		if peer.class == nil {
			continue
		}
		if other, err := class.Parse(peer.class); err == nil {
			nodes = prefer(nodes, func(node *corev1.Node) bool {
				return other.Allows(node.Labels) && s.reaches(other.Availability, volume.NodeZone(node))
			})
		}
	}
	nodes = prefer(nodes, func(node *corev1.Node) bool { return s.topology.served[node.Name] })
	nodes = prefer(nodes, func(node *corev1.Node) bool { return !node.Spec.Unschedulable })
	if zones := s.zonesFor(c, nodes); len(zones) > 0 {
		return zones
	}
	// The nodes may be yet to come, from an autoscaler.
	var zones []cloud.Zone
	for _, zone := range c.NamedZones() {
		zones = append(zones, s.diskZones(zone)...)
	}
	slices.Sort(zones)
	return slices.Compact(zones)
}

func prefer[T any](all []T, good func(T) bool) []T {
	if !slices.ContainsFunc(all, good) {
		return all
	}
	return slices.DeleteFunc(slices.Clone(all), func(one T) bool { return !good(one) })
}

// zonesFor returns the disk zones that the allowed ones among some nodes reach, sorted.
func (s snapshot) zonesFor(c class.Class, nodes []*corev1.Node) []cloud.Zone {
	nodeZones := map[cloud.Zone]bool{}
	for _, node := range nodes {
		if c.Allows(node.Labels) {
			nodeZones[volume.NodeZone(node)] = true
		}
	}
	var zones []cloud.Zone
	for zone := range nodeZones {
		zones = append(zones, s.diskZones(zone)...)
	}
	slices.Sort(zones)
	return slices.Compact(zones)
}

// diskZones returns the zones whose disks a node in some zone can use, sorted.
func (set setup) diskZones(nodeZone cloud.Zone) []cloud.Zone {
	if set.traits.OwnZones {
		mapped := slices.DeleteFunc(slices.Sorted(maps.Keys(set.ZoneMap)), func(zone cloud.Zone) bool { return !set.reaches(zone, nodeZone) })
		if len(mapped) > 0 {
			return mapped
		}
	}
	if nodeZone == "" {
		return nil
	}
	return []cloud.Zone{nodeZone}
}

// reaches reports whether a node can use a disk. An unknown zone rules nothing out.
func (set setup) reaches(diskZone, nodeZone cloud.Zone) bool {
	reach := set.ZoneMap.Reach(set.traits.Driver, diskZone)
	return diskZone == "" || nodeZone == "" || reach == nil || slices.Contains(reach, nodeZone)
}

// anyNodeReaches takes the operator's word for a zone that is mapped.
func (s snapshot) anyNodeReaches(zone cloud.Zone) bool {
	zoned := prefer(s.topology.nodes, func(node *corev1.Node) bool { return volume.NodeZone(node) != "" })
	return s.ZoneMap[zone] != nil || slices.ContainsFunc(zoned, func(node *corev1.Node) bool { return s.reaches(zone, volume.NodeZone(node)) })
}

func (s snapshot) outOfReach(zone cloud.Zone) reason.Reason {
	return reason.ProvisioningFailed.Withf(
		"the disk of claim %q belongs in %s zone %q, and no node is in a zone of that name. Say which nodes reach it with --zone-map=%s=NODE_ZONE,... or --zone-map=%s=*",
		s.key, s.traits.Name, zone, zone, zone)
}

// choose picks among zones that would all do. It stays with the planned one until that fails, and otherwise deals
// consecutive ordinals to consecutive zones.
func (s snapshot) choose(zones []cloud.Zone, seed string) cloud.Zone {
	if len(zones) == 0 {
		return ""
	}
	if in := s.intent; in != nil {
		if slices.Contains(zones, in.Plan.Disk.Zone) && (in.LastFailure == nil || in.LastFailure.Kind != cloud.ZoneUnavailable) {
			return in.Plan.Disk.Zone
		}
		longestAgo := in.Refused[slices.MinFunc(zones, func(a, b cloud.Zone) int { return cmp.Or(in.Refused[a].Compare(in.Refused[b]), cmp.Compare(a, b)) })]
		zones = prefer(zones, func(zone cloud.Zone) bool { return in.Refused[zone].Equal(longestAgo) })
	}
	stem, ordinal := replicaOf(seed)
	hash := fnv.New32a()
	hash.Write([]byte(stem))
	return zones[(uint64(hash.Sum32())+uint64(ordinal))%uint64(len(zones))]
}
