package attach

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/guard"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// askAgainAfter is how often the cloud is asked about a machine that runs without a Node. No event tells when it stops.
const askAgainAfter = 15 * time.Second

// DecideDisk returns the next step for a disk. When that ends the pass, its notes say what each pod waits for.
func DecideDisk(s DiskSnapshot, now time.Time) guard.Step {
	end := guard.Done(reason.Settled.Sayf("disk %s is where its pods are", s.Disk))
	for _, a := range s.Attachments {
		step := s.Tend(a, now)
		if !step.Ends() {
			return step
		}
		end = merge(end, step)
	}
	if !s.NeedsAttach {
		return end
	}
	for _, w := range s.Wants {
		step := s.Serve(w, now)
		if !step.Ends() {
			return step
		}
		end = merge(end, step)
	}
	return end
}

// Tend decides whether an attachment stays.
func (s DiskSnapshot) Tend(a Attachment, now time.Time) guard.Step {
	node := a.Spec.NodeName
	switch unreported := volume.UnreportedUntil(a.VolumeAttachment, a.Node); {
	case a.foreign():
		return guard.Done(reason.Settled.Sayf("VolumeAttachment %s is not Moorage's to decide on", a.Name))
	case a.deleting():
		return awaitDetach(a, now)
	case a.Node == nil:
		return s.withoutNode(a, now)
	case !volume.GoneSince(a.VolumeAttachment).IsZero() || !volume.SameMachine(a.VolumeAttachment, a.Node, nil):
		return guard.Patch(a.VolumeAttachment, reason.NodeBack.Sayf("node %q is back, and is the machine that has disk %s", node, a.Disk), func(va *storagev1.VolumeAttachment) {
			metav1.SetMetaDataAnnotation(&va.ObjectMeta, volume.AnnNodeUID, string(a.Node.UID))
			delete(va.Annotations, volume.AnnNodeGoneSince)
		})
	case slices.ContainsFunc(s.Wants, a.Serves):
		return keep(a, guard.Done(reason.Settled.Sayf("a pod on node %q needs disk %s", node, a.Disk)))
	case !a.inUse() && now.Before(unreported) && !volume.OutOfService(a.Node):
		return keep(a, guard.WaitUntil(unreported, reason.StillMounted.Sayf("node %q has just come back, and has yet to say whether disk %s is mounted", node, a.Disk)))
	case !a.inUse():
		return drop(a, volume.Unused, reason.DetachRequested.Sayf("no pod on node %q needs disk %s", node, a.Disk))
	case volume.Machine{Node: a.Node}.MayForce(s.ForceAfter, now):
		return drop(a, volume.Forced, reason.DetachForced.Sayf("disk %s is taken from node %q, which is tainted out of service", a.Disk, node))
	default:
		return keep(a, guard.Wait(whyMounted(a))) // P5: time alone never takes a disk from a Node that exists.
	}
}

// withoutNode decides on an attachment whose Node is gone, and with it the kubelet's word on what it has mounted.
func (s DiskSnapshot) withoutNode(a Attachment, now time.Time) guard.Step {
	node, since := a.Spec.NodeName, volume.GoneSince(a.VolumeAttachment)
	machine := volume.Machine{GoneSince: since}
	if a.Power == cloud.Running {
		machine.Power = cloud.Running // The cloud's word only ever holds a disk here. Acting on "off" is the failover duty.
	}
	switch deadline := since.Add(s.ForceAfter); {
	case a.unsent():
		return drop(a, volume.Unused, reason.DetachRequested.Sayf("node %q went before disk %s was sent to it", node, a.Disk))
	case since.IsZero():
		return guard.Patch(a.VolumeAttachment, reason.NodeGone.Sayf("node %q, which has disk %s, is gone", node, a.Disk), func(va *storagev1.VolumeAttachment) {
			// Rounding up keeps the wait from being cut short.
			metav1.SetMetaDataAnnotation(&va.ObjectMeta, volume.AnnNodeGoneSince, now.Add(time.Second-1).UTC().Format(time.RFC3339))
			delete(va.Annotations, volume.AnnDetaching)
		})
	case machine.MayForce(s.ForceAfter, now) && (!a.PowerUnknown || a.mark() == volume.Forced):
		return drop(a, volume.Forced, reason.DetachForced.Sayf("disk %s is taken from node %q, which has been gone for %s", a.Disk, node, s.ForceAfter))
	case now.Before(deadline):
		return keep(a, guard.WaitUntil(deadline, whyHeldWithoutNode(a, deadline, now)))
	default:
		return keep(a, guard.WaitUntil(now.Add(askAgainAfter), whyHeldWithoutNode(a, deadline, now)))
	}
}

