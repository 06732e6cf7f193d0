// Package safeguard is the engine's Gate for destructive steps. It holds them during a pause and after a restore of
// etcd, and records those that are taken in the history.
package safeguard

import (
	"context"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/history"
	"moorage.dev/moorage/internal/records/pause"
	"moorage.dev/moorage/reconciler/duty"
)

var destructiveSteps = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
	Name: "moorage_destructive_steps_total",
	Help: "Steps that cannot be undone, by kind: " +
		"delete-disk, start-scrub, force-detach, delete-pod, drop-disk-record, stop-machine, end-undelete-window or " +
		"grow-disk.",
}, []string{"controller", "kind"})

// Protect wraps duties so that each destructive step is checked against the pause and against a restore of etcd, and is
// recorded in the history.
func Protect(restores *RestoreDetector, run duty.Run) duty.Run {
	return func(ctx context.Context, env duty.Env) {
		withHistory(ctx, env, func(record func(history.Entry)) {
			g := &gate{checkRestore: restores.Check, record: record}
			g.run(ctx, env, run)
		})
	}
}

// ProtectWithPauseOnly is Protect for the simulation, which has no Lease object and does not read the history.
func ProtectWithPauseOnly(run duty.Run) duty.Run {
	return func(ctx context.Context, env duty.Env) {
		g := &gate{checkRestore: func(context.Context) error { return nil }, record: func(history.Entry) {}}
		g.run(ctx, env, run)
	}
}

// gate is the engine.Gate that all controllers share during one leadership term.
type gate struct {
	checkRestore func(context.Context) error
	record       func(history.Entry)

	cluster   *cache.Cluster
	namespace string
	held      *heldSteps
}

func (g *gate) run(ctx context.Context, env duty.Env, duties duty.Run) {
	g.cluster, g.namespace, g.held = env.API.Cluster, env.Settings.Namespace, newHeldSteps()
	publish := g.held.followPause(ctx, env)
	env.Gate = g
	duty.Together(duties, publish)(ctx, env)
}

// Admit checks for a restore last, so that the check also covers the read of the pause.
func (g *gate) Admit(ctx context.Context, proposal engine.Proposal) (engine.Step, error) {
	step := g.checkPause(proposal)
	if erasesData(step.Harm) {
		return step, g.checkRestore(ctx)
	}
	return step, nil
}

func (g *gate) Taken(proposal engine.Proposal, unclear bool) {
	if !unclear {
		destructiveSteps.WithLabelValues(proposal.Key.Controller, string(proposal.Step.Harm)).Inc()
	}
	entry := entryFor(proposal)
	entry.Unclear = unclear
	g.record(entry)
}

// PassEnded keeps a held step listed while its controller is only reading the evidence again.
func (g *gate) PassEnded(key engine.Key, last engine.Step) {
	if code := last.Why.Code; code != reason.Paused && code != reason.Confirming {
		g.held.remove(key)
	}
}

// erasesData reports whether a step loses data if the cluster's objects are out of date. The steps of a failover rely
// on the cloud or on an operator instead, and growth erases nothing, so they continue after a restore of etcd.
func erasesData(harm engine.Harm) bool {
	return !slices.Contains([]engine.Harm{"", duty.ForcesDetach, duty.DeletesPod, duty.StopsMachine, duty.GrowsDisk}, harm)
}

// checkPause returns the proposed step if a live read has just found no pause. Otherwise it returns that read, or a
// wait. A pause in the cache needs no live read.
func (g *gate) checkPause(proposal engine.Proposal) engine.Step {
	g.held.watch(proposal) // Before the cache is read, so that the end of a pause is not missed.
	stored, confirmed := g.cluster.ConfigMaps.Confirmed(proposal.Live, g.namespace, pause.ConfigMapName)
	switch wait, held := waitForPause(stored, proposal.Step); {
	case held:
		g.held.markHeld(proposal)
		return wait
	case !confirmed:
		return readPause(g.namespace)
	default:
		return proposal.Step
	}
}

func readPause(namespace string) engine.Step {
	return engine.Read(cache.Ref{Kind: cache.ConfigMap, Namespace: namespace, Name: pause.ConfigMapName})
}

// waitForPause reports whether the stored pause, which may be nil, holds a step. If so, it returns the wait that
// replaces the step.
func waitForPause(stored *corev1.ConfigMap, step engine.Step) (wait engine.Step, held bool) {
	found := pause.Of(stored)
	if !erasesData(step.Harm) {
		found = found.Requested()
	}
	if !found.Holds(time.Now()) {
		return engine.Step{}, false
	}
	why := reason.Paused.Withf("Moorage is paused %s, and holds this step: %s", found.End(), step.Why.Message)
	wait = engine.WaitUntil(found.Until, why)
	for _, event := range step.Events {
		wait = wait.WithEvent(event.On)
	}
	if step.Old != nil {
		wait = wait.WithEvent(step.Old)
	}
	return wait, true
}
