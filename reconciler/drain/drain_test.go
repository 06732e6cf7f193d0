package drain_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	pt "moorage.dev/moorage/internal/placement/placementtest"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/drain"
)

// world starts with the nodes a1, a2 and b1, which have 2 CPUs each. On a1, pod db-0 takes 1 CPU and has a disk.
type world struct {
	drain.Cluster
	drain.Request
	storage    pt.Objects
	a1, a2, b1 *corev1.Node
	set        *appsv1.StatefulSet
	db         *corev1.Pod
	disk       *corev1.PersistentVolume
	claim      *corev1.PersistentVolumeClaim
	class      *storagev1.StorageClass
}

func newWorld() *world {
	w := &world{Request: drain.Request{Nodes: []string{"a1"}}, class: pt.Class("gp3", cloud.EBS)}
	w.storage, w.SnapshotClasses = pt.Objects{w.class}, []snapshotv1.VolumeSnapshotClass{{Driver: string(cloud.EBS)}}
	w.a1, w.a2, w.b1 = w.addNode("a1", pt.ZoneA), w.addNode("a2", pt.ZoneA), w.addNode("b1", pt.ZoneB)
	w.set = w.addSet("db", 1)
	w.db = w.addPod("a1", "db-0", "1", w.set, "data")
	w.disk, w.claim = w.addDisk("data", pt.ZoneA)
	return w
}

func (w *world) check() drain.Report {
	w.Storage = cache.New(w.storage...)
	return drain.Check(&w.Cluster, w.Request)
}

func cpu(amount string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(amount)}
}

func (w *world) addNode(name, zone string) *corev1.Node {
	node := pt.BareNode(name, zone)
	node.Status.Allocatable = cpu("2")
	node.Status.Allocatable[corev1.ResourcePods] = resource.MustParse("110")
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	w.Cluster.Nodes, w.storage = append(w.Cluster.Nodes, node), append(w.storage, pt.CSINode(name, 25))
	return node
}

func (w *world) addDisk(name, zone string) (*corev1.PersistentVolume, *corev1.PersistentVolumeClaim) {
	pv := pt.Volume(name, zone)
	pv.Spec.StorageClassName = w.class.Name
	pair := pt.Bound(pv)
	w.storage = append(w.storage, pair...)
	return pv, pair[1].(*corev1.PersistentVolumeClaim)
}

func meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: pt.Namespace, Name: name, UID: types.UID("owner-" + name)}
}

func (w *world) addSet(name string, replicas int32) *appsv1.StatefulSet {
	set := &appsv1.StatefulSet{ObjectMeta: meta(name), Spec: appsv1.StatefulSetSpec{Replicas: &replicas}}
	set.APIVersion, set.Kind = "apps/v1", "StatefulSet"
	w.StatefulSets = append(w.StatefulSets, set)
	return set
}

func (w *world) addReplicaSet(name string) *appsv1.ReplicaSet {
	set := &appsv1.ReplicaSet{ObjectMeta: meta(name)}
	set.APIVersion, set.Kind = "apps/v1", "ReplicaSet"
	w.ReplicaSets = append(w.ReplicaSets, set)
	return set
}

func (w *world) addJob(backoffLimit int32) *batchv1.Job {
	job := &batchv1.Job{ObjectMeta: meta("load"), Spec: batchv1.JobSpec{BackoffLimit: &backoffLimit}}
	job.APIVersion, job.Kind = "batch/v1", "Job"
	w.Jobs = append(w.Jobs, job)
	w.addPod("a1", "load", "100m", job)
	return job
}

func foreign(apiVersion, kind string) cache.Object {
	return &metav1.PartialObjectMetadata{
		TypeMeta: metav1.TypeMeta{APIVersion: apiVersion, Kind: kind}, ObjectMeta: meta("foreign"),
	}
}

