package failover

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/ebs"
	"moorage.dev/moorage/internal/cloud/power"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/nodehealth"
)

var (
	now  = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	disk = volume.Disk{Driver: cloud.EBS, Handle: "vol-1"}

	ourTaint = corev1.Taint{
		Key: corev1.TaintNodeOutOfService, Value: volume.FailoverTaintValue, Effect: corev1.TaintEffectNoSchedule,
		TimeAdded: new(ago(5)),
	}
	operatorsTaint = corev1.Taint{
		Key: corev1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: corev1.TaintEffectNoExecute,
	}
)

func ago(seconds int) metav1.Time {
	return metav1.NewTime(now.Add(-time.Duration(seconds) * time.Second))
}

// world starts as a pod on a stopped machine, at the moment when both signals have just been checked. The pod has its
// DisruptionTarget condition already. Nil objects are left out.
type world struct {
	node       *corev1.Node
	csiNode    *storagev1.CSINode
	pod        *corev1.Pod
	claim      *corev1.PersistentVolumeClaim
	pv         *corev1.PersistentVolume
	attachment *storagev1.VolumeAttachment
	more       []cache.Object

	machine    Machine
	policy     Policy
	heartbeat  nodehealth.Heartbeat
	power      Power
	check      engine.Outcome
	lastChange time.Time
}

func newWorld() *world {
	w := &world{
		machine:   Machine{Node: "n1", Instance: "i-1"},
		policy:    Policy{Acts: true, ZonePercent: 20, Replace: true},
		heartbeat: nodehealth.Heartbeat{Last: ago(20).Time, Every: 10 * time.Second, ReadAt: now, MissedAt: ago(7).Time},
		power:     Power{Verdict: power.Verdict{State: power.Stopped}, At: now, OffSince: ago(3).Time},
		check:     engine.Outcome{Began: ago(1).Time, Ended: ago(1).Time, Count: 1},
		node:      nodeIn("n1", "a"),
	}
	w.node.Status.VolumesInUse = []corev1.UniqueVolumeName{disk.UniqueName()}
	w.node.Status.VolumesAttached = []corev1.AttachedVolume{{Name: disk.UniqueName()}}
	w.csiNode = &storagev1.CSINode{
		ObjectMeta: metav1.ObjectMeta{Name: "n1"},
		Spec:       storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: string(cloud.EBS), NodeID: "i-1"}}},
	}
	w.claim = &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: "app", Name: "data", UID: "claim"},
		Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: "pv"},
	}
	w.pv = &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv"}, Spec: corev1.PersistentVolumeSpec{
		ClaimRef: volume.ClaimRef("app", "data", "claim"),
		PersistentVolumeSource: corev1.PersistentVolumeSource{
			CSI: &corev1.CSIPersistentVolumeSource{Driver: string(disk.Driver), VolumeHandle: disk.Handle},
		},
	}}
	w.pod = podOn("n1", "db", corev1.PodRunning)
	w.pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue}}
	w.attachment = attachmentOn("n1", "i-1")
	return w
}

func nodeIn(name, zone string, taints ...corev1.Taint) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Labels: map[string]string{corev1.LabelTopologyZone: zone}, CreationTimestamp: ago(9000),
		},
		Spec: corev1.NodeSpec{Taints: taints},
		Status: corev1.NodeStatus{
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
}

func podOn(node, name string, phase corev1.PodPhase) *corev1.Pod {
	source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "app", Name: name, CreationTimestamp: ago(3600)},
		Spec:       corev1.PodSpec{NodeName: node, Volumes: []corev1.Volume{{Name: "data", VolumeSource: source}}},
		Status:     corev1.PodStatus{Phase: phase},
	}
}

func attachmentOn(node, instance string) *storagev1.VolumeAttachment {
	return &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{
			Name: disk.AttachmentName(node), Annotations: map[string]string{volume.AnnInstance: instance},
			CreationTimestamp: ago(3600),
		},
		Spec: storagev1.VolumeAttachmentSpec{
			Attacher: string(cloud.EBS), NodeName: node,
			Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new("pv")},
		},
	}
}

func (w *world) gatherer() *Gatherer {
	objects := append(slices.Clone(w.more), w.claim, w.pv)
	for obj, present := range map[cache.Object]bool{
		w.node: w.node != nil, w.csiNode: w.csiNode != nil, w.pod: w.pod != nil, w.attachment: w.attachment != nil,
	} {
		if present {
			objects = append(objects, obj)
		}
	}
	return &Gatherer{Cluster: cache.New(objects...), Traits: ebs.Traits, Policy: w.policy}
}

func (w *world) snapshot() Snapshot {
	g := w.gatherer()
	s := g.Machine(w.machine)
	s.readLease = nodehealth.NewHeartbeats(nil).Check(s.Machine.Node)
	s.Heartbeat, s.Power, s.LastCheck, s.LastChange = w.heartbeat, w.power, w.check, w.lastChange
	if s.Node != nil {
		s.Zone = g.ZoneOf(s.Node, nil)
	}
	return s
}

type change func(*world)

func changed(changes ...change) *world {
	w := newWorld()
	for _, c := range changes {
		c(w)
	}
	return w
}

func tainted(w *world)    { w.node.Spec.Taints = append(w.node.Spec.Taints, ourTaint) }
func byOperator(w *world) { w.node.Spec.Taints = append(w.node.Spec.Taints, operatorsTaint) }
func noPod(w *world)      { w.pod = nil }
func cleared(w *world)    { w.node.Status.VolumesInUse = nil }
func detached(w *world)   { w.attachment, w.node.Status.VolumesAttached = nil, nil }
func noNode(w *world)     { w.node, w.csiNode, w.heartbeat = nil, nil, nodehealth.Heartbeat{} }
func namePassed(w *world) { w.csiNode.Spec.Drivers[0].NodeID = "i-2" }
func notReady(w *world)   { w.node.Status.Conditions[0].Status = corev1.ConditionUnknown }
func reportOnly(w *world) { w.policy.Acts = false }
func beating(w *world)    { w.heartbeat.Last = ago(2).Time }
func lasting(w *world)    { w.heartbeat.MissedAt = ago(14).Time }

func undisrupted(w *world) { w.pod.Status.Conditions = nil }

// diskless makes the pod the last thing that is left on a node whose disks have moved.
func diskless(w *world) {
	w.pod.Spec.Volumes = nil
	for _, c := range []change{tainted, cleared, detached, notReady} {
		c(w)
	}
}

func tolerating(seconds *int64) change {
	return func(w *world) {
		w.pod.Spec.Tolerations = []corev1.Toleration{
			{Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: seconds},
		}
	}
}

func powerIs(state power.State) change {
	return func(w *world) { w.power.State = state }
}

func labelled(value string) change {
	return func(w *world) { w.node.Labels[LabelFailover] = value }
}

// zone gives the node's zone this many nodes in all, of which some others are being failed over.
func zone(size, failing int) change {
	return func(w *world) {
		w.more = append(w.more, nodeIn("elsewhere", "b", ourTaint))
		for i := 1; i < size; i++ {
			node := nodeIn("peer"+string(rune('a'+i)), "a", operatorsTaint)
			if i <= failing {
				node.Spec.Taints = []corev1.Taint{ourTaint}
			}
			w.more = append(w.more, node)
		}
	}
}

// arrived makes the pod one that was sent to the node that many seconds ago.
func arrived(seconds int) change {
	return func(w *world) { w.pod.CreationTimestamp, w.pod.Status.Phase = ago(seconds), corev1.PodPending }
}
