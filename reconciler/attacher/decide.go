package attacher

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// decide returns the first step that any of a disk's attachments needs. If none needs a step, it waits for all of them.
func decide(s snapshot, now time.Time) engine.Step {
	result := engine.Done(reason.Settled.Withf("the cloud has nothing to do for disk %s", s.key))
	for _, a := range s.attachments {
		result = engine.Combine(result, a.nextStep(now))
	}
	for _, pv := range s.unneeded {
		why := reason.CloudDetached.Withf("volume %q is being deleted, and no VolumeAttachment names it", pv.Name)
		result = engine.Combine(result, engine.Patch(pv, why, func(pv *corev1.PersistentVolume) {
			pv.Finalizers = without(pv.Finalizers, s.finalizer)
		}))
	}
	for _, noted := range s.noted {
		result = engine.Combine(result, noted.nextStep(now))
	}
	return result
}

// operationNeeded returns the operation that an attachment needs, judging by the API objects alone.
func (a attachment) operationNeeded(suspect bool) operation {
	switch {
	case a.deleted() && !a.hasFinalizer():
		return opNone
	case a.deleted():
		return opDetach
	case a.machineReplaced() && a.settings.Mode == config.Beside && !a.Status.Attached:
		return opDetach
	case !a.Status.Attached:
		return opAttach
	case suspect:
		return opVerify
	default:
		return opNone
	}
}

func (a attachment) nextStep(now time.Time) engine.Step {
	switch {
	case a.deleted() && !a.hasFinalizer():
		return engine.Done(reason.CloudDetached.Withf("disk %s is not on %s", a.disk, a.where()))
	case a.unsupported() != "":
		return a.skipUnsupported()
	case a.disk.IsZero():
		return a.identifyDisk(now)
	case a.deleted():
		return a.detach(now)
	case a.droppedByStock():
		why := reason.CloudDetaching.Withf(
			"disk %s has left %s, where no pod needs it, and kube-controller-manager has lost track of that", a.disk, a.where())
		return engine.Delete(a.VolumeAttachment, why)
	case a.machineReplaced():
		return a.moveToNewMachine(now)
	case !a.hasFinalizer() || a.instance() == "" || a.volumeUnprotected():
		return a.prepareAttach(now)
	case !a.Status.Attached:
		return a.attach(now)
	case a.goal == opVerify:
		return a.verifyAttached()
	default:
		return engine.Done(reason.CloudAttached.Withf("disk %s is attached to %s", a.disk, a.where()))
	}
}

func (a attachment) unsupported() string {
	return a.traits.Unsupported(a.pv, cmp.Or(a.instance(), a.registered))
}

// skipUnsupported only raises events for a disk that Moorage does not serve. The cloud would not list such a disk on
// its machine, so Moorage would wrongly conclude that the disk is detached (P4).
func (a attachment) skipUnsupported() engine.Step {
	if a.Status.Attached && !a.deleted() {
		return engine.Done(reason.CloudAttached.Withf("disk %s is attached to %s", a.disk, a.where()))
	}
	return a.withUserEvents(engine.Wait(reason.VolumeNotServed.Withf(
		"disk %s on %s needs the stock attacher, because Moorage does not support %s", a.disk, a.where(), a.unsupported()).
		WithFix("Remove attach from Moorage's duties, so that the stock driver attaches this disk and all others")))
}

// volumeUnprotected reports whether the PV lacks the attacher's finalizer, and the finalizer can still be added.
func (a attachment) volumeUnprotected() bool {
	return a.pv != nil && a.pv.DeletionTimestamp == nil && !slices.Contains(a.pv.Finalizers, finalizerOf(a.driver()))
}

func (a attachment) releasedForDeletion() bool {
	return a.pv != nil && a.pv.Status.Phase == corev1.VolumeReleased &&
		a.pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
}

