package volume

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cloud"
)

// The stock drivers' own topology keys.
const (
	EBSZoneKey    = "topology.ebs.csi.aws.com/zone"
	CinderZoneKey = "topology.cinder.csi.openstack.org/zone"
)

// AnnZone is the zone that the cloud says a PV's disk is in. For Cinder it is the Cinder zone: read it through the zone
// map.
const AnnZone = Prefix + "disk-zone"

// ZoneKeys are all the labels that name a zone, the most trusted first.
var ZoneKeys = []string{EBSZoneKey, CinderZoneKey, corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone}

// NodeZone returns a node's zone, or "" if no label tells.
func NodeZone(node *corev1.Node) cloud.Zone {
	for _, key := range ZoneKeys {
		if zone := node.Labels[key]; zone != "" {
			return cloud.Zone(zone)
		}
	}
	return ""
}

// ZoneMap gives, for a Cinder zone, the Nova zones that reach it. AnyZone among them means all.
type ZoneMap map[cloud.Zone][]cloud.Zone

// AnyZone stands for every Nova zone in a ZoneMap.
const AnyZone cloud.Zone = "*"

// ParseZoneMap reads entries of the form "storage=compute1,compute2".
func ParseZoneMap(entries []string) (ZoneMap, error) {
	zones := ZoneMap{}
	for _, entry := range entries {
		name, list, _ := strings.Cut(entry, "=")
		storage := cloud.Zone(strings.TrimSpace(name))
		for compute := range strings.SplitSeq(list, ",") {
			compute = strings.TrimSpace(compute)
			if storage == "" || compute == "" || strings.Contains(compute, "=") {
				return nil, fmt.Errorf("%q is not of the form CINDER_ZONE=NOVA_ZONE[,NOVA_ZONE...]", entry)
			}
			zones[storage] = append(zones[storage], cloud.Zone(compute))
		}
	}
	return zones, nil
}

// Reach returns the node zones that can use a disk in the given zone, sorted. Nil means all of them.
func (m ZoneMap) Reach(driver cloud.Driver, zone cloud.Zone) []cloud.Zone {
	mapped, isMapped := m[zone]
	switch {
	case driver != cloud.Cinder || !isMapped:
		return []cloud.Zone{zone}
	case slices.Contains(mapped, AnyZone):
		return nil
	default:
		return sorted(slices.Clone(mapped))
	}
}

// Zones returns the node zones in which a PV can be used, sorted. Nil means that nothing restricts it by zone.
// Its affinity counts first, then its legacy labels, then what the reconciler learned from the cloud.
func (m ZoneMap) Zones(pv *corev1.PersistentVolume) []cloud.Zone {
	if zones := AffinityZones(pv.Spec.NodeAffinity); zones != nil {
		return zones
	}
	var reach []cloud.Zone
	for _, zone := range diskZones(pv) {
		more := m.Reach(DiskOf(pv).Driver, zone)
		if more == nil {
			return nil
		}
		reach = append(reach, more...)
	}
	return sorted(reach)
}

func diskZones(pv *corev1.PersistentVolume) []cloud.Zone {
	for _, value := range []string{
		pv.Labels[corev1.LabelTopologyZone], pv.Labels[corev1.LabelFailureDomainBetaZone], pv.Annotations[AnnZone],
	} {
		if value != "" {
			return asZones(strings.Split(value, "__"))
		}
	}
	return nil
}

// AffinityZones returns the zones to which a node affinity confines a volume, sorted. Nil means that it does not.
func AffinityZones(affinity *corev1.VolumeNodeAffinity) []cloud.Zone {
	if affinity == nil || affinity.Required == nil {
		return nil
	}
	var zones []cloud.Zone
	for _, term := range affinity.Required.NodeSelectorTerms {
		i := slices.IndexFunc(term.MatchExpressions, func(r corev1.NodeSelectorRequirement) bool {
			return r.Operator == corev1.NodeSelectorOpIn && slices.Contains(ZoneKeys, r.Key)
		})
		if i < 0 {
			return nil // Terms are alternatives, and this one allows any zone.
		}
		zones = append(zones, asZones(term.MatchExpressions[i].Values)...)
	}
	return sorted(zones)
}

func asZones(names []string) []cloud.Zone {
	zones := make([]cloud.Zone, len(names))
	for i, name := range names {
		zones[i] = cloud.Zone(name)
	}
	return zones
}

func sorted(zones []cloud.Zone) []cloud.Zone {
	slices.Sort(zones)
	return slices.Compact(zones)
}

// ZoneInID returns what an EBS ID of the form aws://zone/vol-x has for a zone, or "".
func ZoneInID(id string) cloud.Zone {
	rest, isURL := strings.CutPrefix(strings.ToLower(strings.TrimSpace(id)), "aws://")
	zone, _, hasPath := strings.Cut(rest, "/")
	if !isURL || !hasPath {
		return ""
	}
	return cloud.Zone(zone)
}

// Affinity returns the node affinity of a disk in a zone. It uses the stock driver's label, or failing that one which
// the nodes do carry.
func (m ZoneMap) Affinity(traits *cloud.Traits, zone cloud.Zone, nodes []*corev1.Node) *corev1.VolumeNodeAffinity {
	i := slices.IndexFunc(traits.ZoneKeys, func(key string) bool {
		return slices.ContainsFunc(nodes, func(node *corev1.Node) bool { return node.Labels[key] != "" })
	})
	reach := m.Reach(traits.Driver, zone)
	if reach == nil || zone == "" || i < 0 && len(nodes) > 0 && traits.OwnZones {
		return nil
	}
	rule := corev1.NodeSelectorRequirement{Key: traits.ZoneKeys[max(i, 0)], Operator: corev1.NodeSelectorOpIn}
	for _, zone := range reach {
		rule.Values = append(rule.Values, string(zone))
	}
	terms := []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{rule}}}
	return &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: terms}}
}
