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

// zoneConflictSnapshot is an unscheduled pod that its volumes' zones keep off every node, or nothing.
type zoneConflictSnapshot struct {
	pod *corev1.Pod
	why reason.Reason
}

// reportZoneConflicts names the claims and zones on such pods (P9). No filter ever sees them: the scheduler's own
// plugins refuse them first, with a message that names neither. The webhook does not either, if the claims were bound
// after they came.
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
