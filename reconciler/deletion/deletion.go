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

// Workers spend most of their time in live reads that they share, in one cloud call, or in the queue of its rate limit.
const workers = 32

// Run returns the provision duty's second half, for every PV of the cloud's driver. The first half knows its clones.
func Run(clonesIn func(*cache.Cluster) Clones) duty.Run {
	return func(ctx context.Context, env duty.Env) { run(ctx, env, clonesIn(env.API.Cluster)) }
}

func run(ctx context.Context, env duty.Env, clonesOf Clones) {
	api, driver := env.API, env.Cloud.Driver()
	// heldByClone has the keys to wake when an intent changes.
	var heldByClone sync.Map
	controller := engine.New(env.Env, engine.Spec[volumeKey, snapshot]{
		Name: "delete", Workers: workers, Decide: decide,
		Tenant: func(key volumeKey) string { return volume.Tenant(api.Volumes.Get("", key.name)) },
		Gather: func(key volumeKey, pass engine.Pass) snapshot {
			heldByClone.Store(key, true) // Before the cache is read, so that no change is missed.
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
		for _, pv := range slices.DeleteFunc(api.VolumesHeldBy(holder),
			func(pv *corev1.PersistentVolume) bool { return !volume.ReleasedForDeletion(pv) }) {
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
func Explain(c *cache.Cluster, pv *corev1.PersistentVolume, clonesOf Clones, now time.Time) reason.Reason {
	s := gather(c, volume.DiskOf(pv).Driver, keyOf(pv), engine.Pass{}, clonesOf)
	if !s.arrived.IsZero() {
		s.arrived = pv.Status.LastPhaseTransitionTime.Time // Only the leader knows when it first saw that.
	}
	return decide(s, now).Why
}
