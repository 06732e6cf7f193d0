package attachdetach

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/poll"
	"moorage.dev/moorage/internal/cloud/poll/polltest"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/volume"
)

var (
	now  = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	disk = volume.Disk{Driver: cloud.EBS, Handle: "vol-1"}
)

// world starts as a pod that runs on node "a", with its disk attached, reported and mounted.
type world struct {
	a, b    *corev1.Node
	pv      *corev1.PersistentVolume
	claim   *corev1.PersistentVolumeClaim
	pod     *corev1.Pod
	va      *storagev1.VolumeAttachment
	more    []cache.Object
	power   cloud.Power
	noReply bool
	// noCloud makes the disk one of a driver whose machines Moorage cannot ask about.
	noCloud, neverForce bool
}

func newWorld() *world {
	node := func(name string) *corev1.Node {
		return &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{
				Name: name, UID: types.UID(name), Annotations: map[string]string{volume.AnnManagedAttach: "true"},
			},
			Status: corev1.NodeStatus{
				Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
			},
		}
	}
	w := &world{a: node("a"), b: node("b"), pod: podOn("a", "first")}
	w.a.Status.VolumesInUse = []corev1.UniqueVolumeName{disk.UniqueName()}
	w.a.Status.VolumesAttached = []corev1.AttachedVolume{{Name: disk.UniqueName()}}
	w.claim = &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "data", UID: "claim"}}
	w.claim.Spec.VolumeName, w.claim.Status.Phase = "pv", corev1.ClaimBound
	w.pv = &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv"}}
	w.pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "ns", Name: "data", UID: "claim"}
	w.pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: string(disk.Driver), VolumeHandle: disk.Handle}
	w.va = newAttachment(PodRequest{Use: cache.Use{ClaimName: "data", Volume: w.pv, Disk: disk}, Node: w.a})
	w.va.Annotations[volume.AnnInstance], w.va.Status.Attached, w.va.CreationTimestamp = "i-a", true, metav1.NewTime(now)
	return w
}

func podOn(node, name string) *corev1.Pod {
	source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, CreationTimestamp: metav1.NewTime(now)},
		Spec:       corev1.PodSpec{NodeName: node, Volumes: []corev1.Volume{{Name: "data", VolumeSource: source}}},
	}
}

func (w *world) gatherer() *Gatherer {
	c := cache.New(append(w.more, w.b, w.pv, w.claim)...)
	if w.a != nil {
		c.Put(w.a)
	}
	if w.pod != nil {
		c.Put(w.pod)
	}
	if w.va != nil {
		c.Put(w.va)
	}
	g := &Gatherer{Cluster: c, ForceAfter: 6 * time.Minute, CloudDriver: cloud.EBS}
	if w.noCloud {
		g.CloudDriver = ""
	}
	if w.neverForce {
		g.ForceAfter = volume.Never
	}
	return g
}

func (w *world) pass() engine.Pass {
	readings := &polltest.Readings{}
	if !w.noReply {
		readings.SetInstance("i-a",
			poll.Reading[cloud.Instance]{At: now, Found: w.power != "", Value: cloud.Instance{Power: w.power}})
	}
	return engine.Pass{Readings: readings, Record: engine.NewRecord(func() time.Time { return now }, now)}
}

type change func(*world)

func noPod(w *world)        { w.pod = nil }
func noNode(w *world)       { w.a = nil }
func noAttachment(w *world) { w.va = nil }
func unmounted(w *world)    { w.a.Status.VolumesInUse = nil }
func withdrawn(w *world)    { w.a.Status.VolumesAttached = nil }
func notReady(w *world)     { w.a.Status.Conditions = nil }
func notAttached(w *world)  { w.va.Status.Attached = false }
func rival(w *world)        { w.more = append(w.more, podOn("b", "second")) }
func deleting(w *world)     { w.va.DeletionTimestamp = new(metav1.NewTime(now)) }
func outOfService(w *world) { w.a.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService}} }
func replaced(w *world)     { w.a.UID = "another" }

func renamed(w *world) { w.va.Spec.Source.PersistentVolumeName = new("earlier") }
func noCloud(w *world) { w.noCloud = true }

