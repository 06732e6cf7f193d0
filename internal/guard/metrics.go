package guard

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

func (c *Controller[K, S]) count(step Step, r result) {
	steps.WithLabelValues(c.spec.Name, string(step.Verb), string(r)).Inc()
}
