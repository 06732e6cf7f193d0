package placement

import (
	"regexp"
	"slices"
	"strings"
	"unique"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/volume"
)

// reach is the set of nodes on which a volume can be used.
type reach struct {
	// zones is nil if any zone is allowed.
	zones []cloud.Zone
	// affinity is nil unless the node affinity restricts more than the zones.
	affinity *nodeaffinity.LazyErrorNodeSelector
}

func (r *reach) everywhere() bool { return r.zones == nil && r.affinity == nil }

// covers reports whether the volume can be used on a node. The caller passes the node's zones separately, because
// reading labels is most of the cost of a filter request.
func (r *reach) covers(node *corev1.Node, zones []cloud.Zone) bool {
	if r.zones != nil && !overlap(r.zones, zones) {
		return false
	}
	if r.affinity == nil {
		return true
	}
	matches, _ := r.affinity.Match(node) // A malformed term matches nothing, as in the scheduler.
	return matches
}

func (p *Plan) reachOf(use cache.Use) reach {
	pv := use.Volume
	r := reach{zones: p.zonesOf(pv, attacher(p.cluster, use.Disk.Driver))}
	if r.zones == nil && !use.Disk.IsZero() {
		r.zones = p.inferZones(use)
	}
	if affinity := pv.Spec.NodeAffinity; affinity != nil && affinity.Required != nil && !onlyZones(affinity.Required) {
		// Translation gives a legacy volume's affinity the label names that nodes have today.
		if translated, err := volume.AsCSI(pv); err == nil {
			r.affinity = nodeaffinity.NewLazyErrorNodeSelector(translated.Spec.NodeAffinity.Required)
		}
	}
	return r
}

// zonesOf returns the zones that a PV itself names. For a volume that needs no attach, only node affinity counts: a
// file share that is labelled with one zone can still be mounted from another.
func (p *Plan) zonesOf(pv *corev1.PersistentVolume, driver cloud.Driver) []cloud.Zone {
	if zones := volume.AffinityZones(pv.Spec.NodeAffinity); zones != nil || driver == "" {
		return zones
	}
	return p.applicableZones(driver, p.options.ZoneMap.Zones(pv))
}

// applicableZones returns zones, or nil if they say nothing about this cluster's nodes. The nodes may have no zone
// labels at all. Also, Cinder zones often have their own names, such as "nova", and Nova attaches across zones unless
// it is configured not to.
func (p *Plan) applicableZones(driver cloud.Driver, zones []cloud.Zone) []cloud.Zone {
	if zones == nil {
		return nil
	}
	known := p.cluster.Zones()
	for _, mapped := range p.options.ZoneMap {
		known = append(known, mapped...)
	}
	if len(known) == 0 || driver == cloud.Cinder &&
		(!overlap(zones, known) || len(p.options.ZoneMap) == 0 && p.cluster.WithoutTopology(driver)) {
		return nil
	}
	return zones
}

var awsZone = regexp.MustCompile(`^[a-z]{2}(-[a-z0-9]+)+[0-9][a-z]$`)

// inferZones finds the zones of a disk whose own volume names no zone. An inline volume never names one.
func (p *Plan) inferZones(use cache.Use) []cloud.Zone {
	c, driver := p.cluster, attacher(p.cluster, use.Disk.Driver)
	for _, otherPV := range c.VolumesOf(use.Disk) {
		if zones := p.zonesOf(otherPV, driver); zones != nil && driver != "" {
			return zones
		}
	}
	if driver != cloud.EBS {
		return nil
	}
	for _, va := range c.AttachmentsOf(use.Disk) {
		if node := c.Nodes.Get("", va.Spec.NodeName); va.Status.Attached && node != nil && volume.NodeZone(node) != "" {
			return []cloud.Zone{volume.NodeZone(node)}
		}
	}
	// Kubernetes ignores the zone part of an ID, so people write a region or arbitrary text there without noticing.
	if zone := volume.ZoneInID(writtenID(use)); awsZone.MatchString(string(zone)) || slices.Contains(c.Zones(), zone) {
		return p.applicableZones(driver, []cloud.Zone{zone})
	}
	return nil
}

