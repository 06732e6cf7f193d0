// Package facts is what a diagnosis rests on: a Cluster, and the kinds that one does not hold, which are read on
// demand. They come from the API server, from the leader's cache or from a bundle. Facts are for one goroutine and one
// moment.
package facts

import (
	"fmt"
	"slices"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/providers"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/records/bundle"
	"moorage.dev/moorage/internal/records/drift"
	"moorage.dev/moorage/internal/records/published"
	"moorage.dev/moorage/internal/records/usage"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

// Extent says when the facts were read, and how far they go.
type Extent bundle.Extent

// Facts is all that is known.
type Facts struct {
	*cache.Cluster
	Extent
	Events          Lazy[corev1.Event]
	Workloads       Lazy[Workload]
	Snapshots       Lazy[snapshotv1.VolumeSnapshot]
	SnapshotClasses Lazy[snapshotv1.VolumeSnapshotClass]
	// Namespaces has each Namespace under its own name.
	Namespaces Lazy[corev1.Namespace]
	// Intents is for namespaces other than Moorage's, whose ConfigMaps the Cluster does not hold.
	Intents Lazy[corev1.ConfigMap]
	Details *Details
	// Kubelets is nil for the leader and for a bundle. Samples has their answers, by the claim's UID.
	Kubelets *Kubelets
	Samples  map[types.UID]usage.Figures

	// Settings are the defaults, with no duty, unless Installed.
	Settings  *config.Run
	Installed bool
	// Stopped is why the leader has stopped all its duties, or "".
	Stopped string
	Drift   *drift.Report

	// Patience is how long a routine wait may last before it counts as stuck.
	Patience time.Duration
	// Selected, unless nil, has the only objects that a status is to start from.
	Selected map[diagnosis.Object]bool

	// Leases has nil for one that does not exist, and lacks one that is unknown.
	Leases    map[types.NamespacedName]*coordinationv1.Lease
	readLease func(types.NamespacedName) (*coordinationv1.Lease, error)
	// listLeases returns the Leases of one name in all namespaces. It is nil for a bundle.
	listLeases func(name string) ([]*coordinationv1.Lease, error)
	// eventsByObject has the events of each namespace that was asked for.
	eventsByObject map[string]map[types.UID][]*corev1.Event
}

// Of returns the facts of a Cluster alone.
func Of(c *cache.Cluster, extent Extent) *Facts {
	f := &Facts{
		Cluster: c, Extent: extent, Patience: config.DefaultStuckAfter,
		Leases:         map[types.NamespacedName]*coordinationv1.Lease{},
		eventsByObject: map[string]map[types.UID][]*corev1.Event{},
	}
	f.Events.namespaceOf = func(e corev1.Event) string { return e.Namespace }
	f.Workloads.namespaceOf = func(w Workload) string { return w.Namespace }
	f.Snapshots.namespaceOf = func(s snapshotv1.VolumeSnapshot) string { return s.Namespace }
	f.SnapshotClasses.namespaceOf = func(snapshotv1.VolumeSnapshotClass) string { return "" }
	f.Namespaces.namespaceOf = func(n corev1.Namespace) string { return n.Name }
	f.Intents.namespaceOf = func(stored corev1.ConfigMap) string { return stored.Namespace }
	f.readSettings()
	return f
}

func (f *Facts) readSettings() {
	f.Settings = config.Defaults(f.Own)
	f.Settings.Duties = nil
	if stored := f.ConfigMaps.Get(f.Own, published.ConfigMapName); stored != nil {
		if settings, err := published.Decode(f.Own, stored.Data[published.Key]); f.read("Moorage's settings", err) {
			f.Settings, f.Installed, f.Stopped = settings, true, stored.Data[published.StoppedKey]
		}
	}
	if !f.Installed && f.Volumes.Get("", volume.ProbeName) != nil {
		f.Settings.Mode, f.Settings.Duties, f.Installed = config.Replace, config.Defaults("").Duties, true
	}
	if stored := f.ConfigMaps.Get(f.Own, drift.ConfigMapName); stored != nil && f.Settings.Cloud != config.NoCloud {
		if report, err := drift.Decode(stored.Data[drift.Key]); f.read("the report of drift", err) {
			// A PV may be newer than the report.
			report.DropOrphans(func(id cloud.DiskID) bool {
				return len(f.VolumesWithID(volume.Disk{Driver: f.Settings.Cloud.Driver(), Handle: string(id)})) > 0
			})
			f.Drift = &report
		}
	}
}

// read reports whether a read worked, and otherwise notes that.
func (e *Extent) read(what string, err error) bool {
	if err == nil {
		return true
	}
	if note := fmt.Sprintf("could not read %s: %v", what, err); !slices.Contains(e.Notes, note) {
		e.Notes = append(e.Notes, note)
	}
	return false
}

// Sees reports whether a namespace's claims were read.
func (e *Extent) Sees(namespace string) bool {
	return len(e.Only) == 0 || slices.Contains(e.Only, namespace)
}

// Lease returns nil for one that does not exist.
func (f *Facts) Lease(key types.NamespacedName) (held *coordinationv1.Lease, known bool) {
	held, known = f.Leases[key]
	if known || f.readLease == nil {
		return held, known
	}
	held, err := f.readLease(key)
	if !f.read("Leases", err) {
		f.readLease = nil
		return nil, false
	}
	f.Leases[key] = held
	return held, true
}

// LeaderLease names Moorage's own.
func (f *Facts) LeaderLease() types.NamespacedName {
	return types.NamespacedName{Namespace: f.Own, Name: config.LeaderLease}
}

// CloudDrivers are those whose sidecars' Leases are known by name: that of Moorage's cloud, or with none all.
func (f *Facts) CloudDrivers() (drivers []cloud.Driver) {
	if f.Settings.Cloud != config.NoCloud {
		return []cloud.Driver{f.Settings.Cloud.Driver()}
	}
	for _, traits := range providers.All {
		drivers = append(drivers, traits.Driver)
	}
	return drivers
}
