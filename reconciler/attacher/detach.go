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
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

// detach returns the next step to detach a disk from the machine stored on the VolumeAttachment. The VolumeAttachment
// keeps its finalizer until the cloud confirms the detach.
func (a attachment) detach(now time.Time) engine.Step {
	if a.instance() == "" {
		return a.findMachine(now)
	}
	if slices.ContainsFunc(a.others, func(other attachment) bool {
		return other.hasFinalizer() && sameInstance(other.instance(), a.instance())
	}) {
		return a.finishDetach("another VolumeAttachment has it on the same machine")
	}
	if a.provenDetached(now) {
		if step, waits := a.waitIfFreedByDeletion(now); waits {
			return step
		}
		return a.confirmDetach(now)
	}
	if step, waits := a.waitAfterCall(now); waits {
		return step
	}
	if step, waits := a.waitIfMounted(now); waits {
		return step
	}
	// This wait has a time limit. If stock's controller turns out to be running, the detach mark is never set.
	if until := a.began.Add(engine.LandsWithin); a.awaitsStatusRemoval() && now.Before(until) {
		return engine.WaitUntil(until,
			reason.CloudDetaching.Withf("disk %s is first taken out of the status of %s", a.disk, a.where()))
	}
	if a.mayBeMounted(now) {
		return a.call(opDetach, a.inProgress()).Destructive(duty.ForcesDetach, a.nodeRefs()...)
	}
	return a.call(opDetach, a.inProgress())
}

// confirmDetach finishes a detach that the cloud has confirmed, unless a call that is in doubt could still take effect
// unnoticed.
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
		return a.noteCallFirst(opDetach, step)
	}
}

// awaitsStatusRemoval reports whether the detach must wait for the node's worker in package attachdetach (P6). Only
// that worker knows that no patch which lists the disk is in flight. It never removes an entry that is in use, so
// waitIfMounted handles that case.
func (a attachment) awaitsStatusRemoval() bool {
	return a.settings.Mode == config.Replace && a.sameMachine &&
		volume.AwaitsStatusRemoval(a.VolumeAttachment, a.disk, a.node) &&
		(!a.disk.ReportedOn(a.node) || !a.disk.InUseOn(a.node))
}

// provenDetached reports whether the disk is proven to be off the machine (P4). One reading is not proof, because it
// may show the state from before the attach.
func (a attachment) provenDetached(now time.Time) bool {
	switch {
	case !a.view.showsNotOn(a.instance()):
		return false
	case a.refused(opDetach, cloud.NotAttached, cloud.DiskNotFound):
		return true
	case a.wasAccepted(opDetach) && !a.traits.DetachMayRevert:
		longAttached := !a.attachedSince.IsZero() && a.view.At.Sub(a.attachedSince) > consistentAfter
		return longAttached || a.view.stable()
	case a.wasAccepted(opDetach) && !a.mayBeMounted(now):
		return false // The detach may revert, so a second call must confirm it.
	default:
		// The call was refused for another reason, or P5 does not allow the call.
		return a.view.stable() && !a.view.Value.InTransit
	}
}

// waitAfterCall returns the wait that follows a cloud call, until there is a reason to make the next call.
func (a attachment) waitAfterCall(now time.Time) (engine.Step, bool) {
	entry, listed := a.view.entry(a.instance())
	switch {
	case a.answered == opNone:
	case !a.view.known():
		return a.awaitCloud(now, a.nextReading()), true
	case entry.State == cloud.Detaching && a.wasAccepted(opDetach):
		return a.reportError(now, ifOverdue, a.nextReading(),
			"the cloud is still detaching it. That cannot finish while the disk is "+
				"mounted or the machine hangs, and Moorage never forces it: unmount the disk there, or stop the machine"), true
	case listed && a.wasAccepted(opDetach) && a.accepts > 1 && a.view.stable() && a.view.At.Before(a.retryAt):
		return a.reportError(now, atOnce, a.nextReading(),
			"the cloud accepts the detach, but the machine does not release the disk. "+
				"Unmount the disk there, or stop the machine"), true
	case !listed && a.wasAccepted(opDetach) && (a.callsQueued || a.view.count > 1) && !a.traits.DetachMayRevert:
		// A second call would prove the detach sooner, but would delay another disk's first call. Reads are batched for all
		// disks, so wait for them. A disk that has begun to wait for reads continues to.
		return a.awaitCloud(now, a.nextReading()), true
	case !a.view.stable() && a.throttled == nil &&
		(listed && a.wasAccepted(opDetach) || a.refusal != nil && a.view.At.Before(a.retryAt)):
		return a.awaitCloud(now, a.nextReading()), true
	}
	return a.waitForBackOff(now)
}