func attachless(w *world) {
	w.more = append(w.more, &storagev1.CSIDriver{
		ObjectMeta: metav1.ObjectMeta{Name: string(disk.Driver)}, Spec: storagev1.CSIDriverSpec{AttachRequired: new(false)},
	})
}

func started(w *world) {
	w.pod.Status.ContainerStatuses = []corev1.ContainerStatus{
		{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}},
	}
}

func modes(mode corev1.PersistentVolumeMode, access ...corev1.PersistentVolumeAccessMode) change {
	return func(w *world) { w.pv.Spec.VolumeMode, w.pv.Spec.AccessModes = &mode, access }
}

func marked(mark volume.DetachMark) change {
	return func(w *world) { w.va.Annotations[volume.AnnDetaching] = string(mark) }
}

func goneFor(d time.Duration) change {
	return func(w *world) { w.va.Annotations[volume.AnnNodeGoneSince] = now.Add(-d).Format(time.RFC3339) }
}

// unconfirmed deletes the machine without its host's word, and has an operator vouch for some machine.
func unconfirmed(vouchedOff string) change {
	return func(w *world) { w.power, w.va.Annotations[volume.AnnMachineOff] = cloud.Unconfirmed, vouchedOff }
}

func inline(id string) change {
	return func(w *world) {
		pod := podOn("b", "inline")
		pod.Spec.Volumes[0].VolumeSource = corev1.VolumeSource{
			AWSElasticBlockStore: &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: id},
		}
		w.more = append(w.more, pod)
	}
}

func registered(instance string) change {
	return func(w *world) {
		drivers := []storagev1.CSINodeDriver{{Name: string(disk.Driver), NodeID: instance}}
		w.more = append(w.more,
			&storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Spec: storagev1.CSINodeSpec{Drivers: drivers}})
	}
}

// outcome is the verb, the reason, any mark that is set, and all that is said.
func outcome(step engine.Step) string {
	parts := []string{string(step.Verb), step.Why.Name}
	if va, isAttachment := step.New.(*storagev1.VolumeAttachment); isAttachment {
		parts = append(parts, "on="+va.Spec.NodeName, "mark="+string(volume.MarkOf(va))+";")
	}
	for _, note := range step.Events {
		parts = append(parts, note.On.GetName()+":"+note.Why.Name, note.Why.Message)
	}
	return strings.Join(parts, " ")
}

