package extender

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"moorage.dev/moorage/internal/reason"
)

var (
	requests = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "moorage_extender_requests_total",
		Help: "Requests to the scheduler extender, by verb and HTTP status.",
	}, []string{"verb", "code"})
	durations = promauto.With(metrics.Registry).NewHistogramVec(prometheus.HistogramOpts{
		Name:    "moorage_extender_request_duration_seconds",
		Help:    "How long the scheduler extender took to answer, by verb.",
		Buckets: prometheus.ExponentialBuckets(0.0001, 3, 11),
	}, []string{"verb"})
	refusals = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "moorage_extender_refused_nodes_total",
		Help: "Nodes that the scheduler extender refused for a pod, by verb and reason.",
	}, []string{"verb", "reason"})
	waitingPods = promauto.With(metrics.Registry).NewGauge(prometheus.GaugeOpts{
		Name: "moorage_extender_waiting_pods",
		Help: "Pods for which the scheduler extender refused every node, and that it will wake.",
	})
)

// refusalCounts counts the refused nodes of one request by reason, and builds each reason's text only once.
type refusalCounts map[*reason.Reason]*refusal

type refusal struct {
	text  string
	nodes int
}

// addNode counts one refused node, and returns the text for the scheduler.
func (t refusalCounts) addNode(why *reason.Reason) string {
	r := t[why]
	if r == nil {
		r = &refusal{text: why.Message + refusalSuffix}
		t[why] = r
	}
	r.nodes++
	return r.text
}

func (t refusalCounts) recordMetrics(v verb) {
	for why, r := range t {
		refusals.WithLabelValues(string(v), why.Name).Add(float64(r.nodes))
	}
}
