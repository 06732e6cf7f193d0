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

// clockSlack is how much earlier a cloud may date an attachment in a read than in its answer to the call.
const clockSlack = 2 * time.Second

// attach brings a claimed disk to its machine. It goes by this machine's entry, and never by the disk's state.
func (a attachment) attach(now time.Time) engine.Step {
	if !a.detachMayLand.IsZero() && !a.view.At.After(a.detachMayLand) {
		// P5: it would take the disk from the pod that now waits for it.
		return a.waitForLateCall(opDetach, a.detachMayLand)
	}
	if !a.view.known() {
		return a.await(now, a.nextReading())
	}
	entry, listed := a.view.entry(a.instance())
	switch {
	case entry.State == cloud.Attached && a.isCurrent(entry):
		if step, waits := a.waitUntilInitialized(now); waits {
			return step
		}
		step := a.record(entry, reason.CloudAttached.Withf("disk %s is attached to %s", a.disk, a.where()))
		if now.Before(a.attachMayLand) {
			return a.notingCall(opAttach, step)
		}
		return step
	case entry.State == cloud.Attaching:
		return a.attaching(now)
	case entry.State == cloud.Detaching: // It may finish at any time, so it is seen through.
		return a.reportError(now, ifOverdue, a.nextReading(),
			"an earlier detach from that machine has not finished. It cannot while the disk is mounted there")
	case (a.wasAccepted(opAttach) || a.refused(opAttach, cloud.InUse)) && !a.view.stable():
		return a.await(now, a.nextReading()) // The reading may be from before the call.
	}
	if !listed {
		if step, blocked := a.blocked(now); blocked {
			return step
		}
	}
	if step, waits := a.waitForBackOff(now); waits {
		return step
	}
	// An entry that is not known to be current may be that of an earlier attachment. The answer to this call tells.
	return a.call(opAttach, a.underWay())
}

// isCurrent reports whether an entry is the present attachment, and not an earlier one that a stale read brought back
// (P6).
func (a attachment) isCurrent(entry cloud.Attachment) bool {
	if sent := a.accepted; sent != nil {
		// A cloud that dates no attachment also picks the device, and may change it. Its reads do not lag.
		if sent.Since.IsZero() || entry.Device == sent.Device && !entry.Since.Before(sent.Since.Add(-clockSlack)) {
			return true
		}
	}
	// A machine that is stopping refuses the call before the disk is looked at, and so may a narrow policy.
	return a.refused(opAttach, cloud.InUse, cloud.Busy, cloud.Denied) && a.view.stable()
}

func (a attachment) record(entry cloud.Attachment, why reason.Reason) engine.Step {
	return engine.PatchStatus(a.VolumeAttachment, why, func(va *storagev1.VolumeAttachment) {
		va.Status = storagev1.VolumeAttachmentStatus{
			Attached: true, AttachmentMetadata: map[string]string{a.traits.DeviceKey: entry.Device},
		}
	})
}

// attaching waits for an attach, and calls off one that is stuck. Nothing can have mounted a disk that never arrived.
func (a attachment) attaching(now time.Time) engine.Step {
	if now.Sub(a.attachingSince) < a.settings.Attacher.StuckAttachAfter || !a.view.stable() {
		if a.accepts > 1 {
			return a.await(now, a.nextReading())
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
	why := reason.CloudAttachFailed.Withf("disk %s has been attaching to %s for over %s: calling that off, to begin again",
		a.disk, a.where(), a.settings.Attacher.StuckAttachAfter)
	return a.notingCall(opDetach, a.call(opDetach, why).WithEvent(a.VolumeAttachment))
}

// blocked returns the wait for whatever keeps the disk from a machine that does not have it. The cloud's own refusal is
// not enough: it would share a multi-attach disk that the PV gives to one node (P4).
func (a attachment) blocked(now time.Time) (engine.Step, bool) {
	disk := a.view.Value
	if conflicting, conflicts := a.conflicting(); conflicts {
		return a.waitForConflicting(conflicting, now), true
	}
	if a.node == nil {
		return a.reportError(now, atOnce, nil, "the Node does not exist"), true
	}
	if len(disk.Attachments) > 0 && (!a.multiNode || !disk.MultiAttach) {
		return a.heldBy(disk.Attachments[0], now), true
	}
	moving := slices.ContainsFunc(disk.Attachments,
		func(other cloud.Attachment) bool { return other.State != cloud.Attached })
	if disk.InTransit || disk.State == cloud.DiskCreating || moving && a.traits.SerialAttach {
		return a.reportError(now, ifOverdue, a.nextReading(),
			"its status is %q. If that lasts, a cloud administrator must reset it", disk.Status), true
	}
	return engine.Step{}, false
}

func (a attachment) heldBy(holder cloud.Attachment, now time.Time) engine.Step {
	when := urgency(holder.State == cloud.Attached && a.view.stable())
	if i := slices.IndexFunc(a.others,
		func(other attachment) bool { return sameInstance(other.instance(), holder.Instance) }); i >= 0 {
		return a.reportError(now, when, a.nextReading(),
			"the cloud lets this disk be on one machine at a time, and %s has it (%s)",
			a.others[i].where(), volume.TextDiskUnusable)
	}
	return a.reportError(now, when, a.nextReading(),
		"the cloud shows it %s on machine %s, which no VolumeAttachment accounts for. "+
			"Moorage never takes a disk from such a machine: unmount and detach it there (%s)",
		holder.State, holder.Instance, volume.TextDiskUnusable)
}