func TestDecideDisk(t *testing.T) {
	for name, c := range map[string]struct {
		changes []change
		want    string
	}{
		"all is well":          {nil, "done Settled"},
		"a pod needs the disk": {[]change{noAttachment}, "create AttachingVolume on=a"},
		"a legacy inline ID": {[]change{noAttachment, noPod, inline("aws://us-east-1d/vol-1")},
			"create AttachingVolume on=b"},
		"an unbound claim": {[]change{
			noAttachment, func(w *world) { w.claim.Status.Phase = corev1.ClaimPending },
		}, "done"},
		"a kubelet that attaches": {[]change{noAttachment, func(w *world) { w.a.Annotations = nil }},
			"done"},
		"a finished pod": {[]change{
			unmounted, func(w *world) { w.pod.Status.Phase = corev1.PodFailed },
		}, "patch DetachingVolume on=a mark=unused;"},
		"P4 a second node": {[]change{rival},
			`second:FailedAttachVolume claim "data" (disk vol-1) cannot be attached to node "b" yet: pod "first" uses it`},
		"P4 inline, in another form": {[]change{inline("aws:///vol-1")}, "inline:FailedAttachVolume"},
		"P4 an uncertain attachment": {[]change{noPod, rival, notAttached, deleting}, "second:WaitForDetach"},
		"P4 made by hand": {[]change{noPod, unmounted, rival, func(w *world) { w.va.Name = "mine" }},
			"which Moorage did not create"},
		"several nodes are allowed": {[]change{
			rival, modes(corev1.PersistentVolumeBlock, corev1.ReadWriteMany),
		}, "create AttachingVolume on=b"},
		"P4 one filesystem, two writers": {[]change{
			rival, modes(corev1.PersistentVolumeFilesystem, corev1.ReadWriteOnce, corev1.ReadWriteMany),
		}, "requires ReadWriteMany with volumeMode Block"},
		"P5 another driver's plugin has a new ID": {[]change{noCloud, registered("new"), goneFor(time.Hour)},
			"patch NodeBack"},
		"P5 and its Node is new, but runs the pod": {[]change{
			noCloud, registered("new"), replaced, started, goneFor(time.Hour),
		}, "Delete the pod that uses the disk"},
		"a new Node that does not run it": {[]change{noCloud, registered("new"), replaced, goneFor(time.Hour)},
			"patch ForcedDetach"},
		"P5 a new ID, and the old machine runs": {[]change{
			registered("new"), goneFor(time.Hour), func(w *world) { w.power = cloud.Running },
		}, "correct the ID that its plugin reports"},
		"P5 never forced": {[]change{
			noNode, noPod, rival, goneFor(time.Hour), func(w *world) { w.neverForce = true },
		}, "kubectl delete volumeattachment"},
		"it names a volume that is gone": {[]change{renamed, notAttached, withdrawn},
			"patch DetachingVolume on=a mark=unused;"},
		"its driver turns out to need none": {[]change{attachless, notAttached, withdrawn},
			"patch DetachingVolume on=a mark=unused;"},
		"P5 but the disk is attached, and a pod needs it": {[]change{attachless, unmounted}, "done Settled"},
		"P5 but it works": {[]change{renamed}, "done Settled"},
		"wanted again":    {[]change{marked(volume.Unused)}, "patch DetachCalledOff on=a mark=;"},
		"mounted again": {[]change{noPod, marked(volume.Unused)},
			"patch DetachCalledOff on=a mark=;"},
		"P5 mounted": {[]change{noPod}, "wait StillMounted"},
		"P5 mounted and not Ready": {[]change{noPod, notReady, rival},
			"kubectl taint node a node.kubernetes.io/out-of-service"},
		"out of service":             {[]change{noPod, outOfService}, "patch ForcedDetach on=a mark=forced;"},
		"out of service, with a pod": {[]change{outOfService}, "done"},
		"the Node goes":              {[]change{noNode, marked(volume.Unused)}, "patch NodeGone on=a mark=;"},
		"P5 not gone for long":       {[]change{noNode, goneFor(5 * time.Minute)}, "wait NodeGone"},
		"gone for long": {[]change{noNode, goneFor(6 * time.Minute)},
			"patch ForcedDetach on=a mark=forced;"},
		"P5 the cloud says it runs": {[]change{
			noNode, goneFor(time.Hour), func(w *world) { w.power = cloud.Running },
		}, "wait NodeGone"},
		"P5 it is deleted, and may still run": {[]change{noNode, noPod, rival, goneFor(time.Hour), unconfirmed("")},
			"moorage.dev/machine-off=i-a"},
		"P5 another machine is vouched for": {[]change{noNode, goneFor(time.Hour), unconfirmed("i-b")},
			"wait NodeGone"},
		"an operator vouches that it is off": {[]change{noNode, goneFor(time.Minute), unconfirmed("i-a")},
			"patch ForcedDetach on=a mark=forced;"},
		"P5 the cloud does not answer": {[]change{
			noNode, goneFor(time.Hour), func(w *world) { w.noReply = true },
		}, "wait NodeGone"},
		"off is the failover duty's": {[]change{
			noNode, goneFor(time.Minute), func(w *world) { w.power = cloud.Off },
		}, "wait NodeGone"},
		"never sent": {[]change{noNode, notAttached, func(w *world) { delete(w.va.Annotations, volume.AnnInstance) }},
			"patch DetachingVolume on=a mark=unused;"},
		"the name passes on":       {[]change{replaced, registered("i-new")}, "patch NodeGone"},
		"the same machine is back": {[]change{replaced, registered("i-a"), goneFor(time.Hour)}, "patch NodeBack"},
		"P5 back, and yet to report": {[]change{noPod, unmounted, func(w *world) {
			w.a.CreationTimestamp, w.va.CreationTimestamp = metav1.NewTime(now), metav1.NewTime(now.Add(-time.Hour))
		}}, "wait StillMounted"},
		"P5 back, by a clock that is behind": {[]change{noPod, unmounted, func(w *world) {
			w.a.CreationTimestamp = metav1.NewTime(now.Add(-5 * time.Minute))
			w.va.CreationTimestamp = metav1.NewTime(now.Add(-time.Hour))
		}}, "wait StillMounted"},
		"an attach is slow": {[]change{notAttached}, "first:AttachingVolume"},
		"an attach is stuck": {[]change{
			notAttached, registered("i-a"), func(w *world) { w.va.CreationTimestamp.Time = now.Add(-time.Hour) },
		}, "no attacher has started"},
		"the driver is not there": {[]change{
			notAttached, func(w *world) { w.va.CreationTimestamp.Time = now.Add(-time.Hour) },
		}, "has not registered on that node"},
		"another namespace is unnamed": {[]change{inline("vol-1"), func(w *world) { w.more[0].SetNamespace("other") }},
			"a pod of another namespace uses it"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			for _, change := range c.changes {
				change(w)
			}
			step := DecideDisk(w.gatherer().Disk(disk, w.pass()), now)
			if got := outcome(step); !strings.Contains(got, c.want) {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
			for _, event := range step.Events {
				quotesError := strings.Contains(event.Why.Message, "cannot be detached") ||
					strings.Contains(event.Why.Message, "cannot be attached") && !strings.Contains(event.Why.Message, " yet: ")
				if event.Why.Trouble && event.Why.Fix == "" && !quotesError {
					t.Errorf("this warning has no fix: %s", event.Why.Message)
				}
			}
		})
	}
}

