package provision

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"moorage.dev/moorage/internal/reconcile"
	"moorage.dev/moorage/internal/state"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/internal/duty"
)

// deleteVolumes runs decideReclaim for every PV of the cloud's driver.
func deleteVolumes(ctx context.Context, env duty.Env) {
	var (
		api, driver = env.API, env.Cloud.Driver()
		memories    table[volumeKey, memory]
		controller  *reconcile.Controller[volumeKey, reclaim]
	)
	keyOf := func(pv *corev1.PersistentVolume) volumeKey { return volumeKey{pv.Name, pv.UID} }
	controller = reconcile.New(env.Env, reconcile.Spec[volumeKey, reclaim]{
		Name: "delete", Workers: volumeWorkers,
		Gather: func(key volumeKey, pass reconcile.Pass) reclaim {
			r := gatherReclaim(api.Cluster, driver, key, pass.Live, memories.get(key), env.Poller.Disks.Latest)
			if r.pv == nil || !releasedForDeletion(r.pv) {
				memories.forget(key)
			}
			return r
		},
		Decide: func(r reclaim, now time.Time) reconcile.Step {
			step := decideReclaim(r, now)
			arm(env, step, func() { controller.Wake(keyOf(r.pv)) })
			return step
		},
		Call: func(ctx context.Context, key volumeKey, action reconcile.Action) error {
			m, err := perform(ctx, env.Cloud, api.Client, time.Now, memories.get(key), action)
			memories.set(key, m)
			return err
		},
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