// drop marks an attachment. The node's worker then withdraws it from volumesAttached, and only then deletes it (P6).
func drop(a Attachment, mark volume.DetachMark, why reason.Reason) guard.Step {
	if a.mark() == mark {
		return guard.Wait(why)
	}
	step := guard.Patch(a.VolumeAttachment, why, func(va *storagev1.VolumeAttachment) {
		metav1.SetMetaDataAnnotation(&va.ObjectMeta, volume.AnnDetaching, string(mark))
	})
	if why.Trouble {
		return a.tellVolume(step)
	}
	return step
}

// keep clears an attachment's mark before anything else. The new version fences off a delete that is on its way.
func keep(a Attachment, then guard.Step) guard.Step {
	if a.mark() == "" {
		return then
	}
	why := reason.DetachCalledOff.Sayf("disk %s stays on node %q: %s", a.Disk, a.Spec.NodeName, then.Why.Message)
	return guard.Patch(a.VolumeAttachment, why, func(va *storagev1.VolumeAttachment) { delete(va.Annotations, volume.AnnDetaching) })
}

// Serve decides what to do for a pod that needs the disk.
func (s DiskSnapshot) Serve(w Want, now time.Time) guard.Step {
	if i := slices.IndexFunc(s.Attachments, func(a Attachment) bool { return a.Serves(w) && !a.deleting() }); i >= 0 {
		return awaitAttach(w, s.Attachments[i], now)
	}
	if i := slices.IndexFunc(s.Attachments, func(a Attachment) bool { return !a.shares(w) }); i >= 0 {
		return s.awaitTurn(w, s.Attachments[i], now) // P4
	}
	why := reason.AttachRequested.Sayf("%s is being attached to node %q", w.title(), w.Node.Name)
	return guard.Create(attachmentFor(w), why).Tell(w.Pod)
}

func attachmentFor(w Want) *storagev1.VolumeAttachment {
	source := storagev1.VolumeAttachmentSource{PersistentVolumeName: &w.Volume.Name}
	if w.ClaimName == "" {
		spec := w.Volume.Spec.DeepCopy()
		spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
		source = storagev1.VolumeAttachmentSource{InlineVolumeSpec: spec}
	}
	return &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{
			Name:        w.Disk.AttachmentName(w.Node.Name),
			Annotations: map[string]string{volume.AnnHandle: w.Disk.Handle, volume.AnnNodeUID: string(w.Node.UID)},
		},
		Spec: storagev1.VolumeAttachmentSpec{Attacher: string(w.Disk.Driver), NodeName: w.Node.Name, Source: source},
	}
}

// merge joins two endings: trouble goes before a wait, a wait before done, and the earlier time before the later.
func merge(a, b guard.Step) guard.Step {
	if b.Verb == guard.VerbWait && (a.Verb == guard.VerbDone || b.Why.Trouble && !a.Why.Trouble) {
		a.Verb, a.Why = b.Verb, b.Why
	}
	if !b.Until.IsZero() && (a.Until.IsZero() || b.Until.Before(a.Until)) {
		a.Until = b.Until
	}
	return a.Noting(b.Notes...)
}