func writtenID(use cache.Use) string {
	switch {
	case use.Source.AWSElasticBlockStore != nil:
		return use.Source.AWSElasticBlockStore.VolumeID
	case use.Volume.Spec.AWSElasticBlockStore != nil:
		return use.Volume.Spec.AWSElasticBlockStore.VolumeID
	default:
		return use.Disk.Handle
	}
}

// reachOfClass returns where a volume that the StorageClass provisions could be used.
func (p *Plan) reachOfClass(class *storagev1.StorageClass) reach {
	var r reach
	allowed := &corev1.NodeSelector{}
	for _, topology := range class.AllowedTopologies {
		var term corev1.NodeSelectorTerm
		for _, label := range topology.MatchLabelExpressions {
			term.MatchExpressions = append(term.MatchExpressions,
				corev1.NodeSelectorRequirement{Key: label.Key, Operator: corev1.NodeSelectorOpIn, Values: label.Values})
		}
		allowed.NodeSelectorTerms = append(allowed.NodeSelectorTerms, term)
	}
	r.zones = volume.AffinityZones(&corev1.VolumeNodeAffinity{Required: allowed})
	if !onlyZones(allowed) {
		r.affinity = nodeaffinity.NewLazyErrorNodeSelector(allowed)
	}
	if volume.DriverOf(class.Provisioner) != cloud.Cinder {
		return r
	}
	for name, value := range class.Parameters {
		if zone := cloud.Zone(strings.TrimSpace(value)); strings.EqualFold(name, "availability") && zone != "" {
			r.zones = intersect(r.zones, p.applicableZones(cloud.Cinder, p.options.ZoneMap.Reach(cloud.Cinder, zone)))
		}
	}
	return r
}

// onlyZones reports whether each of a selector's terms is one list of zones.
func onlyZones(selector *corev1.NodeSelector) bool {
	return !slices.ContainsFunc(selector.NodeSelectorTerms, func(term corev1.NodeSelectorTerm) bool {
		return len(term.MatchFields) > 0 || len(term.MatchExpressions) != 1 ||
			term.MatchExpressions[0].Operator != corev1.NodeSelectorOpIn ||
			!slices.Contains(volume.ZoneKeys, term.MatchExpressions[0].Key)
	})
}

// zonesOfNode returns the distinct values of a node's zone labels. They differ if a driver has its own zone names.
func zonesOfNode(node *corev1.Node) []cloud.Zone {
	var zones []cloud.Zone
	for _, label := range volume.ZoneKeys {
		if zone := cloud.Zone(node.Labels[label]); zone != "" && !slices.Contains(zones, zone) {
			zones = append(zones, intern(zone))
		}
	}
	return zones
}

// intern returns one shared copy of a name for all nodes. That copy stays in the CPU cache during a filter request.
func intern[T ~string](name T) T { return unique.Make(name).Value() }

func overlap(a, b []cloud.Zone) bool {
	return slices.ContainsFunc(a, func(zone cloud.Zone) bool { return slices.Contains(b, zone) })
}

// intersect returns the zones that are in both lists. Nil means all zones, and an empty list means no zone.
func intersect(a, b []cloud.Zone) []cloud.Zone {
	switch {
	case a == nil:
		return b
	case b == nil:
		return a
	default:
		return slices.DeleteFunc(slices.Clone(a), func(zone cloud.Zone) bool { return !slices.Contains(b, zone) })
	}
}

func formatZones(zones []cloud.Zone) string {
	if len(zones) == 0 {
		return "any zone"
	}
	names := make([]string, len(zones))
	for i, zone := range zones {
		names[i] = string(zone)
	}
	return strings.Join(names, " or ")
}
