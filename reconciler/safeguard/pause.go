package safeguard

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/history"
	"moorage.dev/moorage/internal/records/pause"
	"moorage.dev/moorage/reconciler/duty"
)

var paused = promauto.With(metrics.Registry).NewGauge(prometheus.GaugeOpts{
	Name: "moorage_paused",
	Help: "1 while the leader holds destructive steps, in a pause or after a restore of etcd. " +
		"moorage_waiting counts those steps, under the reason Paused.",
})

// listEvery is the shortest time between two writes of the held steps, so that a burst of them causes few writes.
const listEvery = time.Second

type pauseSnapshot struct {
	stored    *corev1.ConfigMap
	held      []history.Entry
	lastWrite time.Time
}

// followPause wakes the held keys whenever the pause changes. It returns the duty that lists the held steps in the
// pause's ConfigMap.
func (h *heldSteps) followPause(ctx context.Context, env duty.Env) duty.Run {
	lister := engine.New(env.Env, engine.Spec[string, pauseSnapshot]{
		Name: "pause", Workers: 1, Decide: decideList,
		Gather: func(name string, pass engine.Pass) pauseSnapshot {
			s := pauseSnapshot{env.API.ConfigMaps.Get(env.Settings.Namespace, name), h.entries(), pass.Record.LastChange()}
			if pause.Of(s.stored).Holds(time.Now()) {
				paused.Set(1)
			} else {
				paused.Set(0)
			}
			return s
		},
	})
	h.changed = func() { lister.Wake(pause.ConfigMapName) }
	env.API.ConfigMaps.Subscribe(ctx, func(old, current *corev1.ConfigMap) {
		if old != nil && old.Name == pause.ConfigMapName && pause.Of(old) != pause.Of(current) {
			h.wakeAll()
		}
	})
	env.API.ConfigMaps.Each(ctx, func(stored *corev1.ConfigMap) {
		if stored.Name == pause.ConfigMapName {
			lister.Wake(stored.Name)
		}
	})
	return func(ctx context.Context, _ duty.Env) {
		defer paused.Set(0)
		lister.Run(ctx)
	}
}

func decideList(s pauseSnapshot, now time.Time) engine.Step {
	found := pause.Of(s.stored)
	if !found.Holds(now) {
		return engine.Done(reason.Settled.Withf("there is no pause"))
	}
	text := pause.EncodeHeld(s.held)
	why := reason.Settled.Withf("the pause holds %d steps", len(s.held))
	switch due := s.lastWrite.Add(listEvery); {
	case s.stored.Data[pause.HeldKey] == text:
		return engine.WaitUntil(found.Until, why)
	case now.Before(due):
		return engine.WaitUntil(due, why)
	default:
		return engine.Patch(s.stored, why,
			func(c *corev1.ConfigMap) { c.Data = labels.Merge(c.Data, labels.Set{pause.HeldKey: text}) })
	}
}
