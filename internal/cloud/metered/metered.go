// Package metered counts and times the calls to a cloud.
package metered

import (
	"cmp"
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"moorage.dev/moorage/internal/cloud"
)

var (
	calls = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "moorage_cloud_calls_total",
		Help: "Calls to the cloud, by result: OK or the kind of error. " +
			"Throttled includes calls that Moorage's own rate limit held back.",
	}, []string{"operation", "result"})
	duration = promauto.With(metrics.Registry).NewHistogramVec(prometheus.HistogramOpts{
		Name:    "moorage_cloud_call_duration_seconds",
		Help:    "How long calls to the cloud took, with their wait under the rate limit and all their pages.",
		Buckets: prometheus.ExponentialBuckets(0.025, 2, 11),
	}, []string{"operation"})
)

// Wrap returns a provider that passes each call to p, and records metrics for it.
func Wrap(p cloud.Provider) cloud.Provider { return provider{p} }

func recordCall(operation string, began time.Time, err *error) {
	calls.WithLabelValues(operation, cmp.Or(string(cloud.KindOf(*err)), "OK")).Inc()
	duration.WithLabelValues(operation).Observe(time.Since(began).Seconds())
}

// provider does not embed the wrapped provider, so that a new method does not compile until it is added here.
type provider struct{ inner cloud.Provider }

func (p provider) Driver() cloud.Driver { return p.inner.Driver() }

func (p provider) Traits() *cloud.Traits { return p.inner.Traits() }

func (p provider) CreateDisk(ctx context.Context, spec cloud.DiskSpec) (_ cloud.DiskID, err error) {
	defer recordCall("create-disk", time.Now(), &err)
	return p.inner.CreateDisk(ctx, spec)
}

func (p provider) FindDisks(ctx context.Context, name string) (_ []cloud.Disk, err error) {
	defer recordCall("find-disks", time.Now(), &err)
	return p.inner.FindDisks(ctx, name)
}

func (p provider) ClusterDisks(ctx context.Context, clusterID string) (_ []cloud.Disk, err error) {
	defer recordCall("list-disks", time.Now(), &err)
	return p.inner.ClusterDisks(ctx, clusterID)
}

func (p provider) Disks(ctx context.Context, ids []cloud.DiskID) (_ []cloud.Disk, err error) {
	defer recordCall("read-disks", time.Now(), &err)
	return p.inner.Disks(ctx, ids)
}

func (p provider) DeleteDisk(ctx context.Context, id cloud.DiskID) (err error) {
	defer recordCall("delete-disk", time.Now(), &err)
	return p.inner.DeleteDisk(ctx, id)
}

func (p provider) Attach(
	ctx context.Context, disk cloud.DiskID, instance cloud.InstanceID,
) (_ cloud.Attachment, err error) {
	defer recordCall("attach", time.Now(), &err)
	return p.inner.Attach(ctx, disk, instance)
}

func (p provider) Detach(ctx context.Context, disk cloud.DiskID, instance cloud.InstanceID) (err error) {
	defer recordCall("detach", time.Now(), &err)
	return p.inner.Detach(ctx, disk, instance)
}

func (p provider) Instances(ctx context.Context, ids []cloud.InstanceID) (_ []cloud.Instance, err error) {
	defer recordCall("read-machines", time.Now(), &err)
	return p.inner.Instances(ctx, ids)
}

func (p provider) Initialized(ctx context.Context, id cloud.DiskID) (_ bool, err error) {
	defer recordCall("read-initialization", time.Now(), &err)
	return p.inner.Initialized(ctx, id)
}

func (p provider) Stop(ctx context.Context, id cloud.InstanceID, force bool) (err error) {
	defer recordCall("stop-machine", time.Now(), &err)
	return p.inner.Stop(ctx, id, force)
}