// prepareAttach stores everything that a detach will need, before any cloud call. By the time of the detach, the Node,
// the CSINode and the PV may be gone.
func (a attachment) prepareAttach(now time.Time) engine.Step {
	instance := a.instance()
	if instance == "" && (a.sameMachine || !a.Status.Attached && a.Annotations[volume.AnnNodeUID] == "") {
		instance = a.registered
	}
	conflicting, conflicts := a.conflicting()
	switch {
	case a.Status.Attached && instance == "":
		return engine.Wait(reason.CloudAttached.Withf("Moorage cannot tell which machine %s is", a.where()))
	case a.Status.Attached, a.hasFinalizer() && a.instance() != "":
	case a.node == nil:
		return a.reportError(now, atOnce, nil, "the Node does not exist")
	case instance == "":
		return a.reportError(now, ifOverdue, nil,
			"the node plugin of %s has not registered there. Check that its pod runs on that node", a.driver())
	case conflicts:
		return a.waitForConflicting(conflicting, now)
	case a.releasedForDeletion(): // P2: the VolumeAttachment may be newer than the last check before the disk's deletion.
		return a.reportError(now, ifOverdue, nil, "its volume is released, and has reclaim policy Delete")
	}

	why := reason.CloudAttaching.Withf("noting that disk %s may be on node %q (%s) from now on",
		a.disk, a.Spec.NodeName, instance)
	finalizer := finalizerOf(a.driver())
	if a.volumeUnprotected() {
		return engine.Patch(a.pv, why, func(pv *corev1.PersistentVolume) { pv.Finalizers = append(pv.Finalizers, finalizer) })
	}
	return engine.Patch(a.VolumeAttachment, why, func(va *storagev1.VolumeAttachment) {
		va.Finalizers = append(without(va.Finalizers, finalizer), finalizer)
		metav1.SetMetaDataAnnotation(&va.ObjectMeta, volume.AnnInstance, string(instance))
		metav1.SetMetaDataAnnotation(&va.ObjectMeta, volume.AnnHandle, a.disk.Handle)
	})
}

// conflicting returns an attachment that has, or may have, a single-node disk on another machine (P4). Stock can leave
// two VolumeAttachments that both have the finalizer while neither is attached. The older one then has priority.
func (a attachment) conflicting() (attachment, bool) {
	mine := a.instance()
	if mine == "" {
		mine = a.registered
	}
	for _, other := range a.others {
		if a.multiNode && other.multiNode || other.instance() != "" && sameInstance(other.instance(), mine) {
			continue
		}
		older := other.CreationTimestamp.Before(&a.CreationTimestamp) ||
			other.CreationTimestamp.Equal(&a.CreationTimestamp) && other.Name < a.Name
		if other.Status.Attached && !other.deleted() ||
			other.hasFinalizer() && (other.deleted() || !a.hasFinalizer() || older) {
			return other, true
		}
	}
	return attachment{}, false
}

func (a attachment) waitForConflicting(conflicting attachment, now time.Time) engine.Step {
	if conflicting.deleted() {
		return a.reportError(now, ifOverdue, nil, "it is still being detached from %s. See VolumeAttachment %s (%s)",
			conflicting.where(), conflicting.Name, volume.TextDiskUnusable)
	}
	return a.reportError(now, atOnce, nil,
		"it can be on one node at a time, and %s has it through VolumeAttachment %s%s (%s)",
		conflicting.where(), conflicting.Name, volume.WhyNotShared(a.pv), volume.TextDiskUnusable)
}

// moveToNewMachine handles a node name that now belongs to another machine. In replace mode, package attachdetach
// deletes and recreates the VolumeAttachment. In beside mode, stock's controller does not notice the change, so the
// disk is moved under the same VolumeAttachment.
func (a attachment) moveToNewMachine(now time.Time) engine.Step {
	why := reason.CloudDetaching.Withf("disk %s was sent to %s, and that name now belongs to %s",
		a.disk, a.where(), a.registered)
	switch {
	case a.settings.Mode != config.Beside:
		return engine.Wait(why)
	case a.Status.Attached && !a.newMachine.Found:
		// Only the CSI plugin reports the new ID so far, and it may be wrong. Wait for the cloud to list the machine, because
		// stock forgets a VolumeAttachment once its status is corrected.
		why := reason.Confirming.Withf(
			"disk %s stays on %s: the node's plugin now gives the ID %s, which the cloud has not listed",
			a.disk, a.where(), a.registered)
		return waitFor(readings{{Instance: a.registered, After: a.newMachine.At.Add(maxPowerReadingAge)}}, why)
	case a.Status.Attached:
		return engine.PatchStatus(a.VolumeAttachment, why,
			func(va *storagev1.VolumeAttachment) { va.Status.Attached = false })
	case now.Before(a.statusMayLand):
		// P6: a late status write could say attached after the disk has been detached.
		return engine.WaitUntil(a.statusMayLand, why)
	default:
		return a.detach(now)
	}
}

func without(list []string, item string) []string {
	return slices.DeleteFunc(list, func(other string) bool { return other == item })
}
