// Package deletion deletes the disks of released volumes, and then the volumes. It is the only place that deletes a
// disk.
package deletion

import (
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

// There are many workers because each mostly waits for a shared live read, a cloud call or the cloud's rate limit.
const workers = 32

// Run returns the half of the provision duty that deletes disks, for every PV of the cloud's driver. clonesIn comes
// from package provision, which knows which disks are being cloned.
func Run(clonesIn func(*cache.Cluster) Clones) duty.Run {
	return func(ctx context.Context, env duty.Env) { run(ctx, env, clonesIn(env.API.Cluster)) }
}

func run(ctx context.Context, env duty.Env, clonesOf Clones) {
	api, driver := env.API, env.Cloud.Driver()
	// heldByClone holds the keys to wake when a provisioning intent changes.
	var heldByClone sync.Map
	controller := engine.New(env.Env, engine.Spec[volumeKey, snapshot]{
		Name: "delete", Workers: workers, Decide: decide,
		Tenant: func(key volumeKey) string { return volume.Tenant(api.Volumes.Get("", key.name)) },
		Gather: func(key volumeKey, pass engine.Pass) snapshot {
			heldByClone.Store(key, true) // Store the key before reading the cache, so that no change is missed.
			s := gather(api.Cluster, driver, key, pass, clonesOf)
			if !slices.ContainsFunc(s.holders, func(h cache.Holder) bool { return h.Ref.Kind == cache.ConfigMap }) {
				heldByClone.Delete(key)
			}
			return s
		},
	})
	api.ConfigMaps.Subscribe(ctx, func(_, _ *corev1.ConfigMap) {
		for key := range heldByClone.Range {
			controller.Wake(key.(volumeKey))
		}
	})

	wakeHeld := func(holder cache.Object) {
		released := slices.DeleteFunc(api.VolumesHeldBy(holder), func(pv *corev1.PersistentVolume) bool {
			return !volume.ReleasedForDeletion(pv)
		})
		for _, pv := range released {
			controller.Wake(keyOf(pv))
		}
	}
	api.Volumes.Each(ctx, func(pv *corev1.PersistentVolume) {
		if volume.DiskOf(pv).Driver == driver {
			controller.Wake(keyOf(pv))
		}
		wakeHeld(pv) // Another driver's PV can name the same disk.
	})
	api.Claims.Changes(ctx, func(claim *corev1.PersistentVolumeClaim) { wakeHeld(claim) })
	// A pod, VolumeAttachment or Node can only unblock a deletion that its old version was blocking.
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

// Explain says why a PV's disk is not deleted yet. It needs a fresh list of the cluster, and does not call the cloud.
// The code is reason.Settled if the disk is not due for deletion.
func Explain(c *cache.Cluster, pv *corev1.PersistentVolume, clonesOf Clones, now time.Time) reason.Reason {
	s := gather(c, volume.DiskOf(pv).Driver, keyOf(pv), engine.Pass{}, clonesOf)
	if !s.earlyReleaseSeen.IsZero() {
		// Only the leader knows when it first saw the release, so use the PV's own timestamp.
		s.earlyReleaseSeen = pv.Status.LastPhaseTransitionTime.Time
	}
	return decide(s, now).Why
}
