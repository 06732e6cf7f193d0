package attacher

import (
	"strings"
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

func TestDetach(t *testing.T) {
	attached, detaching := entry(ours, cloud.Attached), entry(ours, cloud.Detaching)
	sent := func(w *world) { w.deleted(); w.answers(opDetach, "") }
	old := func(w *world) { w.attached(); w.tick(time.Hour); sent(w); w.reads(1, detaching); w.reads(1) }
	check(t, []decision{
		{"never claimed", func(w *world) { w.deleted(); w.notStarted() }, "done", ""},
		{"unused", func(w *world) { w.deleted() }, callDetach, ""},
		{"P4 only stock can tell where it is", func(w *world) {
			w.pv.Spec.CSI.VolumeHandle = "local-ebs://dev/xvdba"
			w.va.Name = volume.DiskOf(w.pv).AttachmentName("n1")
			w.deleted()
		}, "wait", "a node-local volume"},
		{"P4 or ask its machine", func(w *world) { w.va = startedOn("n1", "hyperpod-c-i-1"); w.deleted() },
			"wait", "HyperPod"},
		{"under way", func(w *world) { sent(w); w.reads(stableReadings, detaching) }, "wait", ""},
		{"busy for long", func(w *world) { sent(w); w.tick(time.Hour); w.reads(1, detaching) }, "error", "never forces"},
		{"P4 the read may be from before the attach", func(w *world) { sent(w); w.reads(1, detaching); w.reads(1) },
			callDetach, ""},
		{"P4 a crowd does not make one read proof", func(w *world) {
			w.callsQueued = true
			sent(w)
			w.reads(1, detaching)
			w.reads(1)
		}, "wait", ""},
		{"in a crowd, agreeing reads replace the second call", func(w *world) {
			w.callsQueued = true
			sent(w)
			w.reads(stableReadings)
		}, "release", ""},
		{"an old attachment needs no second call", old, "release", ""},
		{"unless its detach may revert", func(w *world) {
			old(w)
			w.traits = new(*w.traits)
			w.traits.DetachMayRevert = true
		}, callDetach, ""},
		{"agreeing reads replace a second call that P5 forbids", func(w *world) {
			w.traits = new(*w.traits)
			w.traits.DetachMayRevert = true
			w.attached()
			sent(w)
			w.mounted()
			w.reads(stableReadings)
		}, "release", ""},
		{"P4 it is old, but was attached just now", func(w *world) {
			w.tick(time.Hour)
			sent(w)
			w.reads(1, detaching)
			w.reads(1)
		}, callDetach, ""},
		{"both witnesses", func(w *world) { sent(w); w.reads(1); w.answers(opDetach, cloud.NotAttached) }, "release", ""},
		{"the refusal alone", func(w *world) { w.deleted(); w.answers(opDetach, cloud.NotAttached) }, "wait", ""},
		{"a missing disk", func(w *world) {
			w.deleted()
			w.answers(opDetach, cloud.DiskNotFound)
			w.reading(poll.Reading[cloud.Disk]{}, 1)
		}, "release", ""},
		{"a failed read is not absence", func(w *world) {
			w.deleted()
			w.answers(opDetach, cloud.NotAttached)
			w.reading(poll.Reading[cloud.Disk]{Err: &cloud.Error{Kind: cloud.Denied}}, stableReadings)
		}, "wait", ""},
		{"a missing machine is confirmed on the disk", func(w *world) {
			w.deleted()
			w.answers(opDetach, cloud.InstanceNotFound)
			w.reads(stableReadings)
		}, "release", ""},
		{"a missing machine that the disk lists", func(w *world) {
			w.deleted()
			w.answers(opDetach, cloud.InstanceNotFound)
			w.reads(stableReadings, attached)
		}, callDetach, ""},
		{"the guest did not let go", func(w *world) { sent(w); w.reads(stableReadings, attached) }, callDetach, ""},
		{"throttled", func(w *world) { w.deleted(); w.answers(opDetach, cloud.Throttled) }, "wait", ""},
		{"and tried again", func(w *world) { w.deleted(); w.answers(opDetach, cloud.Throttled); w.tick(time.Second) },
			callDetach, ""},
		{"P4 an unanswered attach may land", func(w *world) {
			w.answers(opAttach, cloud.Unclear)
			w.deleted()
			w.answers(opDetach, cloud.NotAttached)
			w.reads(1)
		}, "wait", "may yet take effect"},
		{"P4 and then the refusal is too old", func(w *world) {
			w.answers(opAttach, cloud.Unclear)
			w.deleted()
			w.answers(opDetach, cloud.NotAttached)
			w.reads(stableReadings)
			w.tick(engine.LandsWithin)
			w.reads(1)
		}, callDetach, ""},
		{"P4 though a second attach was accepted", func(w *world) {
			w.answers(opAttach, cloud.Unclear)
			w.answers(opAttach, "")
			w.deleted()
			w.answers(opDetach, cloud.NotAttached)
			w.reads(1)
		}, "wait", "may yet take effect"},
		{"another attachment has it there", func(w *world) {
			w.deleted()
			w.conflicting(func(va *storagev1.VolumeAttachment) { va.Annotations[volume.AnnInstance] = string(ours) })
		}, "release", "same machine"},
		{"no stored machine", func(w *world) { w.deleted(); clear(w.va.Annotations) }, "store i-1", ""},
		{"no machine at all", func(w *world) {
			w.deleted()
			clear(w.va.Annotations)
			w.node = nil
			w.reads(stableReadings, entry(theirs, cloud.Attached))
		}, "error", "which machine"},
		{"a PV removed by force", func(w *world) {
			w.deleted()
			w.pv = nil
			w.power(cloud.Running, "vol-0b", "vol-0a")
		}, "store i-1 vol-0a", ""},
	})
}

func TestP5(t *testing.T) {
	mounted := func(w *world) { w.deleted(); w.mounted() }
	withdrawn := func(w *world) { w.deleted(); w.inUse() }
	gone := func(w *world, since time.Duration) {
		w.deleted()
		w.node, w.va.Annotations[volume.AnnNodeGoneSince] = nil, epoch.Add(-since).Format(time.RFC3339)
	}
	mark := func(w *world, m volume.DetachMark) { w.va.Annotations[volume.AnnDetaching] = string(m) }
	awaited := func(w *world) { withdrawn(w); w.pod(corev1.PodPending); w.reads(1, entry(ours, cloud.Attached)) }
	back := func(w *world) {
		w.deleted()
		w.node.CreationTimestamp = metav1.NewTime(epoch.Add(time.Hour)) // by the API server's clock
		w.power(cloud.Running)
	}
	forceDeleted := func(w *world) {
		awaited(w)
		w.pod(corev1.PodRunning)
		w.tick(time.Hour)
		w.tick(0)
		w.more = w.more[:len(w.more)-1]
	}
	check(t, []decision{
		{"an earlier detach may yet arrive", func(w *world) { w.answers(opDetach, cloud.Unclear); w.reads(1) }, "wait",
			"may yet take effect"},
		{"but not any more", func(w *world) { w.answers(opDetach, cloud.Unclear); w.tick(engine.LandsWithin); w.reads(1) },
			callAttach, ""},
		{"the cache is no proof", func(w *world) { w.deleted(); w.cachedOnly = true }, "read", ""},
		{"mounted", func(w *world) { mounted(w); w.power(cloud.Running) }, "error", "in use"},
		{"mounted whatever the mark", func(w *world) { mounted(w); mark(w, volume.Unused); w.power(cloud.Running) },
			"error", "in use"},
		{"stopping", func(w *world) { mounted(w); w.power(cloud.Unsettled) }, "error", "in use"},
		{"off", func(w *world) { mounted(w); w.power(cloud.Off) }, callDetach, ""},
		{"was off a while ago", func(w *world) { mounted(w); w.power(cloud.Off); w.tick(time.Minute) }, "wait", "asking"},
		{"out of service", func(w *world) {
			mounted(w)
			w.node.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService}}
		}, callDetach, ""},
		{"forced, and the machine is back", func(w *world) { withdrawn(w); mark(w, volume.Forced); w.power(cloud.Running) },
			"error", "in use"},
		{"somebody else detached it", func(w *world) { mounted(w); w.reads(stableReadings) }, "release", ""},
		{"declared after the mark", func(w *world) { withdrawn(w); mark(w, volume.Unused) }, callDetach, ""},
		{"a new pod waits, beside stock", func(w *world) { w.settings.Mode = config.Beside; awaited(w) }, callDetach, ""},
		{"in replace mode an unseen pod may have come first", func(w *world) { awaited(w); w.power(cloud.Running) },
			"error", "in use"},
		{"the old pod was just deleted by force", func(w *world) { forceDeleted(w); w.power(cloud.Running) },
			"error", "in use"},
		{"and the kubelet has had time to unmount", func(w *world) { forceDeleted(w); w.tick(unmountsWithin) },
			callDetach, ""},
		{"but an old one runs", func(w *world) {
			w.settings.Mode = config.Beside
			awaited(w)
			w.pod(corev1.PodRunning)
			w.power(cloud.Running)
		}, "error", "in use"},
		{"stock's timer on a silent node", func(w *world) {
			w.settings.Mode = config.Beside
			awaited(w)
			w.node.Status.Conditions = nil
			w.power(cloud.Running)
		}, "error", "in use"},
		{"in use under another spelling", func(w *world) {
			w.deleted()
			mark(w, volume.Unused)
			w.node.Status.VolumesInUse = []corev1.UniqueVolumeName{
				volume.Disk{Driver: cloud.EBS, Handle: "aws:///vol-0a"}.UniqueName(),
			}
			w.power(cloud.Running)
		}, "error", "in use"},
		{"never attached", func(w *world) { withdrawn(w); w.va.Status = storagev1.VolumeAttachmentStatus{} }, callDetach, ""},
		{"the Node left it unused", func(w *world) { gone(w, 0); w.leftUnused = true }, callDetach, ""},
		{"Node gone, machine runs", func(w *world) { gone(w, time.Hour); w.power(cloud.Running) }, "error", "Node is gone"},
		{"Node gone briefly", func(w *world) { gone(w, time.Minute); w.power(cloud.Unsettled) }, "error", "Node is gone"},
		{"Node gone for long", func(w *world) { gone(w, time.Hour); w.power(cloud.Unsettled) }, callDetach, ""},
		{"Node gone, and never forced", func(w *world) {
			w.settings.ForceDetachAfter = volume.Never
			gone(w, time.Hour)
			w.power(cloud.Unsettled)
		}, "error", "Node is gone"},
		{"unless the machine is off", func(w *world) {
			w.settings.ForceDetachAfter = volume.Never
			gone(w, 0)
			w.power(cloud.Off)
		}, callDetach, ""},
		{"back, and yet to report", back, "wait", "just come back"},
		{"back for a minute", func(w *world) { back(w); w.tick(volume.FirstReport) }, callDetach, ""},
		{"Node gone, cloud silent", func(w *world) {
			gone(w, time.Hour)
			w.SetInstance(ours, poll.Reading[cloud.Instance]{
				At: w.tick(time.Millisecond), Err: &cloud.Error{Kind: cloud.Unclear},
			})
		}, "wait", "cannot read whether the machine is off"},
	})
}

