package engine

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

type result string

const (
	resultOK       result = "ok"
	resultConflict result = "conflict"
	resultError    result = "error"
)

var steps = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
	Name: "moorage_steps_total",
	Help: "Live reads, API writes and cloud calls that the controllers made, by result: ok, conflict or error.",
}, []string{"controller", "verb", "result"})

var settleDuration = promauto.With(metrics.Registry).NewHistogramVec(prometheus.HistogramOpts{
	Name:    "moorage_settle_duration_seconds",
	Help:    "How long an object took from needing something to having it, waits included.",
	Buckets: prometheus.ExponentialBuckets(0.005, 3, 13),
}, []string{"controller"})

var (
	waiting = prometheus.NewDesc("moorage_waiting",
		"Objects that wait, by the reason on their events. Trouble is true where somebody may have to step in.",
		[]string{"controller", "reason", "trouble"}, nil)
	oldestWait = prometheus.NewDesc("moorage_oldest_wait_seconds",
		"How long the oldest waiting object has waited for that reason, counted from this leader's start at most.",
		[]string{"controller", "reason", "trouble"}, nil)
)

func (c *Controller[K, S]) countStep(step Step, r result) {
	steps.WithLabelValues(c.spec.Name, string(step.Verb), string(r)).Inc()
}
