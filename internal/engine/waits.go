package engine

import (
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"moorage.dev/moorage/internal/reason"
)

// waits tracks why each of a controller's keys is waiting. It is used only for metrics, never for a decision.
type waits[K comparable] struct {
	controller string
	mu         sync.Mutex
	open       map[K]wait
}

type wait struct {
	why reason.Code
	// began is when the key stopped being settled. since is when the key started to wait for the current reason.
	began, since time.Time
}

// recordPass records the outcome of a pass that began at start. acted is true if the pass attempted a write or a call.
func (w *waits[K]) recordPass(key K, start time.Time, last Step, err error, acted bool) {
	why := last.Why.Code
	if err != nil && !why.Trouble {
		why = reason.Retrying
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	earlier, waited := w.open[key]
	if !waited {
		earlier.began = start
	}
	if err == nil && (last.Verb == VerbDone || why == reason.Settled) {
		delete(w.open, key)
		if waited || acted {
			settleDuration.WithLabelValues(w.controller).Observe(time.Since(earlier.began).Seconds())
		}
		return
	}
	if earlier.why != why {
		earlier.why, earlier.since = why, time.Now()
	}
	w.open[key] = earlier
}

func (w *waits[K]) collect(out chan<- prometheus.Metric) {
	counts, oldest := map[reason.Code]float64{}, map[reason.Code]time.Duration{}
	w.mu.Lock()
	for _, open := range w.open {
		counts[open.why]++
		oldest[open.why] = max(oldest[open.why], time.Since(open.since))
	}
	w.mu.Unlock()
	for why, count := range counts {
		labels := []string{w.controller, why.Name, strconv.FormatBool(why.Trouble)}
		out <- prometheus.MustNewConstMetric(waiting, prometheus.GaugeValue, count, labels...)
		out <- prometheus.MustNewConstMetric(oldestWait, prometheus.GaugeValue, oldest[why].Seconds(), labels...)
	}
}

// waitCollector maps the name of each running controller to its collect function. A standby runs no controllers, so it
// reports no waits.
type waitCollector struct{ sync.Map }

var running = func() *waitCollector {
	c := &waitCollector{}
	metrics.Registry.MustRegister(c)
	return c
}()

func (*waitCollector) Describe(out chan<- *prometheus.Desc) {
	out <- waiting
	out <- oldestWait
}

func (c *waitCollector) Collect(out chan<- prometheus.Metric) {
	for _, collect := range c.Range {
		collect.(func(chan<- prometheus.Metric))(out)
	}
}