// finishDetach removes the finalizer from a deleted VolumeAttachment. If the VolumeAttachment is not deleted, its node
// name now belongs to another machine, and finishDetach stores that machine instead.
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

// findMachine handles a VolumeAttachment that was given the finalizer but has no stored machine. A detach call is never
// sent without a machine.
func (a attachment) findMachine(now time.Time) engine.Step {
	switch {
	case a.sameMachine && a.registered != "":
		return a.annotate(volume.AnnInstance, string(a.registered), a.inProgress())
	case !a.view.stable():
		return a.awaitCloud(now, a.nextReading())
	case len(a.view.Value.Attachments) == 0 && !a.view.Value.InTransit:
		return a.finishDetach("no machine has it")
	default:
		return a.reportError(now, atOnce, a.nextReading(),
			"Moorage cannot tell which machine that node was. Find the machine's ID in the cloud, "+
				"and put it in the annotation %s of VolumeAttachment %s", volume.AnnInstance, a.Name)
	}
}

// identifyDisk handles a VolumeAttachment whose PV was force-deleted. The VolumeAttachment's name is a hash of the
// volume handle, so the disk can still be found in the machine's list of disks.
func (a attachment) identifyDisk(now time.Time) engine.Step {
	a.disk.Handle = "of volume \"" + a.volumeName() + `"`
	switch {
	case !a.deleted() && a.Status.Attached:
		return engine.Done(reason.CloudAttached.Withf("disk %s is attached to %s", a.disk, a.where()))
	case !a.deleted():
		return a.reportError(now, ifOverdue, nil,
			"its PV is gone, or is not a disk of %s. Delete this VolumeAttachment: kubectl delete volumeattachment %s",
			a.driver(), terminal.ShellWord(a.Name))
	case a.instance() == "":
		return a.reportError(now, atOnce, nil, "neither the disk nor the machine is known any more. "+
			"Check in the cloud that the disk is detached, and then remove the finalizer of VolumeAttachment %s", a.Name)
	case !a.machine.At.After(a.began):
		return waitFor(readings{{Instance: a.instance(), After: a.began}}, a.inProgress())
	case a.machine.Err != nil:
		return a.reportError(now, ifOverdue, readings{{Instance: a.instance(), After: a.machine.At}},
			"the machine cannot be read: %v", a.machine.Err)
	}
	for _, id := range a.machine.Value.Disks {
		if disk := (volume.Disk{Driver: a.driver(), Handle: string(id)}); disk.AttachmentName(a.Spec.NodeName) == a.Name {
			return a.annotate(volume.AnnHandle, disk.Handle, a.inProgress())
		}
	}
	if settled := a.CreationTimestamp.Add(consistentAfter); a.machine.Found && a.machine.At.Before(settled) {
		return waitFor(readings{{Instance: a.instance(), After: settled}}, a.inProgress())
	}
	return a.finishDetach("the machine has no such disk")
}

func (a attachment) annotate(name, value string, why reason.Reason) engine.Step {
	return engine.Patch(a.VolumeAttachment, why, func(va *storagev1.VolumeAttachment) {
		metav1.SetMetaDataAnnotation(&va.ObjectMeta, name, value)
	})
}