func (w *world) addPod(node, name, request string, owner cache.Object, claims ...string) *corev1.Pod {
	pod := pt.PodOn(node, name, claims...)
	pod.Spec.Containers = []corev1.Container{{Name: "app", Resources: corev1.ResourceRequirements{Requests: cpu(request)}}}
	pod.Status.Phase = corev1.PodRunning
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	if owner != nil {
		pod.Labels = map[string]string{"app": owner.GetName()}
		pod.OwnerReferences = []metav1.OwnerReference{
			*metav1.NewControllerRef(owner, owner.GetObjectKind().GroupVersionKind()),
		}
	}
	w.Pods = append(w.Pods, pod)
	return pod
}

func (w *world) addWeb(node, request string, claims ...string) *corev1.Pod {
	return w.addPod(node, "web", request, w.addReplicaSet("web"), claims...)
}

func (w *world) fill(node string) { w.addPod(node, "filler-"+node, "2", nil) }

func (w *world) addBudget(name string, healthy, desired int32) *policyv1.PodDisruptionBudget {
	b := &policyv1.PodDisruptionBudget{ObjectMeta: meta(name)}
	b.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"app": "db"}}
	b.Status.CurrentHealthy, b.Status.DesiredHealthy = healthy, desired
	b.Status.DisruptionsAllowed = max(0, healthy-desired)
	w.Budgets = append(w.Budgets, b)
	return b
}

// addReplica adds pod db-1, which has no volume.
func (w *world) addReplica(node string) *corev1.Pod {
	w.set.Spec.Replicas = new(int32(2))
	return w.addPod(node, "db-1", "100m", w.set)
}

func (w *world) emptyZone() { w.Request = drain.Request{Nodes: []string{"a1", "a2"}, Zone: pt.ZoneA} }

func unready(pod *corev1.Pod) { pod.Status.Conditions[0].Status = corev1.ConditionFalse }

const moveToB = "moorage move pvc/data -n shop --to-zone us-east-1b --evict"

type drainCase struct {
	change func(*world)
	// verdicts has the verdict of each pod on the drained nodes, by name.
	verdicts string
	// says has parts of the report. A part that starts with "!" must not be in it.
	says []string
}

