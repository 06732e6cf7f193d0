package extender

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/guard"
	"moorage.dev/moorage/internal/placement"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/state"
)

// tellSnapshot is an unscheduled pod that its volumes' zones keep off every node, or nothing.
type tellSnapshot struct {
	pod *corev1.Pod
	why reason.Reason
}

// tellPods names the claims and zones on such pods (P9). No filter ever sees them: the scheduler's own plugins refuse
// them first, with a message that names neither. The webhook does not either, if the claims were bound after they came.
func (e *extender) tellPods(ctx context.Context, env guard.Env) {
	teller := guard.New(env, guard.Spec[state.Ref, tellSnapshot]{Name: "split-pods", Workers: 1, Gather: e.gatherTell, Decide: decideTell})
	wake := func(pod *corev1.Pod) {
		if pod.Spec.NodeName == "" && len(pod.Spec.Volumes) > 0 {
			teller.Wake(state.RefOf(pod))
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
	teller.Run(ctx)
}

func (e *extender) gatherTell(ref state.Ref, _ guard.Pass) tellSnapshot {
	pod := e.cluster.Pods.Get(ref.Namespace, ref.Name)
	if pod == nil || pod.Spec.NodeName != "" {
		return tellSnapshot{}
	}
	plan := placement.Prepare(e.cluster, pod, placement.Options{ZoneMap: e.zoneMap})
	if why, found := plan.Conflict(); found {
		return tellSnapshot{pod, why}
	}
	if why, found := plan.Excluded(); found {
		return tellSnapshot{pod, why}
	}
	return tellSnapshot{}
}

func decideTell(s tellSnapshot, _ time.Time) guard.Step {
	if s.pod == nil {
		return guard.Done(reason.Settled.Sayf("no zone keeps the pod from being scheduled"))
	}
	return guard.Wait(s.why).Tell(s.pod)
}
