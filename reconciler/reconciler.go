// Package reconciler binds, provisions, recycles, deletes, attaches and detaches volumes.
package reconciler

import (
	"context"
	"os"

	"k8s.io/apimachinery/pkg/util/uuid"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/account"
	"moorage.dev/moorage/internal/cloud/metered"
	"moorage.dev/moorage/internal/cloud/poll"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/lease"
	"moorage.dev/moorage/reconciler/duty"
	"moorage.dev/moorage/reconciler/grow"
	"moorage.dev/moorage/reconciler/safeguard"
)

// Options are what the reconciler needs.
type Options struct {
	Settings *config.Run
	API      *cache.API
	// Cloud is nil if no cloud is configured.
	Cloud cloud.Provider
}

// Setup adds the reconciler to a manager. The reconciler does its own leader election, so that a replica that loses the
// Lease continues to serve the webhook and the extender.
func Setup(mgr manager.Manager, options Options) error {
	core, err := corev1.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	leases, err := coordinationv1.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	restores := safeguard.NewRestoreDetector(options.API, leases, options.Settings)
	if err := mgr.Add(restores); err != nil {
		return err
	}
	trust, err := grow.Trust(mgr.GetConfig(), options.Settings.Grow)
	if err != nil {
		return err
	}
	terms := terms{
		kubeletTrust: trust,
		leases:       restores.Leases(), events: core, identity: lease.IdentityPrefix + host + "-" + string(uuid.NewUUID()),
	}
	env := duty.Env{Env: engine.Env{API: options.API}, Settings: options.Settings}
	env.TakeoverDoubt = options.Settings.Timers.TakeoverDoubt
	if options.Cloud != nil {
		env.Cloud = account.Wrap(metered.Wrap(options.Cloud), options.API.Cluster)
		env.Poller = poll.New(env.Cloud)
		if err := mgr.Add(env.Poller); err != nil {
			return err
		}
	}
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		select {
		case <-options.API.Synced():
			counts.cluster.Store(options.API.Cluster)
			terms.asLeader(safeguard.Protect(restores, terms.buildDuties(options.Settings)))(ctx, env)
		case <-ctx.Done():
		}
		return nil
	}))
}
