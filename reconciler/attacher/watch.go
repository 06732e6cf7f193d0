package attacher

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"moorage.dev/moorage/internal/volume"
)

// watch subscribes to the cache, and wakes the disks that each change affects.
func (e *attacher) watch(ctx context.Context) {
	e.API.Attachments.Subscribe(ctx, func(old, current *storagev1.VolumeAttachment) {
		if old != nil && (current == nil || current.UID != old.UID) {
			e.handleAttachmentGone(old)
		}
	})
	e.API.Attachments.Each(ctx, e.wake)
	e.API.Volumes.Each(ctx, func(pv *corev1.PersistentVolume) {
		if disk := volume.DiskOf(pv); pv.DeletionTimestamp != nil && disk.Driver == e.Cloud.Driver() {
			e.controller.Wake(key{disk: disk.Canonical()})
		}
		for _, va := range e.API.AttachmentsNaming(pv.Name) {
			e.wake(va)
		}
	})
	e.API.CSINodes.Each(ctx, func(csiNode *storagev1.CSINode) { e.wakeOn(csiNode.Name, always) })
	e.API.Nodes.Subscribe(ctx, func(old, current *corev1.Node) {
		switch {
		case old == nil:
			e.wakeOn(current.Name, always)
		case current == nil || current.UID != old.UID:
			e.handleNodeGone(old)
		default:
			e.wakeOn(current.Name, unsettled)
		}
	})
	e.API.Pods.Each(ctx, func(pod *corev1.Pod) {
		if len(pod.Spec.Volumes) > 0 {
			e.wakeOn(pod.Spec.NodeName, unsettled)
		}
	})
}

func always(*storagev1.VolumeAttachment) bool { return true }

func unsettled(va *storagev1.VolumeAttachment) bool {
	return va.DeletionTimestamp != nil || !va.Status.Attached
}

func (e *attacher) wake(va *storagev1.VolumeAttachment) {
	if va.Spec.Attacher == string(e.Cloud.Driver()) {
		e.controller.Wake(keyOf(e.API.Cluster, va))
	}
}

func (e *attacher) wakeOn(node string, which func(*storagev1.VolumeAttachment) bool) {
	for _, va := range e.API.AttachmentsOn(node) {
		if which(va) {
			e.wake(va)
		}
	}
}

// handleAttachmentGone wakes the disk of the PV that the deleted VolumeAttachment named. It also retries the attaches
// that were refused because the same machine had no free slot.
func (e *attacher) handleAttachmentGone(gone *storagev1.VolumeAttachment) {
	e.leftUnused.Delete(gone.UID)
	if name := gone.Spec.Source.PersistentVolumeName; name != nil {
		if disk := volume.DiskOf(e.API.Volumes.Get("", *name)); disk.Driver == e.Cloud.Driver() {
			e.controller.Wake(key{disk: disk.Canonical()})
		}
	}
	for _, va := range e.API.AttachmentsOn(gone.Spec.NodeName) {
		if volume.RefusedAsFull(va) && va.Spec.Attacher == string(e.Cloud.Driver()) {
			e.controller.RetryNow(keyOf(e.API.Cluster, va))
		}
	}
}

// handleNodeGone remembers which disks the kubelet was not using, because volumesInUse is lost with the Node. If the
// Node was not Ready, its volumesInUse may be out of date and is not trusted (P5).
func (e *attacher) handleNodeGone(node *corev1.Node) {
	for _, va := range e.API.AttachmentsOn(node.Name) {
		if volume.SameMachine(va, node, e.API.CSINodes.Get("", node.Name)) {
			if disk := e.API.DiskOf(va); leftUnused(disk, node) {
				e.leftUnused.Store(va.UID, true)
			} else {
				e.leftUnused.Delete(va.UID)
			}
		}
		e.wake(va)
	}
}

func leftUnused(disk volume.Disk, node *corev1.Node) bool {
	return !disk.IsZero() && volume.Ready(node) && !disk.InUseOn(node)
}
