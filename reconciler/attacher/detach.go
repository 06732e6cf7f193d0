package attacher

import (
	"slices"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

// detach takes a disk off the machine that it was sent to. The attachment stays until the cloud confirms that.
func (a attachment) detach(now time.Time) engine.Step {
	if a.instance() == "" {
		return a.findMachine(now)
	}
	if slices.ContainsFunc(a.others, func(other attachment) bool {
		return other.hasFinalizer() && sameInstance(other.instance(), a.instance())
	}) {
		return a.finishDetach("another VolumeAttachment has it on the same machine")
	}
	if a.detached(now) {
		if step, waits := a.waitIfFreedByDeletion(now); waits {
			return step
		}
		return a.confirmDetach(now)
	}
	if step, waits := a.detaching(now); waits {
		return step
	}
	if step, waits := a.waitIfMounted(now); waits {
		return step
	}
	// The wait has an end, since no mark comes where stock's controller has turned out to be on.
	if until := a.began.Add(engine.LandsWithin); a.awaitsStatusRemoval() && now.Before(until) {
		return engine.WaitUntil(until,
			reason.CloudDetaching.Withf("disk %s is first taken out of the status of %s", a.disk, a.where()))
	}
	if a.mayBeMounted(now) {
		return a.call(opDetach, a.underWay()).Destructive(duty.ForcesDetach, a.nodeRefs()...)
	}
	return a.call(opDetach, a.underWay())
}

// confirmDetach ends a detach that the cloud has confirmed, unless a call that is in doubt could undo it unseen.
func (a attachment) confirmDetach(now time.Time) engine.Step {
	step := a.finishDetach("the cloud confirms it")
	switch {
	case !a.view.At.After(a.attachMayLand): // P4: the disk would be on a machine that no attachment names.
		return a.waitForLateCall(opAttach, a.attachMayLand)
	case !now.Before(a.detachMayLand):
		return step
	case a.pv == nil:
		return a.waitForLateCall(opDetach, a.detachMayLand)
	default:
		return a.notingCall(opDetach, step)
	}
}

// awaitsStatusRemoval is P6: only the node's own worker knows that no patch which lists the disk is on its way. An
// entry that is in use is never withdrawn, and waitIfMounted decides on it.
func (a attachment) awaitsStatusRemoval() bool {
	return a.settings.Mode == config.Replace && a.sameMachine &&
		volume.AwaitsStatusRemoval(a.VolumeAttachment, a.disk, a.node) &&
		(!a.disk.ReportedOn(a.node) || !a.disk.InUseOn(a.node))
}

// detached reports whether the disk is proven to be off the machine (P4). One reading is no proof: it may be from
// before the attach.
func (a attachment) detached(now time.Time) bool {
	switch {
	case !a.view.clearOf(a.instance()):
		return false
	case a.refused(opDetach, cloud.NotAttached, cloud.DiskNotFound):
		return true
	case a.wasAccepted(opDetach) && !a.traits.DetachMayRevert:
		longAttached := !a.attachedSince.IsZero() && a.view.At.Sub(a.attachedSince) > consistentAfter
		return longAttached || a.view.stable()
	case a.wasAccepted(opDetach) && !a.mayBeMounted(now):
		return false // The detach may revert, so a second call must confirm it.
	default:
		// The call was refused for another cause, or P5 does not allow it.
		return a.view.stable() && !a.view.Value.InTransit
	}
}

// detaching returns the wait that follows a call, until there is ground for the next.
func (a attachment) detaching(now time.Time) (engine.Step, bool) {
	entry, listed := a.view.entry(a.instance())
	switch {
	case a.answered == opNone:
	case !a.view.known():
		return a.await(now, a.nextReading()), true
	case entry.State == cloud.Detaching && a.wasAccepted(opDetach):
		return a.reportError(now, ifOverdue, a.nextReading(),
			"the cloud is still detaching it. That cannot finish while the disk is "+
				"mounted or the machine hangs, and Moorage never forces it: unmount the disk there, or stop the machine"), true
	case listed && a.wasAccepted(opDetach) && a.accepts > 1 && a.view.stable() && a.view.At.Before(a.retryAt):
		return a.reportError(now, atOnce, a.nextReading(), "the cloud accepts the detach, yet the machine does not let go. "+
			"Unmount the disk there, or stop the machine"), true
	case !listed && a.wasAccepted(opDetach) && (a.crowded || a.view.count > 1) && !a.traits.DetachMayRevert:
		// A second call would prove it sooner, but take the turn of another disk's first. Reads are shared by all, and
		// a disk that has begun with them keeps to them.
		return a.await(now, a.nextReading()), true
	case !a.view.stable() && a.throttled == nil &&
		(listed && a.wasAccepted(opDetach) || a.refusal != nil && a.view.At.Before(a.retryAt)):
		return a.await(now, a.nextReading()), true
	}
	return a.waitForBackOff(now)
}

// finishDetach lets a deleted attachment go, and frees one whose node name has passed on to be claimed for the new
// machine.
func (a attachment) finishDetach(ground string) engine.Step {
	why := reason.CloudDetached.Withf("nothing is left to detach for disk %s on %s: %s", a.disk, a.where(), ground)
	return engine.Patch(a.VolumeAttachment, why, func(va *storagev1.VolumeAttachment) {
		if a.deleted() {
			va.Finalizers = without(va.Finalizers, finalizerOf(a.driver()))
			return
		}
		va.Annotations[volume.AnnInstance] = string(a.registered)
		delete(va.Annotations, volume.AnnNodeGoneSince)
		delete(va.Annotations, volume.AnnNodeUID)
	})
}

// findMachine is for an attachment that somebody claimed without storing the machine. No detach goes out without one.
func (a attachment) findMachine(now time.Time) engine.Step {
	switch {
	case a.sameMachine && a.registered != "":
		return a.annotate(volume.AnnInstance, string(a.registered), a.underWay())
	case !a.view.stable():
		return a.await(now, a.nextReading())
	case len(a.view.Value.Attachments) == 0 && !a.view.Value.InTransit:
		return a.finishDetach("no machine has it")
	default:
		return a.reportError(now, atOnce, a.nextReading(),
			"nothing tells which machine that node was. Put its ID in this VolumeAttachment's annotation %s", volume.AnnInstance)
	}
}

// identify is for an attachment whose PV was removed by force. Its name is a hash of the handle, so the machine's own
// list of disks still tells which one it was.
func (a attachment) identify(now time.Time) engine.Step {
	a.disk.Handle = "of volume \"" + a.volumeName() + `"`
	switch {
	case !a.deleted() && a.Status.Attached:
		return engine.Done(reason.CloudAttached.Withf("disk %s is attached to %s", a.disk, a.where()))
	case !a.deleted():
		return a.reportError(now, ifOverdue, nil, "that PV is gone, or is not a disk of %s. Delete this VolumeAttachment",
			a.driver())
	case a.instance() == "":
		return a.reportError(now, atOnce, nil, "neither the disk nor the machine is known any more. "+
			"Check in the cloud that it is detached, and remove this VolumeAttachment's finalizer")
	case !a.machine.At.After(a.began):
		return waitFor(readings{{Instance: a.instance(), After: a.began}}, a.underWay())
	case a.machine.Err != nil:
		return a.reportError(now, ifOverdue, readings{{Instance: a.instance(), After: a.machine.At}},
			"the machine cannot be read: %v", a.machine.Err)
	}
	for _, id := range a.machine.Value.Disks {
		if disk := (volume.Disk{Driver: a.driver(), Handle: string(id)}); disk.AttachmentName(a.Spec.NodeName) == a.Name {
			return a.annotate(volume.AnnHandle, disk.Handle, a.underWay())
		}
	}
	if settled := a.CreationTimestamp.Add(consistentAfter); a.machine.Found && a.machine.At.Before(settled) {
		return waitFor(readings{{Instance: a.instance(), After: settled}}, a.underWay())
	}
	return a.finishDetach("the machine has no such disk")
}

func (a attachment) annotate(name, value string, why reason.Reason) engine.Step {
	return engine.Patch(a.VolumeAttachment, why, func(va *storagev1.VolumeAttachment) {
		metav1.SetMetaDataAnnotation(&va.ObjectMeta, name, value)
	})
}