var placementCases = map[string]drainCase{
	"the zone has another node": {
		func(*world) {}, "safe", []string{"Destinations:[a2]", "kubectl drain a1 --ignore-daemonsets", "!emptydir"},
	},
	"the other node is full": {
		func(w *world) { w.fill("a2") }, "stranded",
		[]string{`node "a2" has too little free cpu`, "Add a node in us-east-1a, or move", moveToB, "!kubectl drain"},
	},
	"the other node is cordoned": {
		func(w *world) { w.a2.Spec.Unschedulable = true }, "stranded", []string{"kubectl uncordon a2"},
	},
	"uncordoning a full node is no fix": {
		func(w *world) { w.a2.Spec.Unschedulable = true; w.fill("a2") }, "stranded", []string{"!uncordon", moveToB},
	},
	"a move to a full zone is no fix": {
		func(w *world) { w.fill("a2"); w.fill("b1") }, "stranded", []string{"!moorage move", "Add a node like a1"},
	},
	"a move needs a class that allows the zone": {
		func(w *world) {
			w.fill("a2")
			w.class.AllowedTopologies = []corev1.TopologySelectorTerm{{
				MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{
					{Key: corev1.LabelTopologyZone, Values: []string{pt.ZoneA}},
				},
			}}
		}, "stranded", []string{"!moorage move"},
	},
	"a move needs snapshots": {
		func(w *world) { w.emptyZone(); w.SnapshotClasses = nil }, "stranded",
		[]string{"!moorage move", "default VolumeSnapshotClass"},
	},
	"the zone is emptied": {(*world).emptyZone, "stranded", []string{"no other node is there", moveToB, "!Add a node"}},
	"an in-tree disk must be converted first": {
		func(w *world) {
			w.emptyZone()
			w.disk.Spec.CSI, w.disk.Spec.AWSElasticBlockStore = nil, &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: "vol-1"}
		}, "stranded", []string{"moorage move pvc/data -n shop --to-csi --evict"},
	},
	"a pod without volumes may take the room": {
		func(w *world) { w.addWeb("a1", "1500m") }, "uncertain safe", []string{"free cpu there first (shop/web)"},
	},
	"an unscheduled pod may take the room": {func(w *world) { w.addWeb("", "1500m") }, "uncertain", nil},
	"a replica that is being recreated may take the room": {
		func(w *world) { pt.Deleted(w.addPod("b1", "mail-0", "1500m", w.addSet("mail", 1))) }, "uncertain", nil,
	},
	"a pod without volumes is stranded": {func(w *world) { w.addWeb("a1", "3") }, "safe stranded", nil},
	"a node lacks the driver": {
		func(w *world) {
			w.addNode("a3", pt.ZoneA)
			w.storage[len(w.storage)-1].(*storagev1.CSINode).Spec.Drivers = nil
		}, "uncertain", []string{"has not registered the CSI driver", "kubectl cordon a3"},
	},
	"the cloud allows fewer disks than the scheduler thinks": {
		func(w *world) {
			w.addNode("a3", pt.ZoneA).Annotations = map[string]string{volume.AnnSlots(cloud.EBS): "0"}
		}, "uncertain", []string{"can attach fewer disks", "kubectl cordon a3"},
	},
	"two evicted pods share a disk": {
		func(w *world) { w.addWeb("a1", "100m", "data") }, "uncertain uncertain", []string{"one node at a time"},
	},
	"a DaemonSet's pod keeps the disk": {
		func(w *world) { w.addPod("a1", "logs", "0", foreign("apps/v1", "DaemonSet"), "data") }, "stranded safe",
		[]string{`pod "logs" holds it on node "a1"`, "disks stay attached", "!moorage move"},
	},
	"a pod on another node only waits for the disk": {
		func(w *world) { w.addWeb("b1", "100m", "data").Status.Phase = corev1.PodPending }, "uncertain",
		[]string{"may get it first"},
	},
	"a local volume": {
		func(w *world) {
			w.HasClusterAutoscaler = true
			w.disk.Spec.CSI, w.disk.Spec.Local = nil, &corev1.LocalVolumeSource{Path: "/data"}
			w.disk.Spec.NodeAffinity.Required = pt.Selector(pt.In(corev1.LabelHostname, "a1"))
		}, "stranded", []string{"cannot leave its node", "!Autoscaler"},
	},
	"a hostPath volume with no affinity": {
		func(w *world) {
			w.disk.Spec.CSI, w.disk.Spec.NodeAffinity, w.disk.Spec.HostPath = nil, nil, &corev1.HostPathVolumeSource{Path: "/d"}
		}, "uncertain", []string{"empty directory"},
	},
	"the claim has been deleted": {
		func(w *world) { pt.Deleted(w.claim) }, "stranded", []string{"moorage undelete pvc/data -n shop --evict"},
	},
	"an ephemeral volume is made again in any zone": {
		func(w *world) {
			w.emptyZone()
			w.db.Spec.Volumes[0].VolumeSource = corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}}
			_, claim := w.addDisk("db-0-data", pt.ZoneA)
			claim.Spec.StorageClassName = &w.class.Name
			claim.OwnerReferences = []metav1.OwnerReference{{UID: w.db.UID, Controller: new(true)}}
		}, "safe", []string{"Destinations:[b1]", "erases the ephemeral volumes"},
	},
	"Karpenter may add a node": {
		func(w *world) { w.fill("a2"); w.a1.Labels["karpenter.sh/nodepool"] = "main" }, "needs-node",
		[]string{"depends on Karpenter", "kubectl get nodepool main -o yaml"},
	},
	"Cluster Autoscaler may add a node": {
		func(w *world) { w.fill("a2"); w.HasClusterAutoscaler = true }, "needs-node",
		[]string{"depends on Cluster Autoscaler"},
	},
	"an autoscaler cannot empty a zone": {
		func(w *world) { w.emptyZone(); w.HasClusterAutoscaler = true }, "stranded", []string{moveToB, "!Autoscaler"},
	},
	"a pod may preempt others": {
		func(w *world) {
			w.addPod("a2", "low", "1500m", nil)
			w.db.Spec.Priority = new(int32(100))
			w.addWeb("a1", "100m")
		}, "uncertain uncertain", []string{"may preempt other pods"},
	},
	"another scheduler": {
		func(w *world) { w.db.Spec.SchedulerName = "other" }, "uncertain", []string{"rules are not known"},
	},
}

