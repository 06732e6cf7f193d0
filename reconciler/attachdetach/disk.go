package attachdetach

import (
	"slices"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cloud/power"
	"moorage.dev/moorage/internal/cloud/providers"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
)

const (
	// powerPollInterval is how often the cloud is asked about a machine that runs without a Node. Polling is needed
	// because no event reports that the machine has stopped.
	powerPollInterval = 15 * time.Second
	// maxPowerReadingAge is how old a reading of a machine's power state may be when a disk is force-detached.
	maxPowerReadingAge = 5 * time.Second
)

// DecideDisk returns the next step for a disk. If the step ends the pass, its events say what each pod waits for.
func DecideDisk(s DiskSnapshot, now time.Time) engine.Step {
	step := engine.Done(reason.Settled.Withf("disk %s is where its pods are", s.Disk))
	for _, a := range s.Attachments {
		step = engine.Combine(step, s.DecideAttachment(a, now))
	}
	for _, w := range s.Requests {
		if s.NeedsAttach && step.Ends() {
			step = engine.Combine(step, s.DecideAttach(w, now))
		}
	}
	return step
}

// DecideAttachment decides whether to keep a VolumeAttachment or to mark it for detach.
func (s DiskSnapshot) DecideAttachment(a Attachment, now time.Time) engine.Step {
	node := a.Spec.NodeName
	switch {
	case a.managedElsewhere():
		return engine.Done(reason.Settled.Withf("VolumeAttachment %s is not Moorage's to decide on", a.Name))
	case a.deleting():
		return awaitDetach(a, now)
	case a.Node == nil:
		return s.decideWithoutNode(a, now)
	case !volume.GoneSince(a.VolumeAttachment).IsZero() || !volume.SameNode(a.VolumeAttachment, a.Node):
		why := reason.NodeBack.Withf("node %q is back, and is the machine that has disk %s", node, a.Disk)
		return engine.Patch(a.VolumeAttachment, why, func(va *storagev1.VolumeAttachment) {
			metav1.SetMetaDataAnnotation(&va.ObjectMeta, volume.AnnNodeUID, string(a.Node.UID))
			delete(va.Annotations, volume.AnnNodeGoneSince)
		})
	case a.Superfluous():
		return markForDetach(a, volume.Unused, reason.DetachRequested.Withf(
			"VolumeAttachment %s is not needed, because CSIDriver %q has attachRequired: false", a.Name, a.Disk.Driver))
	case a.waitsOnOldVolume() && s.neededThroughAnotherVolume(a):
		why := reason.DetachRequested.Withf(
			"the attachment of disk %s to node %q names a volume that is gone, so it is being recreated", a.Disk, node)
		return markForDetach(a, volume.Unused, why)
	case slices.ContainsFunc(s.Requests, a.IsFor):
		return clearMark(a, engine.Done(reason.Settled.Withf("a pod on node %q needs disk %s", node, a.Disk)))
	case !a.inUse() && now.Before(a.ReportDue) && !volume.OutOfService(a.Node):
		why := reason.StillMounted.Withf(
			"node %q has just come back, and has yet to say whether disk %s is mounted", node, a.Disk)
		return clearMark(a, engine.WaitUntil(a.ReportDue, why))
	case !a.inUse():
		return markForDetach(a, volume.Unused, reason.DetachRequested.Withf("no pod on node %q needs disk %s", node, a.Disk))
	case volume.Machine{Node: a.Node}.MayForce(s.ForceAfter, now):
		return markForDetach(a, volume.Forced, whyForced(a, "which is tainted out of service"))
	default:
		return clearMark(a, engine.Wait(whyMounted(a))) // P5: no timeout detaches a disk from a Node that exists.
	}
}

// neededThroughAnotherVolume reports whether pods wait for a VolumeAttachment, but none of them uses the PV that the
// VolumeAttachment names.
func (s DiskSnapshot) neededThroughAnotherVolume(a Attachment) bool {
	throughItsOwn := func(w PodRequest) bool { return a.IsFor(w) && w.Volume.Name == *a.Spec.Source.PersistentVolumeName }
	return slices.ContainsFunc(s.Requests, a.IsFor) && !slices.ContainsFunc(s.Requests, throughItsOwn)
}

