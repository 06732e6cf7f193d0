package extender

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	"moorage.dev/moorage/internal/cloud"
	pt "moorage.dev/moorage/internal/placement/placementtest"
	"moorage.dev/moorage/internal/volume"
)

func TestOnlyFullNodesAreOpenToPreemption(t *testing.T) {
	result := newRig(t, tenant("a1", "x"), tenant("a1", "y")).wantPassing(pt.Pod("app", "data"), "a2")
	if len(result.FailedNodes) != 1 || !strings.Contains(result.FailedNodes["a1"], "free slots") ||
		len(result.FailedAndUnresolvableNodes) != 1 || !strings.Contains(result.FailedAndUnresolvableNodes["b1"], pt.ZoneA) {
		t.Errorf("got %+v", result)
	}
}

func TestManyNodesGiveFewReasons(t *testing.T) {
	r := newRig(t)
	var names []string
	for i := range 5000 {
		names = append(names, fmt.Sprint("n", i))
		r.put(pt.Node(names[i], []string{pt.ZoneA, fmt.Sprint("zone-", i)}[i%2], 0)...)
	}
	result := call[extenderv1.ExtenderFilterResult](r, verbFilter,
		extenderv1.ExtenderArgs{Pod: pt.Pod("app", "data"), NodeNames: &names})
	maps.Copy(result.FailedNodes, result.FailedAndUnresolvableNodes)
	if reasons := slices.Compact(slices.Sorted(maps.Values(result.FailedNodes))); len(result.FailedNodes) != len(names) ||
		len(reasons) != 2 {
		t.Errorf("%d nodes were refused, for %d reasons", len(result.FailedNodes), len(reasons))
	}
}

func TestWholeNodesComeBackWhole(t *testing.T) {
	// The cache has only the CSINode of "new".
	r := newRig(t, pt.Objects{pt.CSINode("new", 1)})
	const known, fresh = `{"metadata":{"name":"a1"},"future":[1]}`,
		`{"metadata":{"name":"new","labels":{"topology.kubernetes.io/zone":"us-east-1a"}}}`
	body := fmt.Appendf(nil, `{"Pod":%s,"Nodes":{"items":[%s,{"metadata":{"name":"b1"}},%s]},"NodeNames":null}`,
		encode(t, pt.Pod("app", "data")), known, fresh)
	if reply := r.post(verbFilter, body).Body.String(); !strings.HasPrefix(reply,
		`{"Nodes":{"items":[`+known+`,`+fresh+`]},"NodeNames":null`) {
		t.Errorf("got %s", reply)
	}
}

func TestAnUnknownNodeTakesOnlyPodsWithoutDisks(t *testing.T) {
	r := newRig(t)
	r.cluster.Nodes.Forget(pt.BareNode("a2", ""))
	r.wantPassing(pt.Pod("app", "data"), "a1")
	r.wantPassing(pt.Pod("web"), everyNode...)
}

func TestFilterReadsAClaimThatOnlyTheSchedulerHasSeen(t *testing.T) {
	r := newRig(t)
	r.unseen = pt.Bound(pt.Volume("new", pt.ZoneB))
	r.wantPassing(pt.Pod("app", "new"), "b1")
}

