package class

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/volume"
)

// zoneIDKey names an EBS zone in a way that is the same in every account.
const zoneIDKey = "topology.k8s.aws/zone-id"

// Allows reports whether the class may put a disk where a node with these labels is. All zone labels count as one.
func (c Class) Allows(labels map[string]string) bool {
	zone := string(zoneIn(labels))
	unmet := func(r corev1.TopologySelectorLabelRequirement) bool {
		value, has := labels[r.Key]
		if !has && slices.Contains(volume.ZoneKeys, r.Key) {
			value, has = zone, true
		}
		return !has || !slices.Contains(r.Values, value)
	}
	return len(c.Topologies) == 0 || slices.ContainsFunc(c.Topologies, func(term corev1.TopologySelectorTerm) bool {
		return !slices.ContainsFunc(term.MatchLabelExpressions, unmet)
	})
}

// NamedZones returns the zones that the class's topologies spell out by name, sorted.
func (c Class) NamedZones() []cloud.Zone { return c.valuesOf(volume.ZoneKeys...) }

// ZoneIDs returns the IDs in a class that names its zones by ID alone, sorted. The cloud takes one in place of a name.
func (c Class) ZoneIDs() []cloud.Zone {
	if c.Driver != cloud.EBS || len(c.NamedZones()) > 0 {
		return nil
	}
	return c.valuesOf(zoneIDKey)
}

// ZoneIDIn returns the zone ID in a node's labels, or "".
func ZoneIDIn(labels map[string]string) cloud.Zone { return cloud.Zone(labels[zoneIDKey]) }

func (c Class) valuesOf(keys ...string) []cloud.Zone {
	zones := map[cloud.Zone]bool{}
	for _, term := range c.Topologies {
		for _, r := range term.MatchLabelExpressions {
			if slices.Contains(keys, r.Key) {
				for _, zone := range r.Values {
					zones[cloud.Zone(zone)] = true
				}
			}
		}
	}
	return slices.Sorted(maps.Keys(zones))
}

// Segments are the labels of one place where a disk may be made.
type Segments map[string]string

// Zone returns the place's zone, by name or else by ID.
func (s Segments) Zone() cloud.Zone { return cmp.Or(zoneIn(s), ZoneIDIn(s)) }

// Places spells the class's topologies out, with one value for each label.
func (c Class) Places() (places []Segments) {
	for _, term := range c.Topologies {
		partial := []Segments{{}}
		for _, r := range term.MatchLabelExpressions {
			var longer []Segments
			for _, value := range r.Values {
				for _, place := range partial {
					place = maps.Clone(place)
					place[r.Key], longer = value, append(longer, place)
				}
			}
			partial = longer
		}
		places = append(places, partial...)
	}
	return places
}

func zoneIn(labels map[string]string) cloud.Zone {
	node := &corev1.Node{}
	node.Labels = labels
	return volume.NodeZone(node)
}