var controllerCases = map[string]drainCase{
	"no controller":          {func(w *world) { w.db.OwnerReferences = nil }, "stranded", []string{"no controller"}},
	"the controller is gone": {func(w *world) { w.StatefulSets = nil }, "stranded", []string{"no longer exists"}},
	"an operator's pod": {
		func(w *world) { w.addPod("a1", "pg", "100m", foreign("example.com/v1", "StatefulSet")) }, "safe safe",
		[]string{"does not know the controllers of these pods, and assumes that each is recreated unchanged: shop/pg."},
	},
	"pods that need no other node": {
		func(w *world) {
			w.addPod("a1", "daemon", "9", foreign("apps/v1", "DaemonSet"))
			w.addPod("a1", "done", "9", nil).Status.Phase = corev1.PodSucceeded
			w.addPod("a1", "static", "9", nil).Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "hash"}
			w.addPod("a1", "db-1", "9", w.set)
			pt.Deleted(w.addWeb("a1", "9"))
		}, "safe safe safe safe safe safe", []string{"stays: DaemonSet", "stays: static pod", "no longer wants it"},
	},
	"an emptyDir": {
		func(w *world) {
			scratch := corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
			w.db.Spec.Volumes = append(w.db.Spec.Volumes, corev1.Volume{Name: "scratch", VolumeSource: scratch})
		}, "safe", []string{"--delete-emptydir-data", "erases the emptyDir volumes of these pods: shop/db-0."},
	},
	"the template names the node": {
		func(w *world) { w.set.Spec.Template.Spec.NodeName = "a1" }, "stranded",
		[]string{"kubectl edit statefulset db -n shop"},
	},
	"the template has grown since": {
		func(w *world) {
			w.set.Status.UpdateRevision = "new"
			w.set.Spec.Template.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Limits: cpu("3")}}}
		}, "stranded", []string{"the pod requests 3"},
	},
	"a partition holds the new template back": {
		func(w *world) {
			w.set.Status.UpdateRevision, w.set.Spec.Template.Spec.NodeSelector = "new", map[string]string{"no": "node"}
			w.set.Spec.UpdateStrategy.RollingUpdate = &appsv1.RollingUpdateStatefulSetStrategy{Partition: new(int32(1))}
		}, "safe", nil,
	},
	"the pod was resized below its template": {
		func(w *world) {
			w.set.Spec.Template.Spec.Containers = []corev1.Container{
				{Name: "app", Resources: corev1.ResourceRequirements{Requests: cpu("3")}},
			}
		}, "stranded", nil,
	},
	"an earlier replica is not Ready": {
		func(w *world) { w.addReplica("a1"); w.db.Spec.NodeName = "a2"; unready(w.db) }, "stranded",
		[]string{`only once pod "db-0" is Ready`},
	},
	"an earlier replica does not matter in parallel": {
		func(w *world) {
			w.addReplica("a1")
			w.db.Spec.NodeName, w.set.Spec.PodManagementPolicy = "a2", appsv1.ParallelPodManagement
			unready(w.db)
		}, "safe", nil,
	},
	"an earlier replica is stranded": {func(w *world) { w.addReplica("a1"); w.fill("a2") }, "stranded uncertain", nil},
	"a Job retries":                  {func(w *world) { w.addJob(1) }, "safe safe", nil},
	"a Job gives up":                 {func(w *world) { w.addJob(0) }, "safe stranded", []string{"kubectl wait job/load"}},
	"a Job ignores evictions": {
		func(w *world) {
			w.addJob(0).Spec.PodFailurePolicy = &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{{
				Action:          batchv1.PodFailurePolicyActionIgnore,
				OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{{Type: corev1.DisruptionTarget}},
			}}}
		}, "safe safe", nil,
	},
}

