package facts

import (
	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/class"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/growth"
	"moorage.dev/moorage/internal/records/usage"
	"moorage.dev/moorage/internal/volume"
)

// Usage is how full a claim's filesystem is. The zero Usage is unknown.
type Usage struct {
	usage.Record
	// FromKubelet says that the figures are a single sample, which has no rate.
	FromKubelet bool
	// Shared says that the figures are those of a filesystem that has other volumes too.
	Shared bool
	// Lagging says that the disk has grown, and that the figures still show the smaller filesystem.
	Lagging bool
}

// HasFilesystem reports whether a claim has usage at all. A raw block device has none.
func HasFilesystem(claim *corev1.PersistentVolumeClaim) bool {
	return claim.Status.Phase == corev1.ClaimBound && !class.IsBlock(claim)
}

// GrowRuns reports whether a leader is known to do the duty grow.
func (f *Facts) GrowRuns() bool { return f.Settings.Does(config.Grow) && f.MoorageMayRun() }

// UsageOf returns a claim's present usage: from the record on its PV, or else from AskKubelets.
func (f *Facts) UsageOf(claim *corev1.PersistentVolumeClaim) Usage {
	if u := f.LastUsageOf(claim); !u.Stale {
		return u
	}
	return Usage{}
}

// LastUsageOf is UsageOf, but falls back on a record that is out of date, which it marks as Stale.
func (f *Facts) LastUsageOf(claim *corev1.PersistentVolumeClaim) Usage {
	pv := f.Volumes.Get("", claim.Spec.VolumeName)
	if !HasFilesystem(claim) || !volume.Paired(claim, pv) {
		return Usage{}
	}
	u := Usage{Record: usage.Of(pv)}
	// The duty rewrites a record only when it has changed, so the record's age says nothing.
	u.Stale = u.Stale || !u.Known() || !f.GrowRuns()
	if sample := f.Samples[claim.UID]; u.Stale && sample.Known() {
		u.Figures, u.Level, u.Stale, u.FromKubelet = sample, sample.Level(usage.Roomy), false, true
	}
	if !u.Known() {
		return Usage{}
	}
	before := u.Disk.CapacityBefore
	if size, err := growth.ParseSize(claim.Annotations[growth.AnnResizedFrom]); err == nil {
		before = max(before, size)
	}
	u.Shared = u.OfWholeServer(pv)
	u.Lagging = !u.Shared && u.Lags(pv.Spec.Capacity.Storage().Value(), before)
	return u
}
