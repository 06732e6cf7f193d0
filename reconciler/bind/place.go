package bind

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/volume"
)

// place is where a claim's PV must be usable so that the claim's pods can run. Without a pod, any location will do.
type place struct {
	zoneMap volume.ZoneMap
	// zones are the zones of the siblings' PVs, or nil.
	zones []cloud.Zone
	// node is the node in a pod's spec.nodeName, or nil.
	node *corev1.Node
	// unmatched are the siblings that still need a PV. missing are the first few siblings that are not in the cache.
	unmatched []*corev1.PersistentVolumeClaim
	missing   []cache.Ref
}

func (m *matcher) placeOf(claim *corev1.PersistentVolumeClaim) place {
	p := place{zoneMap: m.zones}
	if m.mode == config.Beside {
		return p // The stock binder chooses the PV, and it ignores pods.
	}
	_, p.node = podWithNode(m.cluster, claim)
	names := siblings(m.cluster, claim.Namespace, claim.Name)
	planned := len(names) <= maxPlannedSiblings
	for _, name := range names {
		if !planned && p.zones != nil {
			break
		}
		sibling := m.cluster.Claims.Get(claim.Namespace, name)
		if sibling == nil {
			p.missing = append(p.missing, claimKey(claim.Namespace, name))
		} else if pv := m.volumeFor(sibling); pv != nil {
			p = p.narrowedTo(pv)
		} else if planned && m.needsVolume(sibling) {
			p.unmatched = append(p.unmatched, sibling)
		}
	}
	p.missing = p.missing[:min(len(p.missing), maxPlannedSiblings)]
	return p
}

// volumeFor returns the volume that a claim has, or is about to get.
func (m *matcher) volumeFor(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolume {
	if claim.Spec.VolumeName != "" {
		return m.cluster.Volumes.Get("", claim.Spec.VolumeName)
	}
	if pv := reservedFor(claim, m.cluster.VolumesNaming(claim.Namespace, claim.Name)); pv != nil {
		return pv
	}
	if s := m.claims[claimKey(claim.Namespace, claim.Name)]; s != nil && s.holds != nil {
		return s.holds.pv
	}
	return nil
}

// narrowedTo restricts the place to a PV's zones. If they have no zone in common, the place is unchanged: the siblings
// are already split across zones, and no choice of PV can fix that.
func (p place) narrowedTo(pv *corev1.PersistentVolume) place {
	zones := p.zoneMap.Zones(pv)
	if p.zones != nil {
		zones = slices.DeleteFunc(zones, func(zone cloud.Zone) bool { return !slices.Contains(p.zones, zone) })
	}
	if len(zones) > 0 {
		p.zones = zones
	}
	return p
}

func (p place) admits(pv *corev1.PersistentVolume) bool {
	if p.node == nil && p.zones == nil {
		return true
	}
	zones := p.zoneMap.Zones(pv)
	if p.node != nil {
		zone := volume.NodeZone(p.node)
		return storagehelpers.CheckNodeAffinity(pv, p.node.Labels) == nil &&
			(zones == nil || zone == "" || slices.Contains(zones, zone))
	}
	return zones == nil || slices.ContainsFunc(zones, func(zone cloud.Zone) bool { return slices.Contains(p.zones, zone) })
}

func (p place) String() string {
	if p.node != nil {
		return fmt.Sprintf("on node %q, where its pod is", p.node.Name)
	}
	return fmt.Sprintf("in %s, where its pod's other volumes are", p.zones)
}

// bestVolume returns the first fitting PV whose zone leaves the fewest unmatched siblings without a PV, and the number
// of those siblings.
func (m *matcher) bestVolume(
	claim *corev1.PersistentVolumeClaim, p place,
) (best *corev1.PersistentVolume, stranded int) {
	tried := map[string]bool{}
	for pv := range m.classOf(volume.ClassOf(claim)).pool.fitting(claim) {
		if !p.admits(pv) {
			continue
		}
		if len(p.unmatched) == 0 {
			return pv, 0
		}
		zones := fmt.Sprint(p.zoneMap.Zones(pv))
		if tried[zones] {
			continue
		}
		tried[zones] = true
		if n := m.countStranded(p, pv); best == nil || n < stranded {
			best, stranded = pv, n
		}
		if stranded == 0 {
			break
		}
	}
	return best, stranded
}

// countStranded counts the unmatched siblings that would find no free PV in the zones of pv.
func (m *matcher) countStranded(p place, pv *corev1.PersistentVolume) int {
	p, taken := p.narrowedTo(pv), []string{pv.Name}
	for _, claim := range p.unmatched {
		for other := range m.classOf(volume.ClassOf(claim)).pool.fitting(claim) {
			if p.admits(other) && !slices.Contains(taken, other.Name) {
				p, taken = p.narrowedTo(other), append(taken, other.Name)
				break
			}
		}
	}
	return len(p.unmatched) + 1 - len(taken)
}
