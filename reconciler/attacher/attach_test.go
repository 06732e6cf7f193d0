package attacher

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/poll"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/volume"
)

func asItIs(*storagev1.VolumeAttachment) {}

func older(va *storagev1.VolumeAttachment) {
	va.CreationTimestamp = metav1.NewTime(epoch.Add(-time.Hour))
}

func (w *world) noted(calls string) {
	w.pv.Annotations = map[string]string{volume.AnnCallsInDoubt: calls}
}

func (w *world) shared() {
	w.pv.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
	w.pv.Spec.VolumeMode = new(corev1.PersistentVolumeBlock)
}

func TestClaim(t *testing.T) {
	check(t, []decision{
		{"the PV comes first", func(w *world) { w.notStarted(); w.pv.Finalizers = nil }, "pv finalizers=" + finalizer, ""},
		{"the machine is stored before any call", func(w *world) { w.notStarted(); w.reads(1) }, "store i-1 vol-0a", ""},
		{"a PV being deleted takes no finalizer", func(w *world) {
			w.notStarted()
			w.pv.Finalizers, w.pv.DeletionTimestamp = nil, new(metav1.NewTime(epoch))
		}, "store i-1", ""},
		{"P2 the disk is about to be deleted", func(w *world) {
			w.notStarted()
			w.pv.Status.Phase = corev1.VolumeReleased
			w.pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
		}, "wait", "is released"},
		{"no Node", func(w *world) { w.notStarted(); w.node = nil }, "error", "does not exist"},
		{"a plugin may be starting", func(w *world) { w.notStarted(); w.csiNode.Spec.Drivers = nil }, "wait",
			"not registered"},
		{"a plugin that never starts", func(w *world) { w.notStarted(); w.csiNode.Spec.Drivers = nil; w.tick(time.Minute) },
			"error", "not registered"},
		{"made for an earlier Node", func(w *world) {
			w.notStarted()
			w.va.Annotations[volume.AnnNodeUID] = "earlier"
		}, "wait", ""},
		{"P4 possibly attached elsewhere", func(w *world) { w.notStarted(); w.conflicting(asItIs) }, "error",
			"one node at a time"},
		{"P4 still detaching elsewhere", func(w *world) {
			w.notStarted()
			w.conflicting(func(va *storagev1.VolumeAttachment) { va.DeletionTimestamp = new(metav1.NewTime(epoch)) })
		}, "wait", "still being detached"},
		{"P4 through another PV and spelling", func(w *world) {
			w.notStarted()
			w.shared()
			twin := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "twin"}}
			twin.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: string(cloud.EBS), VolumeHandle: "aws://us-east-1a/vol-0a"}
			w.more = append(w.more, twin)
			w.conflicting(func(va *storagev1.VolumeAttachment) {
				va.Name, va.Spec.Source.PersistentVolumeName = volume.DiskOf(twin).AttachmentName("n2"), &twin.Name
			})
		}, "error", "one node at a time"},
		{"a multi-node volume", func(w *world) { w.notStarted(); w.shared(); w.conflicting(asItIs) }, "store i-1", ""},
		{"P4 one filesystem, two writers", func(w *world) {
			w.notStarted()
			w.shared()
			w.pv.Spec.VolumeMode = nil
			w.conflicting(asItIs)
		}, "error", "volumeMode Block"},
		{"P10 what stock attached is left alone", func(w *world) { w.attached() }, "done", ""},
	})
}