func TestDecideNode(t *testing.T) {
	const lun = "kubernetes.io/iscsi/lun"
	withLUN := func(w *world) {
		w.a.Status.VolumesAttached = append(w.a.Status.VolumesAttached, corev1.AttachedVolume{Name: lun})
	}
	for name, c := range map[string]struct {
		changes []change
		stale   bool
		mayLand time.Time
		want    engine.Verb
		// listed is whether a patch has the disk.
		listed bool
	}{
		"all is well":          {want: engine.VerbDone},
		"a lost entry":         {changes: []change{withdrawn}, want: engine.VerbPatchStatus, listed: true},
		"P6 not attached yet":  {changes: []change{withdrawn, notAttached}, want: engine.VerbDone},
		"P6 no attachment":     {changes: []change{noAttachment}, want: engine.VerbPatchStatus},
		"P6 another machine's": {changes: []change{withdrawn, replaced}, want: engine.VerbDone},
		"P6 never listed on its way out": {
			changes: []change{withdrawn, deleting, marked(volume.Withdrawn)}, want: engine.VerbDone,
		},
		"P6 deleted by hand":             {changes: []change{withdrawn, deleting}, want: engine.VerbPatch},
		"P6 deleted by hand, and listed": {changes: []change{deleting}, want: engine.VerbDone},
		"P6 deleted by hand, mid-patch": {
			changes: []change{withdrawn, deleting}, mayLand: now.Add(time.Second), want: engine.VerbWait,
		},
		"P6 withdrawn first": {
			changes: []change{unmounted, marked(volume.Unused)}, want: engine.VerbPatchStatus,
		},
		"P5 marked, yet mounted":          {changes: []change{marked(volume.Unused)}, want: engine.VerbDone},
		"P5 withdrawn, and then declared": {changes: []change{withdrawn, marked(volume.Unused)}, want: engine.VerbDone},
		"P5 the cache is no proof": {
			changes: []change{withdrawn, unmounted, marked(volume.Unused)}, stale: true, want: engine.VerbRead,
		},
		"P6 a patch may yet list it": {
			changes: []change{withdrawn, unmounted, marked(volume.Unused)}, mayLand: now.Add(time.Second), want: engine.VerbWait,
		},
		"withdrawn and unused": {
			changes: []change{withdrawn, unmounted, marked(volume.Unused)}, want: engine.VerbDelete,
		},
		"forced": {
			changes: []change{withdrawn, outOfService, marked(volume.Forced)}, want: engine.VerbDelete,
		},
		"P5 the taint has been taken off":  {changes: []change{marked(volume.Forced)}, want: engine.VerbDone},
		"P5 the Node went after the mark":  {changes: []change{noNode, marked(volume.Unused)}, want: engine.VerbDone},
		"forced off a Node that is gone":   {changes: []change{noNode, marked(volume.Forced)}, want: engine.VerbDelete},
		"stock's iSCSI entry, when unused": {changes: []change{withLUN}, want: engine.VerbPatchStatus, listed: true},
		"stock's iSCSI entry, while in use": {want: engine.VerbDone, changes: []change{withLUN, func(w *world) {
			w.a.Status.VolumesInUse = append(w.a.Status.VolumesInUse, lun)
		}}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			for _, change := range c.changes {
				change(w)
			}
			s := w.gatherer().Node("a", engine.Pass{})
			s.Confirmed, s.MayLand = !c.stale, c.mayLand
			step := DecideNode(s, now)
			node, _ := step.New.(*corev1.Node)
			if step.Verb != c.want || disk.ReportedOn(node) != c.listed {
				t.Errorf("got %s, to %v", step, step.New)
			}
		})
	}
}

