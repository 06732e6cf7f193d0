package provision

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/class"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// A token is honoured only for the very same request, zone included. So if the stock provisioner takes an Immediate
// claim over halfway, it must come to the zone that Moorage asked for (P10).

// stockZone returns the zone that the stock provisioner picks for a claim of that name with no selected node. It is ""
// if that cannot be told, or does not matter.
func (s snapshot) stockZone(c class.Class, claim string) cloud.Zone {
	places := c.Places()
	if len(places) == 0 {
		places = s.topology.places()
	}
	if len(places) == 0 || !s.traits.IdempotentCreate {
		return ""
	}
	byText := map[string]class.Segments{}
	for _, place := range places {
		text := fmt.Sprintf("%03d", len(place))
		for _, key := range slices.Sorted(maps.Keys(place)) {
			text += "\x00" + key + "\x00" + place[key]
		}
		byText[text] = place
	}
	ordered := slices.Sorted(maps.Keys(byText))
	stem, ordinal := volume.GuessReplica(claim)
	hash := fnv.New32()
	hash.Write([]byte(stem))
	return byText[ordered[(hash.Sum32()+uint32(ordinal))%uint32(len(ordered))]].Zone()
}

// places returns each node's labels under the topology keys of its plugin.
func (t topology) places() (places []class.Segments) {
	for _, node := range t.nodes {
		if plugin := t.served[node.Name]; plugin != nil && len(plugin.TopologyKeys) > 0 {
			place := class.Segments{}
			for _, key := range plugin.TopologyKeys {
				place[key] = node.Labels[key]
			}
			places = append(places, place)
		}
	}
	return places
}

// steerStock selects one of the nodes for a claim whose zone stock would not pick by itself. It returns nil if there is
// no need, or no node that stock would accept.
func (s snapshot) steerStock(zone cloud.Zone, c class.Class, nodes []*corev1.Node) *engine.Step {
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(node *corev1.Node) bool {
		return volume.NodeZone(node) != zone || s.topology.served[node.Name] == nil
	})
	if stock := s.stockZone(c, s.key.Name); stock == "" || stock == zone || len(nodes) == 0 {
		return nil
	}
	node := slices.MinFunc(nodes, func(a, b *corev1.Node) int { return cmp.Compare(a.Name, b.Name) })
	why := reason.Provisioning.Withf("the disk of claim %q goes to zone %s, that of node %q", s.key, zone, node.Name)
	return new(engine.Patch(s.claim, why, func(claim *corev1.PersistentVolumeClaim) {
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, storagehelpers.AnnSelectedNode, node.Name)
	}))
}
