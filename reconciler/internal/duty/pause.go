package duty

import (
	"context"
	"encoding/json"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"moorage.dev/moorage/internal/history"
	"moorage.dev/moorage/internal/pause"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/reconcile"
)

var paused = promauto.With(metrics.Registry).NewGauge(prometheus.GaugeOpts{
	Name: "moorage_paused",
	Help: "1 while the leader holds destructive steps, in a pause or after a restore of etcd. moorage_waiting counts those steps, under the reason Paused.",
})

// listEvery gathers a burst of held steps into few writes.
const listEvery = time.Second

type pauseSnapshot struct {
	stored    *corev1.ConfigMap
	held      []history.Entry
	lastWrite time.Time
}

// HeedingPause has a pause hold the destructive steps of some duties, and lists those steps in the pause's ConfigMap.
func HeedingPause(run Run) Run {
	return func(ctx context.Context, env Env) {
		var lister *reconcile.Controller[string, pauseSnapshot]
		env.Pause = reconcile.NewPause(env.Settings.Namespace, func() { lister.Wake(pause.ConfigMapName) })
		lister = reconcile.New(env.Env, reconcile.Spec[string, pauseSnapshot]{
			Name: "pause", Workers: 1, Decide: decideList,
			Gather: func(name string, pass reconcile.Pass) pauseSnapshot {
				s := pauseSnapshot{env.API.ConfigMaps.Get(env.Settings.Namespace, name), env.Pause.Held(), pass.Record.LastChange()}
				if pause.Of(s.stored).Holds(time.Now()) {
					paused.Set(1)
				} else {
					paused.Set(0)
				}
				return s
			},
		})
		defer paused.Set(0)
		env.API.ConfigMaps.Subscribe(ctx, func(old, current *corev1.ConfigMap) {
			if old != nil && old.Name == pause.ConfigMapName && pause.Of(old) != pause.Of(current) {
				env.Pause.WakeHeld()
			}
		})
		env.API.ConfigMaps.Each(ctx, func(stored *corev1.ConfigMap) {
			if stored.Name == pause.ConfigMapName {
				lister.Wake(stored.Name)
			}
		})
		Together(run, func(ctx context.Context, _ Env) { lister.Run(ctx) })(ctx, env)
	}
}

func decideList(s pauseSnapshot, now time.Time) reconcile.Step {
	found := pause.Of(s.stored)
	if !found.Holds(now) {
		return reconcile.Done(reason.Settled.Withf("there is no pause"))
	}
	text, _ := json.Marshal(pause.Held{Version: 1, Total: len(s.held), Steps: s.held[:min(len(s.held), pause.MaxListed)]}) // Plain data.
	why := reason.Settled.Withf("the pause holds %d steps", len(s.held))
	switch due := s.lastWrite.Add(listEvery); {
	case s.stored.Data[pause.HeldKey] == string(text):
		return reconcile.WaitUntil(found.Until, why)
	case now.Before(due):
		return reconcile.WaitUntil(due, why)
	default:
		return reconcile.Patch(s.stored, why, func(c *corev1.ConfigMap) { c.Data = labels.Merge(c.Data, labels.Set{pause.HeldKey: string(text)}) })
	}
}
