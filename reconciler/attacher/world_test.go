package attacher

import (
	"context"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/ebs"
	"moorage.dev/moorage/internal/cloud/poll"
	"moorage.dev/moorage/internal/cloud/poll/polltest"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

const (
	ours   cloud.InstanceID = "i-1"
	theirs cloud.InstanceID = "i-2"
)

var (
	epoch     = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	testDisk  = volume.Disk{Driver: cloud.EBS, Handle: "vol-0a"}
	finalizer = finalizerOf(cloud.EBS)
)

// world is one claimed attachment on a Ready node, and a clock. A case changes the objects first, and then tells what
// the cloud said, in order.
type world struct {
	settings config.Run
	va       *storagev1.VolumeAttachment
	pv       *corev1.PersistentVolume
	node     *corev1.Node
	csiNode  *storagev1.CSINode
	more     []cache.Object
	// cachedOnly withholds the live reads.
	cachedOnly, multiAttach bool

	suspect, leftUnused, callsQueued bool
	traits                           *cloud.Traits

	now    time.Time
	record *engine.Record
	polltest.Readings
}

func newWorld() *world {
	w := &world{now: epoch, traits: ebs.Traits}
	w.newTerm()
	w.settings = config.Run{
		Mode: config.Replace, Cloud: config.AWS, ForceDetachAfter: 6 * time.Minute,
		Attacher: config.Attacher{StuckAttachAfter: 90 * time.Second},
	}
	w.pv = &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv", Finalizers: []string{finalizer}}}
	w.pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: string(cloud.EBS), VolumeHandle: testDisk.Handle}
	w.pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "ns", Name: "data", UID: "claim"}
	w.more = append(w.more, &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "data", UID: "claim"},
		Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: "pv"},
	})
	w.node = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1", UID: "node"}}
	w.node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	w.csiNode = &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: "n1", UID: "csinode"}}
	w.csiNode.Spec.Drivers = []storagev1.CSINodeDriver{{Name: string(cloud.EBS), NodeID: string(ours)}}
	w.va = startedOn("n1", ours)
	return w
}

func (w *world) newTerm() { w.record = engine.NewRecord(func() time.Time { return w.now }, w.now) }

// newLeader begins a term with the objects as they are now.
func (w *world) newLeader() {
	_, a := w.snapshot()
	calls := a.possibleCalls()
	w.newTerm()
	if w.pv != nil {
		calls = append(calls, notedCalls(w.pv)...)
	}
	for _, call := range calls {
		w.record.Inherit(call)
	}
}

func startedOn(node string, instance cloud.InstanceID) *storagev1.VolumeAttachment {
	return &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{
			Name: testDisk.AttachmentName(node), CreationTimestamp: metav1.NewTime(epoch),
			Finalizers: []string{finalizer}, Annotations: map[string]string{volume.AnnInstance: string(instance)},
		},
		Spec: storagev1.VolumeAttachmentSpec{
			Attacher: string(cloud.EBS), NodeName: node,
			Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new("pv")},
		},
	}
}

func (w *world) notStarted() { w.va.Finalizers, w.va.Annotations = nil, map[string]string{} }

func (w *world) attached() {
	w.va.Status = storagev1.VolumeAttachmentStatus{
		Attached: true, AttachmentMetadata: map[string]string{"devicePath": "/dev/xvdaa"},
	}
}

func (w *world) deleted() {
	w.attached()
	w.va.DeletionTimestamp = new(metav1.NewTime(epoch))
}

func (w *world) inUse() {
	w.node.Status.VolumesInUse = []corev1.UniqueVolumeName{testDisk.UniqueName()}
}

func (w *world) mounted() {
	w.inUse()
	w.node.Status.VolumesAttached = []corev1.AttachedVolume{{Name: testDisk.UniqueName()}}
}

func (w *world) conflicting(change func(*storagev1.VolumeAttachment)) {
	va := startedOn("n2", theirs)
	change(va)
	w.more = append(w.more, va)
}

func (w *world) pod(phase corev1.PodPhase) {
	source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}
	w.more = append(w.more, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: strings.ToLower(string(phase))},
		Spec:       corev1.PodSpec{NodeName: "n1", Volumes: []corev1.Volume{{Name: "data", VolumeSource: source}}},
		Status:     corev1.PodStatus{Phase: phase},
	})
}

