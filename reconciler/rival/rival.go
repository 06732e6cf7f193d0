// Package rival raises events while a sidecar's Lease in another namespace blocks a duty. If a real sidecar holds that
// Lease, it does the work, and nothing waits long enough to get an event. Otherwise these events are the only sign of
// the problem on users' objects.
package rival

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

type snapshot struct {
	duty config.Duty
	// waiting are the objects that wait for the duty, and reportAt is when they have waited too long.
	waiting  []cache.Object
	reportAt time.Time
}

// Report raises the events for one duty until ctx ends.
func Report(ctx context.Context, env duty.Env, name config.Duty) {
	driver := env.Cloud.Driver()
	controller := engine.New(env.Env, engine.Spec[cache.Ref, snapshot]{
		Name: "rival-" + string(name), Workers: 1, Decide: decide,
		Tenant: func(key cache.Ref) string { return key.Namespace },
		Gather: func(key cache.Ref, pass engine.Pass) snapshot {
			s := snapshot{duty: name, waiting: findWaiting(env.API.Cluster, driver, key)}
			if len(s.waiting) > 0 {
				s.reportAt = pass.Record.Since("waiting").Add(env.Settings.StuckAfter)
			}
			return s
		},
	})
	if name == config.Attach {
		env.API.Attachments.Each(ctx, func(va *storagev1.VolumeAttachment) { controller.Wake(cache.RefOf(va)) })
	} else {
		env.API.Claims.Each(ctx, func(claim *corev1.PersistentVolumeClaim) { controller.Wake(cache.RefOf(claim)) })
		env.API.Volumes.Each(ctx, func(pv *corev1.PersistentVolume) { controller.Wake(cache.RefOf(pv)) })
	}
	controller.Run(ctx)
}

// findWaiting returns the objects that are blocked, if the key's object needs work from one of the driver's sidecars.
func findWaiting(c *cache.Cluster, driver cloud.Driver, key cache.Ref) []cache.Object {
	switch key.Kind {
	case cache.Claim:
		claim := c.Claims.Get(key.Namespace, key.Name)
		if claim != nil && volume.AsksProvisioner(claim, driver) {
			return []cache.Object{claim}
		}
	case cache.Volume:
		pv := c.Volumes.Get("", key.Name)
		if pv != nil && volume.ReleasedForDeletion(pv) && volume.DeletedBy(pv, driver) {
			return []cache.Object{pv}
		}
	default:
		va := c.Attachments.Get("", key.Name)
		if va != nil && va.Spec.Attacher == string(driver) && (!va.Status.Attached || va.DeletionTimestamp != nil) {
			return append(findPendingPods(c, va), va)
		}
	}
	return nil
}

func findPendingPods(c *cache.Cluster, va *storagev1.VolumeAttachment) (pods []cache.Object) {
	for _, use := range c.UsesOf(c.DiskOf(va)) {
		if use.Pod.Status.Phase == corev1.PodPending {
			pods = append(pods, use.Pod)
		}
	}
	return pods
}

func decide(s snapshot, now time.Time) engine.Step {
	if len(s.waiting) == 0 {
		return engine.Done(reason.Settled.Withf("nothing waits for the duty %s", s.duty))
	}
	// Tenants read this event, so it does not name the other namespace.
	why := reason.SidecarLeaseElsewhere.Withf(
		"Moorage has stopped its duty %s, because the CSI sidecar's Lease is held in another namespace, "+
			"and no sidecar has done the work. "+
			"Ask a cluster administrator to run moorage doctor, which names that namespace and the fix", s.duty)
	if now.Before(s.reportAt) {
		return engine.WaitUntil(s.reportAt, why)
	}
	return engine.Wait(why).WithEvent(s.waiting...)
}
