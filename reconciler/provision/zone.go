package provision

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/class"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/intent"
	"moorage.dev/moorage/internal/volume"
)

// placeDisk sets the plan's zone, or returns the step that must come first. If the zone cannot be that of the selected
// node, the PV's node affinity makes the scheduler choose again. original is the source disk of a clone, or else zero.
func (s snapshot) placeDisk(p *intent.Plan, c class.Class, original cloud.Disk, now time.Time) *engine.Step {
	for _, place := range c.Places() {
		if where := s.traits.UnsupportedNode(place); where != "" {
			return s.refuseUnsupported(where)
		}
	}
	switch {
	case s.topology.disabled:
		p.Disk.Zone = c.Availability
	case p.Source() != "" && s.traits.CopiesMayKeepZone:
		return s.placeCopy(p, c, original, now)
	case original.ID == "":
		return s.placeFreely(p, c, now)
	case !s.allowsZoneOf(c, original):
		return s.refuseClaim(reason.ProvisioningFailed.Withf(
			"claim %q is a clone, so its disk must be in its source's zone, %s, which StorageClass %q does not allow",
			s.key, original.Zone, s.class.Name).
			WithFix("Recreate the claim with a StorageClass that allows zone %s", original.Zone))
	default:
		p.Disk.Zone = original.Zone
	}
	return nil
}

func (s snapshot) allowsZoneOf(c class.Class, disk cloud.Disk) bool {
	allowed := slices.Concat(s.zonesFor(c, s.topology.nodes), c.NamedZones(), c.ZoneIDs())
	return len(c.Topologies) == 0 || slices.Contains(allowed, disk.Zone) || slices.Contains(allowed, disk.ZoneID)
}

// placeCopy sets the zone for a clone or a restore. Like the stock driver, it first asks for the zone where the disk is
// wanted. If the cloud refuses that zone, it falls back to the source's zone. A snapshot's zone is unknown, so the
// cloud chooses in that case.
func (s snapshot) placeCopy(p *intent.Plan, c class.Class, original cloud.Disk, now time.Time) *engine.Step {
	clone, node := original.ID != "", s.topology.node
	mayStay := c.Availability == "" && (!clone || s.allowsZoneOf(c, original))
	if mayStay && (node == nil && (clone || len(c.Topologies) == 0) ||
		node != nil && clone && s.reaches(original.Zone, volume.NodeZone(node))) {
		p.Disk.Zone = original.Zone
		return nil
	}
	if blocker := s.placeFreely(p, c, now); blocker != nil || !mayStay {
		return blocker
	}
	p.FollowsNode, p.AwayFromSource = false, p.Disk.Zone != original.Zone
	if s.intent != nil && !s.intent.Refused[p.Disk.Zone].IsZero() {
		p.Disk.Zone, p.AwayFromSource = original.Zone, false
	}
	return nil
}

func (s snapshot) placeFreely(p *intent.Plan, c class.Class, now time.Time) *engine.Step {
	switch node := s.topology.node; {
	case c.Availability != "" && !s.anyNodeReaches(c.Availability):
		return ptr.To(s.withClaimEvent(engine.Wait(s.whyOutOfReach(c.Availability))))
	case c.Availability != "":
		p.Disk.Zone = c.Availability
	case node == nil:
		return s.placeWithoutNode(p, c, now)
	case !c.Allows(node.Labels):
		return s.rejectNode("is outside the allowedTopologies of its class")
	case volume.NodeZone(node) == "" && !s.traits.OwnZones:
		return s.refuseClaim(reason.ProvisioningFailed.Withf("node %q of claim %q has no label %s",
			node.Name, s.key, corev1.LabelTopologyZone).
			WithFix("Check that the %s node plugin runs on node %q", s.traits.Name, node.Name))
	case s.topology.ruledOut:
		return s.rejectNode("is outside the zone of the pod's other volumes")
	case s.topology.awaited != "":
		return ptr.To(s.withClaimEvent(engine.Wait(reason.WaitingForDataSource.Withf(
			"claim %q waits for claim %q of the same pod, whose disk decides the zone of both", s.key, s.topology.awaited))))
	default:
		p.Disk.Zone, p.FollowsNode = s.chooseZone(s.diskZones(volume.NodeZone(node)), s.key.Name, ""), true
	}
	return nil
}

