package attachdetach

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/volume"
)

// Wakers are told of the keys to decide again.
type Wakers struct {
	Disk func(volume.Disk)
	Node func(string)
	Pod  func(cache.Ref)
}

// Watch wakes each key now, and again whenever something that it is decided on changes.
func Watch(ctx context.Context, c *cache.Cluster, wake Wakers) {
	w := watcher{c, wake}
	c.Pods.Each(ctx, w.pod)
	c.Attachments.Each(ctx, w.attachment)
	c.Claims.Changes(ctx, func(claim *corev1.PersistentVolumeClaim) { w.volume(c.Volumes.Get("", claim.Spec.VolumeName)) })
	c.Volumes.Changes(ctx, w.volume)
	c.Nodes.Subscribe(ctx, w.node)
	c.CSINodes.Changes(ctx, func(csiNode *storagev1.CSINode) { w.allOn(csiNode.Name) })
	c.Drivers.Subscribe(ctx, func(_, _ *storagev1.CSIDriver) {
		for _, node := range c.Nodes.List() {
			w.allOn(node.Name)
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

func (w watcher) disk(disk volume.Disk) {
	if !disk.IsZero() {
		w.wake.Disk(disk.Canonical())
	}
}

func (w watcher) pod(pod *corev1.Pod) {
	if pod.Spec.NodeName == "" || len(pod.Spec.Volumes) == 0 {
		return
	}
	for _, disk := range w.cluster.DisksOf(pod) {
		w.disk(disk)
	}
	w.podIfWaiting(pod)
}

func (w watcher) podIfWaiting(pod *corev1.Pod) {
	if pod.Spec.NodeName != "" && pod.Status.Phase == corev1.PodPending {
		w.wake.Pod(cache.RefOf(pod))
	}
}

func (w watcher) attachment(va *storagev1.VolumeAttachment) {
	w.disk(w.cluster.DiskOf(va))
	w.wake.Node(va.Spec.NodeName)
}

func (w watcher) volume(pv *corev1.PersistentVolume) {
	if pv == nil {
		return
	}
	w.disk(volume.DiskOf(pv))
	for _, va := range w.cluster.AttachmentsNaming(pv.Name) {
		w.attachment(va)
	}
	if ref := pv.Spec.ClaimRef; ref != nil {
		for _, pod := range w.cluster.PodsNaming(ref.Namespace, ref.Name) {
			w.podIfWaiting(pod)
		}
	}
}

func (w watcher) node(old, current *corev1.Node) {
	name := cmp.Or(old, current).Name
	if old == nil || current == nil || nodeStateOf(old) != nodeStateOf(current) {
		w.allOn(name)
		return
	}
	w.wake.Node(name)
	for _, disk := range append(volume.NamedBy(old), volume.NamedBy(current)...) {
		if disk.InUseOn(old) != disk.InUseOn(current) || disk.ReportedOn(old) != disk.ReportedOn(current) {
			w.disk(disk)
		}
	}
}

func (w watcher) allOn(node string) {
	w.wake.Node(node)
	for _, pod := range w.cluster.PodsOn(node) {
		w.pod(pod)
	}
	for _, va := range w.cluster.AttachmentsOn(node) {
		w.attachment(va)
	}
}
