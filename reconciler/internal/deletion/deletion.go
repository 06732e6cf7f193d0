// Package deletion deletes the disks of released volumes, and then the volumes. It is the only place that deletes a disk.
package deletion

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/reconcile"
	"moorage.dev/moorage/internal/state"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/internal/duty"
)

// Workers spend most of their time in one cloud call, or in the queue of its rate limit.
const workers = 16

// Run is the provision duty's second half, for every PV of the cloud's driver.
func Run(ctx context.Context, env duty.Env) {
	api, driver := env.API, env.Cloud.Driver()
	controller := reconcile.New(env.Env, reconcile.Spec[volumeKey, snapshot]{
		Name: "delete", Workers: workers, Decide: decide,
		Gather: func(key volumeKey, pass reconcile.Pass) snapshot { return gather(api.Cluster, driver, key, pass) },
	})

	wakeHeld := func(holder state.Object) {
		for _, pv := range slices.DeleteFunc(api.VolumesHeldBy(holder), func(pv *corev1.PersistentVolume) bool { return !releasedForDeletion(pv) }) {
			controller.Wake(keyOf(pv))
		}
	}
	api.Volumes.Each(ctx, func(pv *corev1.PersistentVolume) {
		if volume.DiskOf(pv).Driver == driver {
			controller.Wake(keyOf(pv))
			wakeHeld(pv)
		}
	})
	api.Claims.Changes(ctx, func(claim *corev1.PersistentVolumeClaim) { wakeHeld(claim) })
	// Only the old version of these can have been a holder.
	api.Pods.Subscribe(ctx, func(old, _ *corev1.Pod) {
		if old != nil {
			wakeHeld(old)
		}
	})
	api.Attachments.Subscribe(ctx, func(old, _ *storagev1.VolumeAttachment) {
		if old != nil {
			wakeHeld(old)
		}
	})
	api.Nodes.Subscribe(ctx, func(old, current *corev1.Node) {
		if old != nil && (current == nil || !slices.Equal(old.Status.VolumesInUse, current.Status.VolumesInUse)) {
			wakeHeld(old)
		}
	})
	controller.Run(ctx)
}

// Explain says why a PV's disk is not deleted yet, from a fresh list of the cluster and with no call to the cloud. The
// code is reason.Settled if that is not due.
func Explain(c *state.Cluster, pv *corev1.PersistentVolume, now time.Time) reason.Reason {
	return decide(gather(c, volume.DiskOf(pv).Driver, keyOf(pv), reconcile.Pass{}), now).Why
}