func (s snapshot) rejectNode(problem string) *engine.Step {
	if s.topology.mayReschedule() {
		return ptr.To(s.rescheduleClaim(fmt.Sprintf("node %q %s", s.topology.selected, problem)))
	}
	return s.refuseClaim(reason.ProvisioningFailed.Withf("claim %q is for a pod on node %q, which %s",
		s.key, s.topology.selected, problem).
		WithFix("Recreate the pod without spec.nodeName, so that the scheduler chooses a node that can use its volumes"))
}

// prefer returns the elements for which good is true, or all elements if there are none.
func prefer[T any](all []T, good func(T) bool) []T {
	if !slices.ContainsFunc(all, good) {
		return all
	}
	return slices.DeleteFunc(slices.Clone(all), func(one T) bool { return !good(one) })
}

// zonesFor returns the sorted disk zones that can be used from those nodes that the class allows.
func (s snapshot) zonesFor(c class.Class, nodes []*corev1.Node) []cloud.Zone {
	nodeZones := map[cloud.Zone]bool{}
	for _, node := range nodes {
		if c.Allows(node.Labels) {
			nodeZones[volume.NodeZone(node)] = true
		}
	}
	return s.diskZonesOf(slices.Collect(maps.Keys(nodeZones)))
}

// diskZonesOf returns the zones whose disks a node in any of the given zones can use, sorted.
func (set setup) diskZonesOf(nodeZones []cloud.Zone) []cloud.Zone {
	var zones []cloud.Zone
	for _, zone := range nodeZones {
		zones = append(zones, set.diskZones(zone)...)
	}
	slices.Sort(zones)
	return slices.Compact(zones)
}

// diskZones returns the zones whose disks a node in some zone can use, sorted.
func (set setup) diskZones(nodeZone cloud.Zone) []cloud.Zone {
	if set.traits.OwnZones {
		mapped := slices.DeleteFunc(slices.Sorted(maps.Keys(set.ZoneMap)),
			func(zone cloud.Zone) bool { return !set.reaches(zone, nodeZone) })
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

// anyNodeReaches reports whether some node can use a disk in the zone. A zone in --zone-map is assumed to be usable.
func (s snapshot) anyNodeReaches(zone cloud.Zone) bool {
	zoned := prefer(s.topology.nodes, func(node *corev1.Node) bool { return volume.NodeZone(node) != "" })
	return s.topology.disabled || s.ZoneMap[zone] != nil ||
		slices.ContainsFunc(zoned, func(node *corev1.Node) bool { return s.reaches(zone, volume.NodeZone(node)) })
}

func (s snapshot) whyOutOfReach(zone cloud.Zone) reason.Reason {
	return reason.ProvisioningFailed.Withf(
		"the disk of claim %q belongs in %s zone %q, and no node is in a zone of that name", s.key, s.traits.Name, zone).
		WithFix("Tell Moorage which nodes can use that zone, with --zone-map=%s=NODE_ZONE,... or --zone-map=%[1]s=*", zone)
}

// chooseZone picks one of several acceptable zones. It keeps the planned zone until the cloud refuses it. Otherwise it
// takes the stock provisioner's choice, or spreads consecutive StatefulSet ordinals over consecutive zones.
func (s snapshot) chooseZone(zones []cloud.Zone, seed string, stock cloud.Zone) cloud.Zone {
	if len(zones) == 0 {
		return ""
	}
	if in := s.intent; in != nil {
		if slices.Contains(zones, in.Plan.Disk.Zone) &&
			(in.LastFailure == nil || in.LastFailure.Kind != cloud.ZoneUnavailable) {
			return in.Plan.Disk.Zone
		}
		byRefusal := func(a, b cloud.Zone) int { return cmp.Or(in.Refused[a].Compare(in.Refused[b]), cmp.Compare(a, b)) }
		longestAgo := in.Refused[slices.MinFunc(zones, byRefusal)]
		zones = prefer(zones, func(zone cloud.Zone) bool { return in.Refused[zone].Equal(longestAgo) })
	}
	if slices.Contains(zones, stock) {
		return stock
	}
	stem, ordinal := volume.GuessReplica(seed)
	hash := fnv.New32a()
	hash.Write([]byte(stem))
	return zones[(uint64(hash.Sum32())+uint64(ordinal))%uint64(len(zones))]
}
