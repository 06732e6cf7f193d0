package attachdetach

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/volume"
)

// Wakers are the functions that queue a key to be decided again.
type Wakers struct {
	Disk func(volume.Disk)
	Node func(string)
	Pod  func(cache.Ref)
}

// Watch wakes each key now, and again whenever an input to the key's decision changes.
func Watch(ctx context.Context, c *cache.Cluster, wake Wakers) {
	w := watcher{c, wake}
	c.Pods.Each(ctx, w.wakeForPod)
	c.Attachments.Each(ctx, w.wakeForAttachment)
	c.Claims.Changes(ctx, func(claim *corev1.PersistentVolumeClaim) {
		w.wakeForVolume(c.Volumes.Get("", claim.Spec.VolumeName))
	})
	c.Volumes.Changes(ctx, w.wakeForVolume)
	c.Nodes.Subscribe(ctx, w.wakeForNode)
	c.CSINodes.Changes(ctx, func(csiNode *storagev1.CSINode) { w.wakeAllOnNode(csiNode.Name) })
	c.Drivers.Subscribe(ctx, func(_, _ *storagev1.CSIDriver) {
		for _, node := range c.Nodes.List() {
			w.wakeAllOnNode(node.Name)
		}
	})
	for _, node := range c.Nodes.List() {
		wake.Node(node.Name)
	}
}

type watcher struct {
	cluster *cache.Cluster
	wake    Wakers
}

func (w watcher) wakeDisk(disk volume.Disk) {
	if !disk.IsZero() {
		w.wake.Disk(disk.Canonical())
	}
}

func (w watcher) wakeForPod(pod *corev1.Pod) {
	if pod.Spec.NodeName == "" || len(pod.Spec.Volumes) == 0 {
		return
	}
	for _, disk := range w.cluster.DisksOf(pod) {
		w.wakeDisk(disk)
	}
	w.wakePodIfPending(pod)
}

func (w watcher) wakePodIfPending(pod *corev1.Pod) {
	if pod.Spec.NodeName != "" && pod.Status.Phase == corev1.PodPending {
		w.wake.Pod(cache.RefOf(pod))
	}
}

func (w watcher) wakeForAttachment(va *storagev1.VolumeAttachment) {
	w.wakeDisk(w.cluster.DiskOf(va))
	w.wake.Node(va.Spec.NodeName)
}

func (w watcher) wakeForVolume(pv *corev1.PersistentVolume) {
	if pv == nil {
		return
	}
	w.wakeDisk(volume.DiskOf(pv))
	for _, va := range w.cluster.AttachmentsNaming(pv.Name) {
		w.wakeForAttachment(va)
	}
	if ref := pv.Spec.ClaimRef; ref != nil {
		for _, pod := range w.cluster.PodsNaming(ref.Namespace, ref.Name) {
			w.wakePodIfPending(pod)
		}
	}
}

func (w watcher) wakeForNode(old, current *corev1.Node) {
	name := cmp.Or(old, current).Name
	if old == nil || current == nil || nodeStateOf(old) != nodeStateOf(current) {
		w.wakeAllOnNode(name)
		return
	}
	w.wake.Node(name)
	for _, disk := range append(volume.NamedBy(old), volume.NamedBy(current)...) {
		if disk.InUseOn(old) != disk.InUseOn(current) || disk.ReportedOn(old) != disk.ReportedOn(current) {
			w.wakeDisk(disk)
		}
	}
}

func (w watcher) wakeAllOnNode(node string) {
	w.wake.Node(node)
	for _, pod := range w.cluster.PodsOn(node) {
		w.wakeForPod(pod)
	}
	for _, va := range w.cluster.AttachmentsOn(node) {
		w.wakeForAttachment(va)
	}
}
