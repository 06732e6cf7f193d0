package reconciler

import (
	"context"
	"crypto/tls"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	coordination "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/lease"
	"moorage.dev/moorage/reconciler/duty"
	"moorage.dev/moorage/reconciler/rival"
)

var dutyActive = promauto.With(metrics.Registry).NewGaugeVec(prometheus.GaugeOpts{
	Name: "moorage_duty_active",
	Help: "1 while this replica does a duty, and 0 while it is named but waits for a Lease or has been stopped.",
}, []string{"duty"})

// terms runs duties only while this process holds the Leases that they need.
type terms struct {
	leases   coordinationv1.LeasesGetter
	events   corev1.EventsGetter
	identity string
	// kubeletTrust says which certificates of kubelets are accepted.
	kubeletTrust *tls.Config
}

func (t terms) asLeader(run duty.Run) duty.Run {
	return func(ctx context.Context, env duty.Env) {
		if !env.Settings.LeaderElect {
			t.withEvents(whileCacheIsCurrent(run))(ctx, env)
			return
		}
		term := t.withEvents(whileCacheIsCurrent(afterCatchUp(run)))
		t.runUnderLease(ctx, env, env.Settings.Namespace, config.LeaderLease, term)
	}
}

// withEvents sends events only while the Lease is held. A former leader's late event would hide the cause that the new
// leader has reported (P9).
func (t terms) withEvents(run duty.Run) duty.Run {
	return func(ctx context.Context, env duty.Env) {
		env.Events = engine.NewEvents(ctx, t.events)
		run(ctx, env)
	}
}

// whileCacheIsCurrent stops the duties while a watch is down, publishes the cause, and then begins a new term. A duty
// that kept running would look healthy, but would decide on stale objects.
func whileCacheIsCurrent(run duty.Run) duty.Run {
	return func(ctx context.Context, env duty.Env) {
		log, publisher := logr.FromContextOrDiscard(ctx), newPublisher(ctx, env)
		var publishing sync.WaitGroup
		defer publishing.Wait()
		publishing.Go(func() { publisher.Run(ctx) })
		for ctx.Err() == nil {
			term, end := env.API.UntilStale(ctx)
			if term.Err() == nil {
				run(term, env)
			}
			<-term.Done()
			cause := context.Cause(term)
			end()
			if ctx.Err() != nil {
				return
			}
			log.Error(cause, "all duties are stopped until the cache is up to date again")
			publisher.setStopped(new(engine.Truncate(cause.Error())))
			env.API.WaitCurrent(ctx)
			publisher.setStopped(nil)
		}
	}
}

// inPlaceOfSidecar runs a duty only while holding the stock sidecar's own Lease, because nothing else stops that
// sidecar from acting (P10). A sidecar whose Lease is in another namespace cannot be stopped this way, so the duty
// waits while that Lease is held.
func (t terms) inPlaceOfSidecar(name config.Duty, run duty.Run) duty.Run {
	active := withActiveMetric(name, run)
	return func(ctx context.Context, env duty.Env) {
		held := env.Settings.SidecarLease(name, env.Cloud.Driver())
		hold := func(ctx context.Context) { t.runUnderLease(ctx, env, held.Namespace, held.Name, afterCatchUp(active)) }
		if env.Settings.IgnoreOtherSidecarLeases {
			hold(ctx)
			return
		}
		report := func(ctx context.Context, found *coordination.Lease) {
			cause, fix := env.Settings.DescribeRival(name, env.Cloud.Driver(), found)
			logr.FromContextOrDiscard(ctx).Info("waiting for a Lease in another namespace", "cause", cause, "fix", fix)
			rival.Report(ctx, env, name)
		}
		lease.Lease{Client: t.leases, Namespace: held.Namespace, Name: held.Name}.WhileUnrivalled(ctx, report, hold)
	}
}

func (t terms) runUnderLease(ctx context.Context, env duty.Env, namespace, name string, run duty.Run) {
	log := logr.FromContextOrDiscard(ctx).WithValues("lease", namespace+"/"+name)
	held := lease.Lease{
		Client: t.leases, Namespace: namespace, Name: name, Identity: t.identity,
		HeldByOther: func(holder string) { log.Info("waiting for the Lease, which another holds", "holder", holder) },
	}
	err := held.Hold(ctx, func(ctx context.Context) {
		log.Info("holding the Lease")
		run(ctx, env)
		<-ctx.Done()
		log.Info("no longer acting under the Lease")
	})
	if err != nil {
		log.Error(err, "cannot campaign for the Lease")
	}
}

// afterCatchUp runs a duty once the cache has the final writes of the Lease's previous holder.
func afterCatchUp(run duty.Run) duty.Run {
	return func(ctx context.Context, env duty.Env) {
		if lease.Inherited(ctx) {
			run(ctx, env)
			return
		}
		err := wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
			err := env.API.CatchUp(ctx)
			if err != nil && ctx.Err() == nil {
				logr.FromContextOrDiscard(ctx).Error(err, "cannot act until the cache has caught up")
			}
			return err == nil, nil
		})
		if err == nil {
			run(ctx, env)
		}
	}
}

// withActiveMetric sets the moorage_duty_active metric to 1 while a duty runs.
func withActiveMetric(name config.Duty, run duty.Run) duty.Run {
	active := dutyActive.WithLabelValues(string(name))
	return func(ctx context.Context, env duty.Env) {
		active.Set(1)
		defer active.Set(0)
		run(ctx, env)
	}
}
