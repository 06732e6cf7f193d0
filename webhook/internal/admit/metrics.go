package admit

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

type result string

const (
	admitted    result = "admitted"
	mutated     result = "mutated"
	warned      result = "warned"
	refused     result = "refused"
	wouldRefuse result = "would_refuse"
	unconfirmed result = "unconfirmed"
	malformed   result = "malformed"
	forbidden   result = "forbidden"
)

var (
	admissions = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "moorage_admissions_total",
		Help: "Admission reviews, by result: " +
			"admitted, mutated, warned, refused, would_refuse, unconfirmed, malformed or forbidden.",
	}, []string{"phase", "resource", "result"})

	duration = promauto.With(metrics.Registry).NewHistogramVec(prometheus.HistogramOpts{
		Name:    "moorage_admission_duration_seconds",
		Help:    "How long an admission review took, live reads included.",
		Buckets: []float64{.0001, .00025, .0005, .001, .0025, .01, .05, .25, 1, 2},
	}, []string{"phase"})
)
