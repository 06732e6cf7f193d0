package drain

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/placement"
	"moorage.dev/moorage/internal/volume"
)

// change is something that is done to the cluster before the drain. The zero value changes nothing.
type change struct {
	// uncordon and cordon each name a node.
	uncordon, cordon string
	// moved has the new PV of each claim that is moved.
	moved map[*corev1.PersistentVolumeClaim]*corev1.PersistentVolume
	// replaceNodes adds a new node for each drained node.
	replaceNodes bool
}

// rehearse drains a copy of the cluster, and returns what becomes of each pod's successor.
func (c *check) rehearse(before change) map[*subject]placement.Prospect {
	nodes := slices.Clone(c.Nodes)
	for i, node := range nodes {
		if closed := c.drained.Has(node.Name) || node.Name == before.cordon; closed || node.Name == before.uncordon {
			nodes[i] = placement.WithCordon(node, closed)
		}
	}
	scene := placement.NewScene(c.Storage, nodes, c.Pods, c.Namespaces, c.Options)
	var entrants []*corev1.Pod
	for _, s := range c.subjects {
		if s.isEvicted() {
			scene.Remove(s.Pod)
		}
		if s.successor != nil {
			entrants = append(entrants, s.successor)
		}
	}
	for _, pod := range c.bystanders() {
		if pod.Spec.NodeName != "" {
			scene.Remove(pod)
		}
		entrants = append(entrants, pod)
	}
	for claim, pv := range before.moved {
		scene.Bind(claim, pv)
	}
	if before.replaceNodes {
		c.addReplacements(scene)
	}
	contest, prospects := scene.NewContest(entrants, c.drained), map[*subject]placement.Prospect{}
	for _, s := range c.subjects {
		if s.successor != nil {
			prospects[s] = contest.Prospect(s.successor)
		}
	}
	return prospects
}

// bystanders returns the pods that the drain does not evict, and that look for a node at the same time: those that are
// unscheduled, and the replicas that a StatefulSet is about to recreate.
func (c *check) bystanders() (pods []*corev1.Pod) {
	for _, pod := range c.Pods {
		switch node := pod.Spec.NodeName; {
		case c.drained.Has(node) || volume.Ended(pod):
		case node == "" && pod.DeletionTimestamp == nil:
			pods = append(pods, pod)
		case pod.DeletionTimestamp != nil && ownerKind(metav1.GetControllerOfNoCopy(pod)) == statefulSet:
			if owner := c.owners.of(pod); owner != nil && wants(owner, pod) {
				pods = append(pods, successorOf(pod, owner))
			}
		}
	}
	slices.SortFunc(pods, cache.CompareNames)
	return pods
}

// addReplacements adds a node like each drained node. If a zone is being emptied, they go to the other zones in turn.
func (c *check) addReplacements(scene *placement.Scene) {
	zones := c.remainingZones()
	for i, name := range sets.List(c.drained) {
		switch like := c.nodes[name]; {
		case c.zone == "":
			scene.AddNode(like, volume.NodeZone(like))
		case len(zones) > 0:
			scene.AddNode(like, zones[i%len(zones)])
		}
	}
}

// remainingZones returns the zones of the nodes that are not drained.
func (c *check) remainingZones() []cloud.Zone {
	zones := sets.New[cloud.Zone]()
	for _, node := range c.Nodes {
		if zone := volume.NodeZone(node); zone != "" && !c.drained.Has(node.Name) {
			zones.Insert(zone)
		}
	}
	return sets.List(zones)
}