// snapshot gathers as the attacher does, and returns the attachment under test too.
func (w *world) snapshot() (snapshot, *attachment) {
	c := cache.New(w.more...)
	live := cache.Live{{Kind: cache.Node, Name: "n1"}: "", {Kind: cache.CSINode, Name: "n1"}: ""}
	if w.node != nil {
		c.Put(w.node)
		c.Put(w.csiNode)
		live[cache.RefOf(w.node)], live[cache.RefOf(w.csiNode)] = w.node.UID, w.csiNode.UID
	}
	if w.pv != nil {
		c.Put(w.pv)
	}
	if w.cachedOnly {
		live = nil
	}
	c.Put(w.va)
	s := gather(c, setup{&w.settings, w.traits}, keyOf(c, w.va),
		engine.Pass{Live: live, Record: w.record, Readings: w}, w.suspect)
	w.record.EndGather()
	for i := range s.attachments {
		if a := &s.attachments[i]; a.Name == w.va.Name {
			a.leftUnused, a.callsQueued = w.leftUnused, w.callsQueued
			return s, a
		}
	}
	panic("the attachment was not gathered")
}

func (w *world) tick(d time.Duration) time.Time {
	w.snapshot()
	w.now = w.now.Add(d)
	return w.now
}

func (w *world) reading(r poll.Reading[cloud.Disk], times int) {
	for range times {
		r.At = w.tick(300 * time.Millisecond)
		w.SetDisk(testDisk.CloudID(), r)
	}
}

func (w *world) reads(times int, entries ...cloud.Attachment) {
	w.reading(poll.Reading[cloud.Disk]{
		Found: true, Value: cloud.Disk{State: cloud.DiskReady, MultiAttach: w.multiAttach, Attachments: entries},
	}, times)
}

// readEarlier is a reading that showed the disk free before the attach became necessary.
func (w *world) readEarlier(by time.Duration) {
	w.SetDisk(testDisk.CloudID(), poll.Reading[cloud.Disk]{
		At: epoch.Add(-by), Found: true, Value: cloud.Disk{State: cloud.DiskReady, MultiAttach: w.multiAttach},
	})
}

// answers is the cloud's answer to a call. No kind accepts it.
func (w *world) answers(called operation, kind cloud.Kind) {
	var err error
	if kind != "" {
		err = &cloud.Error{Kind: kind, Op: "Op", Message: "no", RequestID: "req-7"}
	}
	w.tick(time.Millisecond)
	step := engine.Call(request{called, testDisk.CloudID(), ours}, reason.Reason{})
	_ = w.record.Send(context.Background(), engine.Clients{Cloud: answering{err: err}}, step)
}

// answering is a cloud that has one answer to all.
type answering struct {
	cloud.Provider
	err error
}

func (c answering) Attach(context.Context, cloud.DiskID, cloud.InstanceID) (cloud.Attachment, error) {
	return entry(ours, cloud.Attaching), c.err
}

func (c answering) Detach(context.Context, cloud.DiskID, cloud.InstanceID) error { return c.err }

func (w *world) power(power cloud.Power, disks ...cloud.DiskID) {
	w.SetInstance(ours, poll.Reading[cloud.Instance]{
		At: w.tick(time.Millisecond), Found: true, Value: cloud.Instance{Power: power, Disks: disks},
	})
}

func entry(instance cloud.InstanceID, state cloud.AttachmentState) cloud.Attachment {
	return cloud.Attachment{Instance: instance, State: state, Device: "/dev/xvdaa", Since: epoch}
}

// outcome puts a step in a word or two, followed by its message.
func outcome(step engine.Step) string {
	word := string(step.Verb)
	switch changed := step.New.(type) {
	case *corev1.PersistentVolume:
		word = "pv finalizers=" + strings.Join(changed.Finalizers, ",")
		if noted := changed.Annotations[volume.AnnCallsInDoubt]; noted != step.Old.GetAnnotations()[volume.AnnCallsInDoubt] {
			word = "note [" + noted + "]"
		}
	case *storagev1.VolumeAttachment:
		old := step.Old.(*storagev1.VolumeAttachment)
		switch {
		case len(changed.Finalizers) < len(old.Finalizers):
			word = "release"
		case step.Verb == engine.VerbPatch:
			word = "store " + changed.Annotations[volume.AnnInstance] + " " + changed.Annotations[volume.AnnHandle]
		case changed.Status.AttachError != nil || changed.Status.DetachError != nil:
			word = "error"
		case changed.Status.Attached:
			word = "attached " + changed.Status.AttachmentMetadata["devicePath"]
		default:
			word = "unattached"
		}
	}
	if step.Verb == engine.VerbCall {
		word = step.String()
	}
	return word + ": " + step.Why.Message
}

type decision struct {
	name  string
	given func(*world)
	// want is how the outcome starts, and says is a part of its message.
	want, says string
}

const (
	callAttach = "call attach vol-0a i-1"
	callDetach = "call detach vol-0a i-1"
)

func check(t *testing.T, decisions []decision) {
	for _, d := range decisions {
		t.Run(d.name, func(t *testing.T) {
			w := newWorld()
			d.given(w)
			_, a := w.snapshot()
			if got := outcome(a.nextStep(w.now)); !strings.HasPrefix(got, d.want) || !strings.Contains(got, d.says) {
				t.Errorf("got %q, want %q with %q", got, d.want, d.says)
			}
		})
	}
}
