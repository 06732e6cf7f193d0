package reconciler

import (
	"context"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/util/wait"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/lease"
	"moorage.dev/moorage/reconciler/internal/duty"
)

var dutyActive = promauto.With(metrics.Registry).NewGaugeVec(prometheus.GaugeOpts{
	Name: "moorage_duty_active",
	Help: "1 while this replica does a duty, and 0 while it is named but waits for a Lease or has been stopped.",
}, []string{"duty"})

// terms confines duties to the times when this process alone may do them.
type terms struct {
	leases   coordinationv1.LeasesGetter
	identity string
}

func (t terms) asLeader(run duty.Run) duty.Run {
	return func(ctx context.Context, env duty.Env) {
		if !env.Settings.LeaderElect {
			run(ctx, env)
			return
		}
		t.holding(ctx, env, env.Settings.Namespace, config.LeaderLease, run)
	}
}

func (t terms) inPlaceOfProvisioner(run duty.Run) duty.Run {
	return t.inPlaceOfSidecar(lease.Provisioner, run)
}

func (t terms) inPlaceOfAttacher(run duty.Run) duty.Run {
	return t.inPlaceOfSidecar(lease.Attacher, run)
}

// inPlaceOfSidecar runs a duty only under the stock sidecar's own Lease, the one thing that keeps that sidecar out (P10).
func (t terms) inPlaceOfSidecar(leaseOf func(cloud.Driver) string, run duty.Run) duty.Run {
	return func(ctx context.Context, env duty.Env) {
		t.holding(ctx, env, env.Settings.SidecarLeaseNamespace, leaseOf(env.Cloud.Driver()), run)
	}
}

func (t terms) holding(ctx context.Context, env duty.Env, namespace, name string, run duty.Run) {
	log := logr.FromContextOrDiscard(ctx).WithValues("lease", namespace+"/"+name)
	held := lease.Lease{
		Client: t.leases, Namespace: namespace, Name: name, Identity: t.identity,
		HeldByOther: func(holder string) { log.Info("waiting for the Lease, which another holds", "holder", holder) },
	}
	err := held.Hold(ctx, func(ctx context.Context) {
		if catchUp(ctx, env) {
			log.Info("holding the Lease")
			run(ctx, env)
			<-ctx.Done()
			log.Info("no longer acting under the Lease")
		}
	})
	if err != nil {
		log.Error(err, "cannot campaign for the Lease")
	}
}

// catchUp makes sure that the cache has the last holder's final writes. It reports false if ctx ended first.
func catchUp(ctx context.Context, env duty.Env) bool {
	return wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		err := env.API.CatchUp(ctx)
		if err != nil && ctx.Err() == nil {
			logr.FromContextOrDiscard(ctx).Error(err, "cannot act until the cache has caught up")
		}
		return err == nil, nil
	}) == nil
}

// withActiveMetric shows in a metric whether a duty is being done.
func withActiveMetric(name config.Duty, run duty.Run) duty.Run {
	active := dutyActive.WithLabelValues(string(name))
	return func(ctx context.Context, env duty.Env) {
		active.Set(1)
		defer active.Set(0)
		run(ctx, env)
	}
}
