package diagnose

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
	"moorage.dev/moorage/reconciler/duty"
)

var stuckObjects = promauto.With(metrics.Registry).NewGaugeVec(prometheus.GaugeOpts{
	Name: "moorage_stuck",
	Help: "What moorage status calls stuck, by the reason that it gives.",
}, []string{"reason"})

// changed has the objects that have changed since they were last found well, and when each first did. While nothing
// changes and nothing is stuck, it is empty.
type changed struct {
	mu    sync.Mutex
	since map[diagnosis.Object]time.Time
}

func (c *changed) add(subject diagnosis.Object, at time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if first, known := c.since[subject]; !known || at.Before(first) {
		c.since[subject] = at
	}
}

func (c *changed) note(subject diagnosis.Object) { c.add(subject, time.Now()) }

// take removes and returns those from before some moment. Most are well again by then, and so cost no read of events.
func (c *changed) take(before time.Time) (due []diagnosis.Object) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for subject, at := range c.since {
		if at.Before(before) {
			due = append(due, subject)
			delete(c.since, subject)
		}
	}
	if len(due) > len(c.since) {
		c.since = maps.Collect(maps.All(c.since)) // A map keeps its memory, and at the start this one holds every object.
	}
	return due
}

// CountStuck keeps moorage_stuck until ctx ends, by asking of each object that has changed what moorage status would.
func CountStuck(ctx context.Context, env duty.Env) {
	c, patience := &changed{since: map[diagnosis.Object]time.Time{}}, env.Settings.StuckAfter
	var following sync.WaitGroup
	defer stuckObjects.Reset()
	defer following.Wait()
	c.followCache(ctx, env.API.Cluster, env.Settings.Namespace)
	c.followOthers(ctx, env.API.Client, &following)
	// A duty of Moorage's own that it does not do shows in moorage_duty_active.
	others := slices.DeleteFunc([]config.Duty{config.Provision, config.Attach}, env.Settings.Does)

	var last map[string]float64
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		f := facts.Over(ctx, env.API, facts.Extent{Own: env.Settings.Namespace})
		f.Settings, f.Installed, f.Patience = env.Settings, true, patience
		e := New(f)
		found := append(e.check.Vacancies(others...), e.check.ForgottenPause()...)
		for _, subject := range c.take(f.Now.Add(-patience)) {
			if worst := e.Verdict(subject); worst.State.Worse(diagnosis.Idle) {
				c.add(subject, time.Time{})
				found = append(found, worst)
			}
		}
		counts := countByReason(found)
		for name := range last {
			if counts[name] == 0 {
				stuckObjects.DeleteLabelValues(name)
			}
		}
		for name, count := range counts {
			stuckObjects.WithLabelValues(name).Set(count)
		}
		last = counts
		// Resting keeps this to a tenth of a core. The rest has a limit, because a pass also takes long when the API
		// server is slow, and that is when the alert is needed.
		select {
		case <-time.After(min(10*time.Since(f.Now), patience)):
		case <-ctx.Done():
		}
	}, max(time.Second, patience/4))
}

// countByReason counts each broken link once.
func countByReason(found []diagnosis.Finding) map[string]float64 {
	counts, seen := map[string]float64{}, map[diagnosis.Object]bool{}
	for _, f := range found {
		if f.State == diagnosis.Stuck && !seen[f.Object] {
			seen[f.Object] = true
			counts[f.Reason]++
		}
	}
	return counts
}