func TestEveryChangeReachesTheKeptSites(t *testing.T) {
	user := pt.PodOn("a1", "y", "y")
	selected := pt.With(pt.Claim("y", "c"), func(c *corev1.PersistentVolumeClaim) {
		c.Annotations = map[string]string{storagehelpers.AnnSelectedNode: "a1"}
	})
	class, y := pt.Class("c", cloud.EBS), pt.Bound(pt.Volume("y"))
	for name, test := range map[string]struct{ before, change pt.Objects }{
		"pod":            {y, pt.Objects{user}},
		"waiting pod":    {pt.Objects{class, selected}, pt.Objects{pt.Pod("y", "y")}},
		"claim":          {pt.Objects{user, y[0]}, y[1:]},
		"selected claim": {pt.Objects{class, pt.Pod("y", "y")}, pt.Objects{selected}},
		"volume":         {pt.Objects{user, y[1]}, y[:1]},
		"attachment":     {nil, pt.Objects{pt.Attached("y", "a1")}},
		"class":          {pt.Objects{user, pt.Claim("y", "c")}, pt.Objects{class}},
		"CSINode":        {nil, pt.Objects{pt.CSINode("a1", 1)}},
		"node": {nil, pt.Objects{pt.With(pt.BareNode("a1", pt.ZoneA), func(n *corev1.Node) {
			n.Annotations = map[string]string{volume.AnnSlots(cloud.EBS): "1"}
		})}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, tenant("a1", "x"), test.before)
			r.wantPassing(pt.Pod("app", "data"), "a1", "a2")
			r.put(test.change...)
			r.wantPassing(pt.Pod("app", "data"), "a2")
		})
	}
	t.Run("driver", func(t *testing.T) {
		driver := &storagev1.CSIDriver{
			ObjectMeta: metav1.ObjectMeta{Name: string(cloud.EBS)}, Spec: storagev1.CSIDriverSpec{AttachRequired: new(false)},
		}
		r := newRig(t, tenant("a1", "x"), y, pt.Objects{user, driver})
		r.cluster.Drivers.Forget(driver)
		r.wantPassing(pt.Pod("app", "data"), "a2")
	})
}

func TestSecondSharerWaitsForTheFirst(t *testing.T) {
	first, second := pt.Pod("first", "data"), pt.Pod("second", "data")
	offered := func(t *testing.T) *rig {
		r := newRig(t, pt.Objects{first, second})
		r.wantPassing(first, "a1", "a2")
		r.clock = r.clock.Add(offerGrace)
		return r
	}
	t.Run("and follows it", func(t *testing.T) {
		r := offered(t)
		if why := r.wantPassing(second).FailedAndUnresolvableNodes["a1"]; !strings.Contains(why, `pod "first"`) {
			t.Errorf("the reason is %q", why)
		}
		r.wantPassing(first, "a1", "a2")
		r.put(pt.PodOn("a2", "first", "data"))
		r.wantPassing(second, "a2")
	})
	t.Run("whose binding the cache has yet to see", func(t *testing.T) {
		r := offered(t)
		r.unseen = pt.Objects{pt.PodOn("a2", "first", "data")}
		r.wantPassing(second, "a2")
	})
	t.Run("unless that is deleted", func(t *testing.T) {
		r := offered(t)
		r.cluster.Pods.Forget(first)
		r.wantPassing(second, "a1", "a2")
	})
	t.Run("but not for ever", func(t *testing.T) {
		r := offered(t)
		r.clock = r.clock.Add(offerTTL)
		r.wantPassing(second, "a1", "a2")
	})
	t.Run("also if the claim is bound meanwhile", func(t *testing.T) {
		first, second := pt.Pod("first", "later"), pt.Pod("second", "later")
		r := newRig(t, pt.Objects{first, second, pt.Class("c", cloud.EBS), pt.Claim("later", "c")})
		r.wantPassing(first, everyNode...)
		r.put(pt.Bound(pt.Volume("later", pt.ZoneA))...)
		r.wantPassing(second)
	})
}

func TestAGroupThatSharesADiskPassesAndMeets(t *testing.T) {
	inGroup := func(p *corev1.Pod) { p.Spec.SchedulingGroup = &corev1.PodSchedulingGroup{PodGroupName: new("job")} }
	first, second := pt.With(pt.Pod("first", "data"), inGroup), pt.With(pt.Pod("second", "data"), inGroup)
	r := newRig(t, pt.Objects{first, second})
	r.wantPassing(first, "a1", "a2")
	r.clock = r.clock.Add(offerGrace)
	r.wantPassing(second, "a1", "a2")

	best := func(pod *corev1.Pod, nodes ...string) extenderv1.HostPriority {
		scores := call[extenderv1.HostPriorityList](r, verbPrioritize, extenderv1.ExtenderArgs{Pod: pod, NodeNames: &nodes})
		return slices.MaxFunc(scores, func(a, b extenderv1.HostPriority) int { return int(a.Score - b.Score) })
	}
	if one, other := best(first, "a1", "a2"), best(second, "a2", "a1"); one != other {
		t.Errorf("the best nodes are %v and %v", one, other)
	}
}

