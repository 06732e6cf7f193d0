package extender

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/placement"
	"moorage.dev/moorage/internal/reason"
)

// zoneConflictSnapshot holds an unscheduled pod that cannot run on any node because of its volumes' zones. It is empty
// for any other pod.
type zoneConflictSnapshot struct {
	pod *corev1.Pod
	why reason.Reason
}

// reportZoneConflicts raises an event that names the claims and zones on each pod with a zone conflict (P9). The filter
// never sees such a pod: the scheduler's own plugins refuse it first, with a message that names neither claims nor
// zones. The webhook also misses the conflict if the claims were bound after the pod was created.
func (e *extender) reportZoneConflicts(ctx context.Context, env engine.Env) {
	controller := engine.New(env, engine.Spec[cache.Ref, zoneConflictSnapshot]{
		Name: "split-pods", Workers: 1, Tenant: cache.Ref.Tenant, Gather: e.gatherZoneConflict, Decide: decideZoneConflict,
	})
	wake := func(pod *corev1.Pod) {
		if pod.Spec.NodeName == "" && len(pod.Spec.Volumes) > 0 {
			controller.Wake(cache.RefOf(pod))
		}
	}
	wakeUsers := func(namespace, claim string) {
		for _, pod := range e.cluster.PodsNaming(namespace, claim) {
			wake(pod)
		}
	}
	e.cluster.Pods.Each(ctx, wake)
	e.cluster.Claims.Each(ctx, func(claim *corev1.PersistentVolumeClaim) { wakeUsers(claim.Namespace, claim.Name) })
	e.cluster.Volumes.Each(ctx, func(pv *corev1.PersistentVolume) {
		if ref := pv.Spec.ClaimRef; ref != nil {
			wakeUsers(ref.Namespace, ref.Name)
		}
	})
	controller.Run(ctx)
}

func (e *extender) gatherZoneConflict(ref cache.Ref, _ engine.Pass) zoneConflictSnapshot {
	pod := e.cluster.Pods.Get(ref.Namespace, ref.Name)
	if pod == nil || pod.Spec.NodeName != "" {
		return zoneConflictSnapshot{}
	}
	plan := placement.Prepare(e.cluster, pod, placement.Options{ZoneMap: e.zoneMap})
	if why, found := plan.Conflict(); found {
		return zoneConflictSnapshot{pod, why}
	}
	if why, found := plan.Excluded(); found {
		return zoneConflictSnapshot{pod, why}
	}
	return zoneConflictSnapshot{}
}

func decideZoneConflict(s zoneConflictSnapshot, _ time.Time) engine.Step {
	if s.pod == nil {
		return engine.Done(reason.Settled.Withf("no zone keeps the pod from being scheduled"))
	}
	return engine.Wait(s.why).WithEvent(s.pod)
}
