package drain_test

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/reconciler/drain"
)

// newLargeWorld has three zones and ten pods on each node. Three of the ten belong to StatefulSets with a disk and
// anti-affinity, and one is spread over zones.
func newLargeWorld(nodes int) (w *world, firstZone drain.Request) {
	w, zones := newWorld(), []string{"us-west-2a", "us-west-2b", "us-west-2c"}
	firstZone.Zone = cloud.Zone(zones[0])
	for i := range nodes {
		node := w.addNode(fmt.Sprint("n", i), zones[i%3])
		node.Status.Allocatable[corev1.ResourceCPU] = resource.MustParse("16")
		if i%3 == 0 {
			firstZone.Nodes = append(firstZone.Nodes, node.Name)
		}
	}
	for i := range nodes {
		set, web := w.addSet(fmt.Sprint("db", i), 3), w.addReplicaSet(fmt.Sprint("web", i))
		for replica := range 3 {
			name, node := fmt.Sprintf("%s-%d", set.Name, replica), (i+replica)%nodes
			w.addDisk(name, zones[node%3])
			pod := w.addPod(fmt.Sprint("n", node), name, "1", set, name)
			pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
					{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels}},
				},
			}}
		}
		for replica := range 7 {
			pod := w.addPod(fmt.Sprint("n", (i+replica)%nodes), fmt.Sprintf("%s-%d", web.Name, replica),
				fmt.Sprintf("%d00m", 1+i%8), web)
			if i%7 == 0 {
				pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
					MaxSkew: 3, TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule,
					LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels},
				}}
			}
		}
	}
	w.Storage = cache.New(w.storage...)
	return w, firstZone
}

// TestWorkGrowsWithTheCluster counts allocations, because they do not depend on the machine's load.
func TestWorkGrowsWithTheCluster(t *testing.T) {
	count := func(nodes int) (oneNode, zone float64) {
		w, firstZone := newLargeWorld(nodes)
		return testing.AllocsPerRun(1, func() { drain.Check(&w.Cluster, drain.Request{Nodes: []string{"n0"}}) }),
			testing.AllocsPerRun(1, func() { drain.Check(&w.Cluster, firstZone) })
	}
	smallNode, smallZone := count(30)
	largeNode, largeZone := count(300)
	t.Logf("ten times the cluster costs %.1f times as much for a node, and %.1f for a zone",
		largeNode/smallNode, largeZone/smallZone)
	if largeNode > 12*smallNode || largeZone > 12*smallZone {
		t.Error("want at most 12 times")
	}
}

func BenchmarkCheck(b *testing.B) {
	for _, nodes := range []int{100, 1000} {
		w, firstZone := newLargeWorld(nodes)
		for name, request := range map[string]drain.Request{"node": {Nodes: []string{"n0"}}, "zone": firstZone} {
			b.Run(fmt.Sprintf("%s/%d nodes", name, nodes), func(b *testing.B) {
				for b.Loop() {
					drain.Check(&w.Cluster, request)
				}
			})
		}
	}
}
