package class

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/volume"
)

// zoneIDKey is the label with the AWS zone ID. Unlike a zone name, an ID means the same zone in every account.
const zoneIDKey = "topology.k8s.aws/zone-id"

// Allows reports whether the class's topologies allow a node with these labels. The different zone labels are treated
// as equivalent.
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

// NamedZones returns the zones that the class's topologies list by name, sorted.
func (c Class) NamedZones() []cloud.Zone { return c.valuesOf(volume.ZoneKeys...) }

// ZoneIDs returns the sorted zone IDs of a class that lists its zones only by ID. EC2 accepts an ID instead of a name.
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

// Segments are the topology labels of one location where a disk may be created.
type Segments map[string]string

// Zone returns the location's zone name, or its zone ID if it has no zone name.
func (s Segments) Zone() cloud.Zone { return cmp.Or(zoneIn(s), ZoneIDIn(s)) }

// Places expands the class's topologies into all combinations that have one value for each label.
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