func TestAttach(t *testing.T) {
	attached, attaching := entry(ours, cloud.Attached), entry(ours, cloud.Attaching)
	sent := func(w *world) { w.reads(1); w.answers(opAttach, "") }
	stuck := func(w *world) { w.reads(1, attaching); w.tick(2 * time.Minute); w.reads(stableReadings, attaching) }
	stale := attached
	stale.Device = "/dev/xvdzz"
	check(t, []decision{
		{"reads first", func(*world) {}, "wait", ""},
		{"unless the disk was just seen free", func(w *world) { w.readEarlier(time.Second) }, callAttach, ""},
		{"P4 but not a disk that the cloud would share", func(w *world) {
			w.multiAttach = true
			w.readEarlier(time.Second)
		}, "wait", ""},
		{"nor one that was seen long ago", func(w *world) { w.readEarlier(time.Minute) }, "wait", ""},
		{"a free disk", func(w *world) { w.reads(1) }, callAttach, ""},
		{"a disk that may be too new to list", func(w *world) { w.reading(poll.Reading[cloud.Disk]{}, 1) }, callAttach, ""},
		{"finished", func(w *world) { sent(w); w.reads(1, attached) }, "attached /dev/xvdaa", ""},
		{"unfinished", func(w *world) { sent(w); w.reads(stableReadings, attaching) }, "wait", ""},
		{"P6 a ghost before the call", func(w *world) { w.reads(stableReadings, attached) }, callAttach, ""},
		{"P6 a ghost on another device", func(w *world) { sent(w); w.reads(1, stale) }, "wait", ""},
		{"P6 a ghost on the same device", func(w *world) {
			earlier := attached
			earlier.Since = epoch.Add(-time.Minute)
			sent(w)
			w.reads(1, earlier)
		}, "wait", ""},
		{"P10 stock's attach is adopted", func(w *world) { w.answers(opAttach, cloud.InUse); w.reads(stableReadings, stale) },
			"attached /dev/xvdzz", ""},
		{"but not while reads disagree", func(w *world) {
			w.answers(opAttach, cloud.InUse)
			w.reads(stableReadings)
			w.reads(stableReadings-1, stale)
		}, "wait", ""},
		{"a read from before the call", func(w *world) { sent(w); w.reads(1) }, "wait", ""},
		{"a silent failure is tried again", func(w *world) { sent(w); w.reads(stableReadings) }, callAttach, ""},
		{"and reported once proven", func(w *world) { sent(w); w.answers(opAttach, "") }, "error", "dropped it"},
		{"a lost reply is read back", func(w *world) {
			w.answers(opAttach, cloud.Unclear)
			w.reads(2, attaching)
		}, "wait", ""},
		{"a detach is seen through", func(w *world) { w.reads(stableReadings, entry(ours, cloud.Detaching)) }, "wait",
			"earlier detach"},
		{"stuck", stuck, "note [detach vol-0a i-1]", ""},
		{"stuck, and the next leader would know", func(w *world) { stuck(w); w.noted("detach vol-0a i-1") }, callDetach,
			"cancels the attach"},
		{"stuck where it cannot be called off", func(w *world) {
			stuck(w)
			w.traits = new(*w.traits)
			w.traits.CanCancelAttach = false
		}, "error", "stuck in status"},
		{"stuck only by the cloud's clock", func(w *world) {
			behind := attaching
			behind.Since = epoch.Add(-2 * time.Minute)
			sent(w)
			w.reads(3*stableReadings, behind)
		}, "wait", ""},
		{"stuck on one reading", func(w *world) { w.tick(2 * time.Minute); w.reads(1, attaching) }, "error",
			"still attaching"},
		{"the last holder may be a stale read", func(w *world) { w.reads(1, entry(theirs, cloud.Attached)) }, "wait", ""},
		{"an outside machine", func(w *world) { w.reads(stableReadings, entry(theirs, cloud.Attached)) }, "error",
			"never detaches"},
		{"P4 though the cloud would share it", func(w *world) {
			w.multiAttach = true
			w.reads(1, entry(theirs, cloud.Attached))
		}, "wait", ""},
		{"shared by both", func(w *world) { w.multiAttach = true; w.shared(); w.reads(1, entry(theirs, cloud.Attached)) },
			callAttach, ""},
		{"P4 the older of stock's two goes first", func(w *world) { w.conflicting(older); w.reads(1) }, "error",
			"one node at a time"},
		{"unless the cloud chose the younger", func(w *world) {
			w.conflicting(older)
			w.answers(opAttach, cloud.InUse)
			w.reads(stableReadings, attached)
		}, "attached", ""},
		{"throttled", func(w *world) { w.reads(1); w.answers(opAttach, cloud.Throttled) }, "wait", "rate limit"},
		{"throttled needs no new read", func(w *world) {
			w.reads(1)
			w.answers(opAttach, cloud.Throttled)
			w.tick(time.Second)
		}, callAttach, ""},
		{"one 5xx is not reported", func(w *world) { w.answers(opAttach, cloud.Unclear) }, "wait", ""},
		{"denied", func(w *world) { w.answers(opAttach, cloud.Denied) }, "error", "request req-7"},
		{"unreadable for long", func(w *world) {
			w.tick(time.Minute)
			w.reading(poll.Reading[cloud.Disk]{Err: &cloud.Error{Kind: cloud.Denied}}, 1)
		}, "error", "cannot be read"},
	})
}

