// Package kcmdetect stops replace mode from running at the same time as kube-controller-manager's binder or attach
// controller. No API says which controllers are enabled, so the package detects them by their writes.
package kcmdetect

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

// Controller is a controller of kube-controller-manager, by its name in --controllers. As an error, it means that the
// controller was detected.
type Controller string

// The controllers that replace mode replaces.
const (
	Binder       Controller = "persistentvolume-binder-controller"
	AttachDetach Controller = "persistentvolume-attach-detach-controller"
)

func (c Controller) Error() string { return "kube-controller-manager's " + string(c) + " is active" }

var active = promauto.With(metrics.Registry).NewGaugeVec(prometheus.GaugeOpts{
	Name: "moorage_stock_controller_active",
	Help: "1 if replace mode has stopped because it saw this controller of kube-controller-manager at work.",
}, []string{"controller"})

// RunUntilStockDetected runs a duty until either stock controller is detected. The duty then stays stopped for the rest
// of the term.
func RunUntilStockDetected(run duty.Run) duty.Run {
	return func(term context.Context, env duty.Env) {
		active.WithLabelValues(string(Binder)).Set(0)
		active.WithLabelValues(string(AttachDetach)).Set(0)
		ctx, stop := context.WithCancelCause(term)
		defer stop(nil)

		attaches := &attachCheck{}
		env.BeginStockHeadStart = attaches.beginHeadStart
		var watching, first sync.WaitGroup
		for _, watch := range []func(context.Context, duty.Env, context.CancelCauseFunc, func()){
			watchBinder, attaches.watch,
		} {
			first.Add(1)
			checked := sync.OnceFunc(first.Done)
			watching.Go(func() {
				defer checked()
				watch(ctx, env, stop, checked)
			})
		}
		first.Wait()
		if ctx.Err() == nil {
			run(ctx, env)
		}
		watching.Wait()
		if seen, stopped := errors.AsType[Controller](context.Cause(ctx)); stopped {
			reportActive(term, env, seen)
		}
	}
}

func reportActive(term context.Context, env duty.Env, seen Controller) {
	why := reason.StockActive.Withf("%v, so Moorage has stopped binding, recycling and deciding attachments. "+
		"Either run kube-controller-manager with --controllers=*,-%s,-%s and then restart Moorage, "+
		"or run Moorage with --mode=beside",
		seen, string(Binder), string(AttachDetach))
	gauge := active.WithLabelValues(string(seen))
	gauge.Set(1)
	defer gauge.Set(0)
	reporter := env.Events.NewReporter()
	wait.UntilWithContext(term, func(context.Context) {
		logr.FromContextOrDiscard(term).Error(nil, why.Message, "reason", why.Name)
		if probe := env.API.Volumes.Get("", volume.ProbeName); probe != nil {
			reporter.Report(engine.Event{On: probe, Why: why})
		}
	}, time.Minute)
}
