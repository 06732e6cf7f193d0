package fakenode

import (
	"context"
	"slices"
	"strings"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// StartAttacher stands in for a driver's external-attacher: it reports each of the driver's VolumeAttachments attached
// or detached at once, and calls no cloud. While it is stopped, attaches and detaches stay pending.
func (f *Fleet) StartAttacher(driver string) (stop func()) {
	attachments := f.informers.Storage().V1().VolumeAttachments().Lister()
	f.informers.Start(f.ctx.Done())
	ctx, cancel := context.WithCancel(f.ctx)
	stopped := make(chan struct{})
	f.running.Go(func() {
		defer close(stopped)
		for sleep(ctx, 20*time.Millisecond) {
			all, _ := attachments.List(labels.Everything())
			for _, attachment := range all {
				if attachment.Spec.Attacher == driver {
					f.syncAttachment(attachment) // A failed write is retried in the next round.
				}
			}
		}
	})
	return func() {
		cancel()
		<-stopped
	}
}

func (f *Fleet) syncAttachment(cached *storagev1.VolumeAttachment) {
	finalizer := "external-attacher/" + strings.ReplaceAll(cached.Spec.Attacher, ".", "-")
	held, deleted := slices.Contains(cached.Finalizers, finalizer), cached.DeletionTimestamp != nil
	if !deleted && cached.Status.Attached || deleted && !held {
		return
	}
	client, attachment := f.client.StorageV1().VolumeAttachments(), cached.DeepCopy()
	var err error
	switch {
	case deleted:
		attachment.Finalizers = slices.DeleteFunc(attachment.Finalizers, func(name string) bool { return name == finalizer })
		_, _ = client.Update(f.ctx, attachment, metav1.UpdateOptions{})
		return
	case !held:
		attachment.Finalizers = append(attachment.Finalizers, finalizer)
		attachment, err = client.Update(f.ctx, attachment, metav1.UpdateOptions{})
		if err != nil {
			return
		}
	}
	attachment.Status.Attached = true
	_, _ = client.UpdateStatus(f.ctx, attachment, metav1.UpdateOptions{})
}