// decideWithoutNode decides on a VolumeAttachment whose Node is gone. Without the Node, there is no volumesInUse to
// show what the kubelet has mounted.
func (s DiskSnapshot) decideWithoutNode(a Attachment, now time.Time) engine.Step {
	node, since := a.Spec.NodeName, volume.GoneSince(a.VolumeAttachment)
	machine := volume.Machine{GoneSince: since}
	if a.machineRuns() {
		// Here the cloud's answer can only prevent a detach. Only the failover duty acts on a machine that is off.
		machine.Power = power.Running
	}
	if a.deletedUnconfirmed() {
		machine.Power = power.Unconfirmed
	}
	answered := a.Instance == "" || a.Machine.Err == nil && a.Machine.At.After(now.Add(-maxPowerReadingAge))
	switch deadline := since.Add(s.ForceAfter); {
	case a.neverSent():
		return markForDetach(a, volume.Unused,
			reason.DetachRequested.Withf("node %q was deleted before the attach of disk %s began", node, a.Disk))
	case since.IsZero():
		why := reason.NodeGone.Withf("node %q, which has disk %s, is gone", node, a.Disk).
			WithFix("Make sure that the machine of node %q is off", node)
		return engine.Patch(a.VolumeAttachment, why,
			func(va *storagev1.VolumeAttachment) {
				// Round up to a whole second, so that the wait is never shortened.
				metav1.SetMetaDataAnnotation(&va.ObjectMeta, volume.AnnNodeGoneSince,
					now.Add(time.Second-1).UTC().Format(time.RFC3339))
				delete(va.Annotations, volume.AnnDetaching)
			})
	case a.PodRuns && a.Instance == "":
		return clearMark(a, engine.Wait(reason.StillMounted.Withf(
			"node %q has registered again under another ID, and still runs a pod with disk %s", node, a.Disk).
			WithFix("Delete the pod that uses the disk on node %q. Moorage then attaches the disk again", node)))
	case a.deletedUnconfirmed() && volume.VouchedOff(a.VolumeAttachment):
		why := whyForced(a, "whose machine is off according to the annotation "+volume.AnnMachineOff)
		return markForDetach(a, volume.Forced, why)
	case s.ForceAfter == volume.Never:
		why := reason.NodeGone.Withf(
			"node %q is gone, its machine may be writing to disk %s, and --force-detach-after is never", node, a.Disk).
			WithFix("Once you are sure that the machine is off: kubectl delete volumeattachment %s", terminal.ShellWord(a.Name))
		return clearMark(a, engine.Wait(why))
	case machine.MayForce(s.ForceAfter, now) && (answered || a.mark() == volume.Forced):
		return markForDetach(a, volume.Forced, whyForced(a, "which has been gone for "+s.ForceAfter.String()))
	case now.Before(deadline):
		why := whyHeldWithoutNode(a, deadline, now)
		return clearMark(a, engine.WaitUntil(deadline, why).Awaiting(a.awaitPowerAfter(powerPollInterval)...))
	case a.machineRuns() || a.deletedUnconfirmed() || a.Machine.Err != nil:
		why := whyHeldWithoutNode(a, deadline, now)
		return clearMark(a, engine.Wait(why).Awaiting(a.awaitPowerAfter(powerPollInterval)...))
	default:
		return clearMark(a, engine.Wait(whyHeldWithoutNode(a, deadline, now)).Awaiting(a.awaitPowerAfter(0)...))
	}
}

func (a Attachment) machineRuns() bool { return power.Of(a.Machine).State == power.Running }

// deletedUnconfirmed reports whether the machine may still have the disk mounted, though the cloud has deleted it.
func (a Attachment) deletedUnconfirmed() bool {
	return a.Instance != "" && volume.EverAttached(a.VolumeAttachment) &&
		power.DeletedUnconfirmed(providers.Of(a.Disk.Driver), a.Machine)
}

// awaitPowerAfter requests the next reading of the machine, to be taken that long after the last reading.
func (a Attachment) awaitPowerAfter(pause time.Duration) []engine.Await {
	if a.Instance == "" {
		return nil
	}
	return []engine.Await{{Instance: a.Instance, After: a.Machine.At.Add(pause)}}
}

// markForDetach marks a VolumeAttachment for detach. The node's worker then removes the disk from volumesAttached, and
// deletes the VolumeAttachment only after that (P6).
func markForDetach(a Attachment, mark volume.DetachMark, why reason.Reason) engine.Step {
	if a.mark() == mark {
		return engine.Wait(why)
	}
	step := engine.Patch(a.VolumeAttachment, why, func(va *storagev1.VolumeAttachment) {
		metav1.SetMetaDataAnnotation(&va.ObjectMeta, volume.AnnDetaching, string(mark))
	})
	if why.Trouble {
		return a.withVolumeEvent(step)
	}
	return step
}

// clearMark returns a step that removes the VolumeAttachment's detach mark, or then if there is no mark. The patch
// changes the resourceVersion, so a delete request that is already in flight fails.
func clearMark(a Attachment, then engine.Step) engine.Step {
	if a.mark() == "" {
		return then
	}
	why := reason.DetachCalledOff.Withf("disk %s stays on node %q: %s", a.Disk, a.Spec.NodeName, then.Why.Cause()).
		WithFix("%s", then.Why.Fix)
	return engine.Patch(a.VolumeAttachment, why,
		func(va *storagev1.VolumeAttachment) { delete(va.Annotations, volume.AnnDetaching) })
}

// DecideAttach decides what to do for a pod that needs the disk.
func (s DiskSnapshot) DecideAttach(w PodRequest, now time.Time) engine.Step {
	if i := slices.IndexFunc(s.Attachments, func(a Attachment) bool { return a.IsFor(w) && !a.deleting() }); i >= 0 {
		return awaitAttach(w, s.Attachments[i], now)
	}
	if tooManyInline(w.Use) {
		return engine.Done(whyTooManyInline(w.Pod)) // DecidePod raises the event, once for all the disks.
	}
	if i := slices.IndexFunc(s.Attachments, func(a Attachment) bool { return !a.canShareWith(w) }); i >= 0 {
		return s.waitForOtherAttachment(w, s.Attachments[i], now) // P4
	}
	why := reason.AttachRequested.Withf("%s is being attached to node %q", w.title(), w.Node.Name)
	return engine.Create(newAttachment(w), why).WithEvent(w.Pod)
}

func newAttachment(w PodRequest) *storagev1.VolumeAttachment {
	source := storagev1.VolumeAttachmentSource{PersistentVolumeName: &w.Volume.Name}
	if w.ClaimName == "" {
		source = storagev1.VolumeAttachmentSource{InlineVolumeSpec: w.Volume.Spec.DeepCopy()}
	}
	return &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{
			Name:        w.Disk.AttachmentName(w.Node.Name),
			Annotations: map[string]string{volume.AnnHandle: w.Disk.Handle, volume.AnnNodeUID: string(w.Node.UID)},
		},
		Spec: storagev1.VolumeAttachmentSpec{Attacher: string(w.Disk.Driver), NodeName: w.Node.Name, Source: source},
	}
}
