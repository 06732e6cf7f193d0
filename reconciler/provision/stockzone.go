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

// The cloud honours an idempotency token only for an identical request, including the zone. If the stock provisioner
// takes over an Immediate claim halfway, it must therefore choose the same zone as Moorage did (P10).

// stockZone returns the zone that the stock provisioner picks for a claim of that name with no selected node. It
// returns "" if the zone cannot be predicted, or does not matter.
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

// places returns, for each node, the labels for the topology keys that its CSI node plugin registered.
func (t topology) places() (places []class.Segments) {
	for _, node := range t.nodes {
		if plugin := t.plugins[node.Name]; plugin != nil && len(plugin.TopologyKeys) > 0 {
			place := class.Segments{}
			for _, key := range plugin.TopologyKeys {
				place[key] = node.Labels[key]
			}
			places = append(places, place)
		}
	}
	return places
}

// steerStock sets the claim's selected node, so that the stock provisioner would also choose this zone. It returns nil
// if the stock provisioner would choose the zone anyway, or would accept none of the nodes.
func (s snapshot) steerStock(zone cloud.Zone, c class.Class, nodes []*corev1.Node) *engine.Step {
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(node *corev1.Node) bool {
		return volume.NodeZone(node) != zone || s.topology.plugins[node.Name] == nil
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
