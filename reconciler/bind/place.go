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

// place is where a claim's volume must be usable for the claim's pods to run. With no pod it is anywhere.
type place struct {
	zoneMap volume.ZoneMap
	// zones are those of the volumes that the pods' other claims have, or nil.
	zones []cloud.Zone
	// node is the one that a pod is tied to, or nil.
	node *corev1.Node
	// open are the pods' other claims that still seek a volume, and missing the first of those that the cache lacks.
	open    []*corev1.PersistentVolumeClaim
	missing []cache.Ref
}

func (m *matcher) placeOf(claim *corev1.PersistentVolumeClaim) place {
	p := place{zoneMap: m.zones}
	if m.mode == config.Beside {
		return p // Stock chooses, and looks at no pod.
	}
	_, p.node = podWithNode(m.cluster, claim)
	names := siblings(m.cluster, claim.Namespace, claim.Name)
	planned := len(names) <= mostPlannedSiblings
	for _, name := range names {
		if !planned && p.zones != nil {
			break
		}
		sibling := m.cluster.Claims.Get(claim.Namespace, name)
		if sibling == nil {
			p.missing = append(p.missing, claimKey(claim.Namespace, name))
		} else if pv := m.volumeFor(sibling); pv != nil {
			p = p.beside(pv)
		} else if planned && m.needsVolume(sibling) {
			p.open = append(p.open, sibling)
		}
	}
	p.missing = p.missing[:min(len(p.missing), mostPlannedSiblings)]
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

// beside narrows the place to a volume's zones. Volumes that are split already cannot be mended by a third.
func (p place) beside(pv *corev1.PersistentVolume) place {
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

// best returns the first fit whose zone leaves the fewest of the place's open claims without a volume, and their
// number.
func (m *matcher) best(claim *corev1.PersistentVolumeClaim, p place) (best *corev1.PersistentVolume, stranded int) {
	tried := map[string]bool{}
	for pv := range m.classOf(volume.ClassOf(claim)).pool.fitting(claim) {
		if !p.admits(pv) {
			continue
		}
		if len(p.open) == 0 {
			return pv, 0
		}
		zones := fmt.Sprint(p.zoneMap.Zones(pv))
		if tried[zones] {
			continue
		}
		tried[zones] = true
		if n := m.stranded(p, pv); best == nil || n < stranded {
			best, stranded = pv, n
		}
		if stranded == 0 {
			break
		}
	}
	return best, stranded
}

// stranded counts the place's open claims that would find no free volume beside this one.
func (m *matcher) stranded(p place, pv *corev1.PersistentVolume) int {
	p, taken := p.beside(pv), []string{pv.Name}
	for _, claim := range p.open {
		for other := range m.classOf(volume.ClassOf(claim)).pool.fitting(claim) {
			if p.admits(other) && !slices.Contains(taken, other.Name) {
				p, taken = p.beside(other), append(taken, other.Name)
				break
			}
		}
	}
	return len(p.open) + 1 - len(taken)
}