func TestPrioritize(t *testing.T) {
	apart := pt.With(pt.Pod("app", "data"), func(p *corev1.Pod) {
		p.Spec.Affinity = &corev1.Affinity{
			PodAntiAffinity: &corev1.PodAntiAffinity{
				PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{{Weight: 1}},
			},
		}
	})
	both := pt.Pod("app", "data", "logs")
	for name, test := range map[string]struct {
		pod     *corev1.Pod
		objects pt.Objects
		want    [3]int64
	}{
		"free slots": {both, pt.Objects{pt.CSINode("a2", 20), pt.CSINode("b1", 10)}, [3]int64{0, 4, 2}},
		"one slot among many": {both, pt.Objects{pt.CSINode("a1", 24), pt.CSINode("a2", 25), pt.CSINode("b1", 500)},
			[3]int64{3, 3, 4}},
		"the disk first": {pt.Pod("app", "data"), pt.Objects{pt.Attached("data", "a1"), pt.CSINode("a2", 20)},
			[3]int64{10, 4, 0}},
		"one disk of two":   {both, pt.Objects{pt.Attached("data", "a1")}, [3]int64{8, 4, 4}},
		"a wish of its own": {apart, pt.Objects{pt.Attached("data", "a1")}, [3]int64{}},
		"no disks":          {pt.Pod("web"), nil, [3]int64{}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, pt.Bound(pt.Volume("logs")), test.objects)
			var want extenderv1.HostPriorityList
			whole := &corev1.NodeList{}
			for i, node := range everyNode {
				want = append(want, extenderv1.HostPriority{Host: node, Score: test.want[i]})
				whole.Items = append(whole.Items, *r.cluster.Nodes.Get("", node))
			}
			for _, args := range []extenderv1.ExtenderArgs{
				{Pod: test.pod, NodeNames: &everyNode}, {Pod: test.pod, Nodes: whole},
			} {
				if diff := cmp.Diff(want, call[extenderv1.HostPriorityList](r, verbPrioritize, args)); diff != "" {
					t.Error(diff)
				}
			}
		})
	}
}

func TestPreempt(t *testing.T) {
	r := newRig(t, tenant("a1", "x"), tenant("a1", "y"), tenant("a2", "v"), tenant("a2", "w"), tenant("b1", "z"),
		pt.Node("a3", pt.ZoneA, 2))
	// Only a1's victim frees a slot in the right zone. The victim on a2 has no disk, and a3 has none at all.
	named := extenderv1.ExtenderPreemptionArgs{
		Pod: pt.Pod("app", "data"), NodeNameToMetaVictims: map[string]*extenderv1.MetaVictims{"a3": {}},
	}
	whole := extenderv1.ExtenderPreemptionArgs{Pod: named.Pod, NodeNameToVictims: map[string]*extenderv1.Victims{"a3": {}}}
	for node, victim := range map[string]string{"a1": "x", "a2": "web", "b1": "z"} {
		named.NodeNameToMetaVictims[node] = &extenderv1.MetaVictims{
			Pods: []*extenderv1.MetaPod{{UID: "uid-" + victim}}, NumPDBViolations: 1,
		}
		whole.NodeNameToVictims[node] = &extenderv1.Victims{Pods: []*corev1.Pod{pt.Pod(victim)}, NumPDBViolations: 1}
	}
	want := map[string]*extenderv1.MetaVictims{"a1": named.NodeNameToMetaVictims["a1"]}
	for _, args := range []extenderv1.ExtenderPreemptionArgs{named, whole} {
		if diff := cmp.Diff(want,
			call[extenderv1.ExtenderPreemptionResult](r, verbPreempt, args).NodeNameToMetaVictims); diff != "" {
			t.Error(diff)
		}
	}
}
