package attacher

import (
	"slices"
	"time"

	storagev1 "k8s.io/api/storage/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// clockSlack is how much earlier an attachment's timestamp may be in a read than in the answer to the attach call.
const clockSlack = 2 * time.Second

// attach returns the next step to attach the disk, once the VolumeAttachment has the finalizer. It relies on the
// cloud's attachment entry for this machine, and never on the disk's overall state.
func (a attachment) attach(now time.Time) engine.Step {
	if !a.detachMayLand.IsZero() && !a.view.At.After(a.detachMayLand) {
		// P5: a late detach would take the disk from the pod that now waits for it.
		return a.waitForLateCall(opDetach, a.detachMayLand)
	}
	if !a.view.known() {
		return a.awaitCloud(now, a.nextReading())
	}
	entry, listed := a.view.entry(a.instance())
	switch {
	case entry.State == cloud.Attached && a.isCurrent(entry):
		if step, waits := a.waitUntilInitialized(now); waits {
			return step
		}
		step := a.recordAttached(entry, reason.CloudAttached.Withf("disk %s is attached to %s", a.disk, a.where()))
		if now.Before(a.attachMayLand) {
			return a.noteCallFirst(opAttach, step)
		}
		return step
	case entry.State == cloud.Attaching:
		return a.waitOrCancelAttach(now)
	case entry.State == cloud.Detaching: // The detach may finish at any time, so wait for it before attaching.
		return a.reportError(now, ifOverdue, a.nextReading(),
			"an earlier detach from that machine has not finished. "+
				"If the disk is still mounted there, unmount it, so that the detach can finish")
	case (a.wasAccepted(opAttach) || a.refused(opAttach, cloud.InUse)) && !a.view.stable():
		return a.awaitCloud(now, a.nextReading()) // The reading may be from before the call.
	}
	if !listed {
		if step, blocked := a.waitIfBlocked(now); blocked {
			return step
		}
	}
	if step, waits := a.waitForBackOff(now); waits {
		return step
	}
	// An entry that is not known to be current may belong to an earlier attachment. The answer to this call shows which.
	return a.call(opAttach, a.inProgress())
}

// isCurrent reports whether an entry is the present attachment, and not an earlier one that a stale read returned (P6).
func (a attachment) isCurrent(entry cloud.Attachment) bool {
	if sent := a.accepted; sent != nil {
		// A cloud that gives attachments no timestamp also picks the device, and may change it. Its reads are never stale.
		if sent.Since.IsZero() || entry.Device == sent.Device && !entry.Since.Before(sent.Since.Add(-clockSlack)) {
			return true
		}
	}
	// InUse is not the only possible answer for an attached disk. If the machine is stopping (Busy) or the policy is
	// narrow (Denied), the cloud may refuse the call before it checks the disk.
	return a.refused(opAttach, cloud.InUse, cloud.Busy, cloud.Denied) && a.view.stable()
}

func (a attachment) recordAttached(entry cloud.Attachment, why reason.Reason) engine.Step {
	return engine.PatchStatus(a.VolumeAttachment, why, func(va *storagev1.VolumeAttachment) {
		va.Status = storagev1.VolumeAttachmentStatus{
			Attached: true, AttachmentMetadata: map[string]string{a.traits.DeviceKey: entry.Device},
		}
	})
}

// waitOrCancelAttach waits for an attach in progress, and cancels the attach if it is stuck. Cancelling is safe,
// because nothing can have mounted a disk that was never attached.
func (a attachment) waitOrCancelAttach(now time.Time) engine.Step {
	if now.Sub(a.attachingSince) < a.settings.Attacher.StuckAttachAfter || !a.view.stable() {
		if a.accepts > 1 {
			return a.awaitCloud(now, a.nextReading())
		}
		return a.reportError(now, ifOverdue, a.nextReading(), "the cloud is still attaching it")
	}
	if !a.traits.CanCancelAttach {
		return a.reportError(now, atOnce, a.nextReading(),
			"it is stuck in status %q. A cloud administrator must check the server's compute host, and reset the volume",
			a.view.Value.Status)
	}
	if step, waits := a.waitForBackOff(now); waits {
		return step
	}
	why := reason.CloudAttachFailed.Withf(
		"disk %s has been attaching to %s for over %s, so Moorage cancels the attach and starts it again",
		a.disk, a.where(), a.settings.Attacher.StuckAttachAfter)
	return a.noteCallFirst(opDetach, a.call(opDetach, why).WithEvent(a.VolumeAttachment))
}

// waitIfBlocked returns a wait if something prevents attaching the disk to a machine that does not have it yet. Relying
// on the cloud to refuse is not enough: the cloud would share a multi-attach disk whose PV allows only one node (P4).
func (a attachment) waitIfBlocked(now time.Time) (engine.Step, bool) {
	disk := a.view.Value
	if conflicting, conflicts := a.conflicting(); conflicts {
		return a.waitForConflicting(conflicting, now), true
	}
	if a.node == nil {
		return a.reportError(now, atOnce, nil, "the Node does not exist"), true
	}
	if len(disk.Attachments) > 0 && (!a.multiNode || !disk.MultiAttach) {
		return a.waitForHolder(disk.Attachments[0], now), true
	}
	moving := slices.ContainsFunc(disk.Attachments,
		func(other cloud.Attachment) bool { return other.State != cloud.Attached })
	if disk.InTransit || disk.State == cloud.DiskCreating || moving && a.traits.SerialAttach {
		return a.reportError(now, ifOverdue, a.nextReading(),
			"the disk's status is %q. If that lasts, ask a cloud administrator to reset the status", disk.Status), true
	}
	return engine.Step{}, false
}

func (a attachment) waitForHolder(holder cloud.Attachment, now time.Time) engine.Step {
	when := urgency(holder.State == cloud.Attached && a.view.stable())
	onHolder := func(other attachment) bool { return sameInstance(other.instance(), holder.Instance) }
	if i := slices.IndexFunc(a.others, onHolder); i >= 0 {
		return a.reportError(now, when, a.nextReading(),
			"the cloud lets this disk be on one machine at a time, and %s has it (%s)",
			a.others[i].where(), volume.TextDiskUnusable)
	}
	return a.reportError(now, when, a.nextReading(),
		"the cloud shows it %s on machine %s, which no VolumeAttachment accounts for. "+
			"Moorage never detaches such a disk. Unmount it on that machine, and then detach it (%s)",
		holder.State, holder.Instance, volume.TextDiskUnusable)
}
