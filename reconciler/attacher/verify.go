package attacher

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// verifyAttached rechecks an attached disk that drift detection did not find on its machine, and corrects the
// VolumeAttachment's status. An ordinary attach follows, which never detaches the disk from another machine.
func (a attachment) verifyAttached() engine.Step {
	entry, listed := a.view.entry(a.instance())
	moved := listed && a.traits.MountsByDevice && entry.Device != a.Status.AttachmentMetadata[a.traits.DeviceKey]
	switch {
	// A disk that the cloud does not list at all is only reported. Wrong credentials would look the same, for every disk.
	case a.view.Err != nil, a.view.Missing(), listed && !moved, volume.MarkOf(a.VolumeAttachment) != "":
		return engine.Done(reason.Settled.Withf("the record of disk %s on %s stays as it is", a.disk, a.where()))
	case !a.view.stable():
		return waitFor(a.nextReading(), reason.Confirming.Withf("checking whether disk %s is still on %s", a.disk, a.where()))
	case moved && entry.State != cloud.Attached:
		return engine.Done(reason.Settled.Withf("somebody else is moving disk %s on %s", a.disk, a.where()))
	case a.lostMounts() != "" && a.lostMounts() != a.Annotations[volume.AnnLostMounts]:
		why := reason.Confirming.Withf(
			"noting the pods that had disk %s mounted on %s, as nothing else would show it once the disk is back",
			a.disk, a.where())
		return engine.Patch(a.VolumeAttachment, why, func(va *storagev1.VolumeAttachment) {
			metav1.SetMetaDataAnnotation(&va.ObjectMeta, volume.AnnLostMounts, a.lostMounts())
		})
	case moved:
		return a.withUserEvents(a.recordAttached(entry, reason.DiskDetachedOutside.Withf(
			"disk %s was detached from %s outside Kubernetes, and is back as %s. Restart any pod that had it mounted",
			a.disk, a.where(), entry.Device)))
	}
	why := reason.DiskDetachedOutside.Withf(
		"disk %s was detached from %s outside Kubernetes. Moorage attaches it again once it is free. "+
			"Restart any pod that had it mounted: the old mount does not recover", a.disk, a.where())
	return a.withUserEvents(engine.PatchStatus(a.VolumeAttachment, why,
		func(va *storagev1.VolumeAttachment) { va.Status.Attached = false }))
}

func (a attachment) lostMounts() string {
	var uids []string
	for _, pod := range a.pods {
		if pod.Status.Phase == corev1.PodRunning {
			uids = append(uids, string(pod.UID))
		}
	}
	slices.Sort(uids)
	return strings.Join(uids, ",")
}

// droppedByStock reports whether stock's controller has forgotten a VolumeAttachment whose status Moorage corrected.
// Stock treats a VolumeAttachment that is no longer attached as gone, and never deletes it. The VolumeAttachment would
// then keep the disk from every other node forever.
func (a attachment) droppedByStock() bool {
	dropped := a.settings.Mode == config.Beside && a.everAttached() && !a.Status.Attached && len(a.pods) == 0 &&
		!a.disk.ReportedOn(a.node)
	return dropped &&
		(a.node == nil || slices.ContainsFunc(a.others, func(other attachment) bool { return !other.deleted() }))
}

func (a attachment) withUserEvents(step engine.Step) engine.Step {
	if a.pv != nil {
		step = step.WithEvent(a.pv)
	}
	for _, pod := range a.pods {
		step = step.WithEvent(pod)
	}
	return step.WithEvent(a.VolumeAttachment)
}
