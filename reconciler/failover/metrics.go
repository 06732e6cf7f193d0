package failover

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/reconciler/nodehealth"
)

var (
	failovers = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "moorage_failovers_total",
		Help: "Failovers of nodes, by stage: started, finished or called_off.",
	}, []string{"stage"})
	forcedSteps = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "moorage_failover_forced_steps_total",
		Help: "What was forced on machines that are off, by step: " +
			"delete_pod, fail_pod, clear_volumes_in_use or delete_attachment.",
	}, []string{"step"})
	waiting = promauto.With(metrics.Registry).NewGaugeVec(prometheus.GaugeOpts{
		Name: "moorage_failover_machines",
		Help: "Silent machines that have disks, by state: under_way, no_proof, capped, opted_out or not_enabled.",
	}, []string{"state"})
	detection = promauto.With(metrics.Registry).NewHistogram(prometheus.HistogramOpts{
		Name:    "moorage_failover_detection_seconds",
		Help:    "Time from a node's last heartbeat to the start of its failover.",
		Buckets: []float64{12, 15, 20, 25, 30, 45, 60, 120, 300, 900, 3600},
	})
)

// stepMetrics turns steps into metrics. Its series exist from the start of a term, so that the first failover shows as
// an increase.
type stepMetrics struct {
	counters map[reason.Code]prometheus.Counter
	gauges   map[reason.Code]prometheus.Gauge

	mu     sync.Mutex
	states map[Machine]prometheus.Gauge
}

func newStepMetrics() *stepMetrics {
	return &stepMetrics{
		counters: map[reason.Code]prometheus.Counter{
			reason.FailoverStarted:     failovers.WithLabelValues("started"),
			reason.FailoverFinished:    failovers.WithLabelValues("finished"),
			reason.FailoverCalledOff:   failovers.WithLabelValues("called_off"),
			reason.PodForceDeleted:     forcedSteps.WithLabelValues("delete_pod"),
			reason.PodMarkedFailed:     forcedSteps.WithLabelValues("fail_pod"),
			reason.VolumesInUseCleared: forcedSteps.WithLabelValues("clear_volumes_in_use"),
			reason.AttachmentAbandoned: forcedSteps.WithLabelValues("delete_attachment"),
		},
		gauges: map[reason.Code]prometheus.Gauge{
			reason.FailoverUnderWay:   waiting.WithLabelValues("under_way"),
			reason.FailoverHeld:       waiting.WithLabelValues("no_proof"),
			reason.FailoverCapped:     waiting.WithLabelValues("capped"),
			reason.FailoverOptedOut:   waiting.WithLabelValues("opted_out"),
			reason.FailoverNotEnabled: waiting.WithLabelValues("not_enabled"),
		},
		states: map[Machine]prometheus.Gauge{},
	}
}

func (t *stepMetrics) recordStep(m Machine, step engine.Step, heartbeat nodehealth.Heartbeat) {
	code := step.Why.Code
	if code == reason.FailoverStarted {
		detection.Observe(time.Since(heartbeat.Last).Seconds())
	}
	if counter, counted := t.counters[code]; counted {
		counter.Inc()
		code = reason.FailoverUnderWay
	}
	if code == reason.Confirming {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if before, was := t.states[m]; was {
		before.Dec()
		delete(t.states, m)
	}
	if gauge, shown := t.gauges[code]; shown {
		gauge.Inc()
		t.states[m] = gauge
	}
}

// machinesIn returns the machines that are waiting with the given reason.
func (t *stepMetrics) machinesIn(code reason.Code) (machines []Machine) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for m, gauge := range t.states {
		if gauge == t.gauges[code] {
			machines = append(machines, m)
		}
	}
	return machines
}

// reset zeroes the gauges at the end of a term, because only the leader tracks machines.
func (t *stepMetrics) reset() {
	for _, gauge := range t.gauges {
		gauge.Set(0)
	}
}