var evictionCases = map[string]drainCase{
	"a budget allows one at a time": {func(w *world) { w.addReplica("a1"); w.addBudget("db", 2, 1) }, "safe safe", nil},
	"a budget never allows an eviction": {
		func(w *world) { w.addBudget("db", 1, 1) }, "blocked", []string{`{"spec":{"minAvailable":0,"maxUnavailable":null}}`},
	},
	"an unready pod has used up the budget": {
		func(w *world) { unready(w.addReplica("b1")); w.addBudget("db", 1, 1) }, "blocked",
		[]string{"moorage explain pod/db-1 -n shop"},
	},
	"an unready pod may leave a healthy budget": {
		func(w *world) { unready(w.db); w.addReplica("b1"); w.addBudget("db", 1, 1) }, "safe", nil,
	},
	"an unready pod may not leave an unhealthy budget": {
		func(w *world) { unready(w.db); w.addBudget("db", 0, 1) }, "blocked", []string{"AlwaysAllow"},
	},
	"a Pending pod has no budget": {
		func(w *world) { unready(w.db); w.db.Status.Phase = corev1.PodPending; w.addBudget("db", 0, 1) }, "safe", nil,
	},
	"a stranded pod uses up the budget": {
		func(w *world) {
			w.set.Spec.PodManagementPolicy = appsv1.ParallelPodManagement
			w.addReplica("a1")
			w.addBudget("db", 2, 1)
			w.fill("a2")
		}, "stranded uncertain", []string{`if pod "db-0" is evicted first`},
	},
	"two budgets":          {func(w *world) { w.addBudget("a", 1, 0); w.addBudget("b", 1, 0) }, "blocked", nil},
	"a budget is very new": {func(w *world) { w.addBudget("db", 1, 0).Generation = 1 }, "uncertain", nil},
	"stranded and blocked": {func(w *world) { w.addBudget("db", 1, 1); w.fill("a2") }, "stranded", []string{"patch pdb"}},
	"the node is unreachable": {
		func(w *world) { w.a1.Status.Conditions[0].Status = corev1.ConditionUnknown }, "blocked",
		[]string{"moorage explain node/a1"},
	},
}

func TestCheck(t *testing.T) {
	all := maps.Clone(placementCases)
	maps.Copy(all, controllerCases)
	maps.Copy(all, evictionCases)
	for name, c := range all {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			c.change(w)
			before, _ := json.Marshal([]any{w.Cluster.Nodes, w.Pods, w.storage})
			report := w.check()
			var verdicts []string
			for _, pod := range report.Pods {
				verdicts = append(verdicts, string(pod.Verdict))
			}
			text := fmt.Sprintf("%+v", report)
			worst := slices.IndexFunc(drain.Verdicts, func(v drain.Verdict) bool { return slices.Contains(verdicts, string(v)) })
			if got := strings.Join(verdicts, " "); got != c.verdicts || report.Verdict != drain.Verdicts[worst] {
				t.Errorf("got %q, want %q: %s", got, c.verdicts, text)
			}
			for _, part := range c.says {
				if part, absent := strings.CutPrefix(part, "!"); strings.Contains(text, part) == absent {
					t.Errorf("want %q (absent: %t): %s", part, absent, text)
				}
			}
			if after, _ := json.Marshal([]any{w.Cluster.Nodes, w.Pods, w.storage}); string(after) != string(before) {
				t.Error("Check changed its input")
			}
		})
	}
}