func TestFullMachineIsReportedOnceAndBackedOff(t *testing.T) {
	w := newWorld()
	w.answers(opAttach, cloud.InstanceFull)
	s, _ := w.snapshot()
	w.va = decide(s, w.now).New.(*storagev1.VolumeAttachment)
	if !volume.RefusedAsFull(w.va) || *w.va.Status.AttachError.ErrorCode != volume.CodeNodeFull {
		t.Fatalf("the status is %+v", w.va.Status)
	}
	w.reads(1)
	s, _ = w.snapshot()
	step := decide(s, w.now)
	if step.Verb != engine.VerbWait || len(step.Awaits) != 1 || !step.Awaits[0].After.After(w.now) {
		t.Errorf("got %s for %+v, want a wait for a later reading", step, step.Awaits)
	}
}

func TestNodeNamePassesOn(t *testing.T) {
	replaced := func(w *world) {
		w.attached()
		w.csiNode.Spec.Drivers[0].NodeID, w.settings.Mode = string(theirs), config.Beside
	}
	corrected := func(w *world) { replaced(w); w.va.Status.Attached = false; w.tick(engine.LandsWithin) }
	check(t, []decision{
		{"replace mode decides that", func(w *world) { replaced(w); w.settings.Mode = config.Replace }, "wait",
			"now belongs"},
		{"a new ID alone corrects nothing", replaced, "wait", "has not listed"},
		{"the record is corrected", func(w *world) {
			replaced(w)
			w.SetInstance(theirs, poll.Reading[cloud.Instance]{At: w.now, Found: true})
		}, "unattached", ""},
		{"P5 the old machine runs", func(w *world) { corrected(w); w.power(cloud.Running) }, "store i-1", "is gone"},
		{"the old machine is off", func(w *world) { corrected(w); w.power(cloud.Off) }, callDetach, ""},
		{"P6 a write of the status may still land", func(w *world) {
			corrected(w)
			w.newTerm()
			w.va.CreationTimestamp = metav1.NewTime(w.now)
			w.record.Inherit(engine.Write{Target: cache.RefOf(w.va), Version: w.va.ResourceVersion})
			w.power(cloud.Off)
		}, "wait", "now belongs"},
		{"P6 so may the last leader's", func(w *world) { corrected(w); w.newTerm(); w.power(cloud.Off) }, "wait",
			"now belongs"},
		{"the old machine has let go", func(w *world) { corrected(w); w.reads(stableReadings) }, "store i-2", ""},
	})
}

func TestVerify(t *testing.T) {
	suspect := func(w *world) { w.attached(); w.suspect = true }
	moved := entry(ours, cloud.Attached)
	moved.Device = "/dev/sdf"
	check(t, []decision{
		{"a false alarm", func(w *world) { suspect(w); w.reads(1, entry(ours, cloud.Attached)) }, "done", "stays"},
		{"one reading is no proof", func(w *world) { suspect(w); w.reads(1) }, "wait", ""},
		{"detached", func(w *world) { suspect(w); w.reads(stableReadings) }, "unattached", "outside Kubernetes"},
		{"back on another device", func(w *world) { suspect(w); w.reads(stableReadings, moved) }, "attached /dev/sdf", ""},
		{"not listed at all", func(w *world) { suspect(w); w.reading(poll.Reading[cloud.Disk]{}, stableReadings) },
			"done", "stays"},
	})
}

func TestAnAttachmentThatStockHasForgottenIsDeleted(t *testing.T) {
	corrected := func(w *world) { w.attached(); w.va.Status.Attached, w.settings.Mode = false, config.Beside }
	wantedElsewhere := func(w *world) {
		corrected(w)
		w.conflicting(func(va *storagev1.VolumeAttachment) { va.Finalizers = nil })
	}
	check(t, []decision{
		{"its Node is gone", func(w *world) { corrected(w); w.node = nil }, "delete", "lost track"},
		{"another node waits for the disk", wantedElsewhere, "delete", "lost track"},
		{"it is in nobody's way", corrected, "wait", ""},
		{"a pod needs it", func(w *world) { wantedElsewhere(w); w.pod(corev1.PodRunning) }, "wait", ""},
		{"P6 stock still reports it", func(w *world) { wantedElsewhere(w); w.mounted() }, "wait", ""},
		{"replace mode decides that", func(w *world) { wantedElsewhere(w); w.settings.Mode = config.Replace }, "wait", ""},
	})
}