func TestP5OnlyALiveKubeletHasALastWord(t *testing.T) {
	node := newWorld().node
	if !leftUnused(testDisk, node) {
		t.Error("a Ready node's word does not count")
	}
	node.Status.Conditions[0].Status = corev1.ConditionUnknown
	if leftUnused(testDisk, node) {
		t.Error("a silent node's last status counts")
	}
}

func TestP6(t *testing.T) {
	byHand := func(w *world) { w.deleted(); w.node.Annotations = map[string]string{volume.AnnManagedAttach: "true"} }
	check(t, []decision{
		{"deleted by hand", byHand, "wait", "first taken out"},
		{"and withdrawn", func(w *world) { byHand(w); w.va.Annotations[volume.AnnDetaching] = string(volume.Withdrawn) },
			callDetach, ""},
		{"and never marked", func(w *world) { byHand(w); w.reads(1, entry(ours, cloud.Attached)); w.tick(time.Minute) },
			callDetach, ""},
		{"beside stock, which marks nothing", func(w *world) { byHand(w); w.settings.Mode = config.Beside }, callDetach, ""},
		{"in use on a machine that is off", func(w *world) { byHand(w); w.mounted(); w.power(cloud.Off) }, callDetach, ""},
	})
}

func TestVolumeFinalizerOutlastsItsAttachments(t *testing.T) {
	w := newWorld()
	w.attached()
	w.pv.DeletionTimestamp, w.pv.Finalizers = new(metav1.NewTime(epoch)), []string{"another", finalizer}
	for want, c := range map[string]*cache.Cluster{
		"done": cache.New(w.pv, w.va), "pv finalizers=another:": cache.New(w.pv),
	} {
		if got := outcome(decide(gather(c, setup{&w.settings, w.traits}, key{disk: testDisk}, engine.Pass{}, false),
			epoch)); !strings.HasPrefix(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAMachineThatIsDeletedMayStillRun(t *testing.T) {
	nova := func(w *world) { w.traits = new(*w.traits); w.traits.DeletedMayRun = true; w.deleted() }
	mounted := func(w *world) { nova(w); w.mounted() }
	goneForLong := func(w *world) {
		nova(w)
		w.node, w.va.Annotations[volume.AnnNodeGoneSince] = nil, epoch.Add(-time.Hour).Format(time.RFC3339)
	}
	freed := func(given func(*world), power cloud.Power) func(*world) {
		return func(w *world) { given(w); w.reads(stableReadings); w.power(power) }
	}
	vouched := func(id cloud.InstanceID) func(*world) {
		return func(w *world) { goneForLong(w); w.va.Annotations[volume.AnnMachineOff] = string(id) }
	}
	tainted := func(w *world) { mounted(w); w.node.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService}} }
	unread := func(reading poll.Reading[cloud.Instance]) func(*world) {
		return func(w *world) {
			goneForLong(w)
			w.reads(stableReadings)
			reading.At = w.tick(time.Millisecond)
			w.SetInstance(ours, reading)
		}
	}
	check(t, []decision{
		{"its Node has it mounted", freed(mounted, cloud.Unconfirmed), "error", "kubectl taint node n1"},
		{"its Node is gone", freed(goneForLong, cloud.Unconfirmed), "error", "moorage.dev/machine-off=i-1"},
		{"its disk is not freed yet", func(w *world) { goneForLong(w); w.power(cloud.Unconfirmed) }, "error",
			"moorage.dev/machine-off=i-1"},
		{"its record is archived", unread(poll.Reading[cloud.Instance]{}), "error", "moorage.dev/machine-off=i-1"},
		{"it cannot be read", unread(poll.Reading[cloud.Instance]{Err: &cloud.Error{Kind: cloud.Unclear}}), "wait",
			"cannot read whether the machine is off"},
		{"it was read before its disk", func(w *world) { mounted(w); w.power(cloud.Running); w.reads(stableReadings) },
			"wait", "asking the cloud"},
		{"another machine is vouched for", freed(vouched(theirs), cloud.Unconfirmed), "error", "may still be running"},
		{"it is vouched for", freed(vouched(ours), cloud.Unconfirmed), "release", ""},
		{"its Node is tainted", freed(tainted, cloud.Unconfirmed), "release", ""},
		{"its host has reported it off", freed(goneForLong, cloud.Terminated), "release", ""},
		{"somebody has really detached the disk", freed(mounted, cloud.Running), "release", ""},
		{"its kubelet had let go", freed(nova, cloud.Unconfirmed), "release", ""},
	})
}