// The name is the one that the kubelet computes, from the translated handle.
func TestInlineAttachment(t *testing.T) {
	w := newWorld()
	w.va, w.pod = nil, nil
	inline("aws://us-east-1d/vol-1")(w)
	va := DecideDisk(w.gatherer().Disk(disk, w.pass()), now).New.(*storagev1.VolumeAttachment)
	spec := va.Spec.Source.InlineVolumeSpec
	if va.Name != disk.AttachmentName("b") || spec.CSI.VolumeHandle != "vol-1" ||
		!slices.Contains(spec.AccessModes, corev1.ReadWriteOnce) {
		t.Errorf("got %v", va)
	}
}

func TestP6ANewLeaderWaitsOnlyForAPatchThatCouldListADisk(t *testing.T) {
	for listed, want := range map[bool]engine.Verb{true: engine.VerbDelete, false: engine.VerbWait} {
		w := newWorld()
		w.pod, w.a.Status.VolumesInUse, w.va.Annotations[volume.AnnDetaching] = nil, nil, string(volume.Unused)
		if !listed {
			w.a.Status.VolumesAttached = nil
		}
		record := engine.NewRecord(func() time.Time { return now }, now)
		for _, write := range w.gatherer().inheritedWrites() {
			record.Inherit(write)
		}
		w.a.Status.VolumesAttached = nil
		pass := engine.Pass{Record: record, Live: cache.Live{cache.RefOf(w.a): w.a.UID}}
		if step := DecideNode(w.gatherer().Node("a", pass), now); step.Verb != want {
			t.Errorf("with the disk listed at the start (%t) the step is %s, want %s", listed, step, want)
		}
	}
}

func TestAPodWithMoreInlineDisksThanAnyMachineTakes(t *testing.T) {
	for count, want := range map[int]engine.Verb{
		maxInlineDisks: engine.VerbCreate, maxInlineDisks + 1: engine.VerbDone,
	} {
		w := newWorld()
		w.va, w.pod.Spec.Volumes, w.pod.Status.Phase = nil, nil, corev1.PodPending
		for i := range count {
			w.pod.Spec.Volumes = append(w.pod.Spec.Volumes,
				corev1.Volume{Name: fmt.Sprint("v", i), VolumeSource: corev1.VolumeSource{
					AWSElasticBlockStore: &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: fmt.Sprint("aws://us-east-1a/vol-", i)},
				}})
		}
		g := w.gatherer()
		step, told := DecideDisk(g.Disk(disk, w.pass()), now), DecidePod(g.Pod(cache.RefOf(w.pod), w.pass()), now)
		if step.Verb != want || told.Why.Trouble != (want == engine.VerbDone) {
			t.Errorf("with %d disks the step is %s, and the pod is told: %s", count, step, told.Why.Message)
		}
	}
}
