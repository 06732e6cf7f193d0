// Package explain says why a volume is not where it should be. It has no rules of its own: it asks the decide and
// placement functions that act, on a fresh list of the cluster, so it needs neither a running Moorage nor the cloud.
package explain

import (
	"context"
	"fmt"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/providers"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/drift"
	"moorage.dev/moorage/internal/placement"
	"moorage.dev/moorage/internal/state"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/internal/attachdetach"
	"moorage.dev/moorage/reconciler/internal/bind"
)

// Facts are all that is read from the API server.
type Facts struct {
	*state.Cluster
	Now time.Time
	// Namespace is Moorage's own.
	Namespace string
	// Warnings are the events of that type. They hold what only a running controller can know.
	Warnings []corev1.Event
	Leases   map[types.NamespacedName]*coordinationv1.Lease
	// Notes say what could not be read. If scope is set, the pods and claims are only that namespace's.
	Notes []string
	scope string
}

// Explainer is the facts, and what follows from them.
type Explainer struct {
	Facts
	installed bool
	// staleCache is why the leader has stopped all its duties, or "".
	staleCache string
	settings   *config.Run
	drift      *drift.Report
	warnings   map[types.UID][]*corev1.Event

	binder    *bind.Binder
	attacher  *attachdetach.Gatherer
	nodeInfos func() []*placement.NodeInfo
}

// Load reads a cluster. Where the user may not list pods and claims everywhere, it makes do with those of fallback.
func Load(ctx context.Context, api *state.API, own, fallback string) (*Explainer, error) {
	f := Facts{Cluster: api.Cluster, Namespace: own, Leases: map[types.NamespacedName]*coordinationv1.Lease{}}
	list := func(kind state.Kind, namespace string) error {
		return api.Read(ctx, state.Live{}, state.Ref{Kind: kind, Namespace: namespace})
	}
	for _, kind := range []state.Kind{state.Pod, state.Claim} {
		err := list(kind, f.scope)
		if apierrors.IsForbidden(err) && fallback != "" && f.scope == "" {
			f.scope, err = fallback, list(kind, fallback)
			f.Notes = append(f.Notes, fmt.Sprintf("only the pods and claims of namespace %q could be read, so a cause in another is not seen", f.scope))
		}
		if err != nil {
			return nil, needs(err)
		}
	}
	for _, kind := range []state.Kind{state.Volume, state.Attachment, state.Node, state.CSINode, state.Class, state.Driver} {
		if err := list(kind, ""); err != nil {
			return nil, needs(err)
		}
	}

	f.optional("Moorage's settings, so its defaults are assumed", list(state.ConfigMap, own))
	var events corev1.EventList
	f.optional("events", api.Client.List(ctx, &events, client.InNamespace(f.scope), client.MatchingFields{"type": corev1.EventTypeWarning}))
	f.Warnings, f.Now = events.Items, time.Now()

	w := New(f)
	for _, key := range w.leaseKeys() {
		held := &coordinationv1.Lease{}
		if err := api.Client.Get(ctx, key, held); err == nil {
			w.Leases[key] = held
		} else if w.optional("Leases", client.IgnoreNotFound(err)); !apierrors.IsNotFound(err) {
			w.Leases = nil
			break
		}
	}
	return w, ctx.Err()
}

func needs(err error) error {
	if apierrors.IsForbidden(err) {
		return fmt.Errorf("%w\nThis needs the right to list pods, persistentvolumeclaims, persistentvolumes, nodes, and the kinds of storage.k8s.io", err)
	}
	return err
}

func (f *Facts) optional(what string, err error) {
	if err != nil {
		f.Notes = append(f.Notes, fmt.Sprintf("could not read %s: %v", what, err))
	}
}

// New draws the first conclusions from the facts.
func New(f Facts) *Explainer {
	w := &Explainer{Facts: f, settings: config.Defaults(f.Namespace), warnings: map[types.UID][]*corev1.Event{}}
	w.settings.Duties = nil
	if stored := w.ConfigMaps.Get(f.Namespace, config.PublishedName); stored != nil {
		settings, err := config.FromPublished(f.Namespace, stored.Data[config.PublishedKey])
		if w.optional("Moorage's settings", err); err == nil {
			w.settings, w.installed, w.staleCache = settings, true, stored.Data[config.StoppedKey]
		}
	}
	if !w.installed && w.Volumes.Get("", volume.ProbeName) != nil {
		w.settings.Mode, w.settings.Duties, w.installed = config.Replace, config.Defaults("").Duties, true
	}
	if stored := w.ConfigMaps.Get(f.Namespace, drift.ConfigMapName); stored != nil && w.settings.Cloud != config.NoCloud {
		report, err := drift.Decode(stored.Data[drift.Key])
		if w.optional("the report of drift", err); err == nil {
			w.drift = &report
		}
	}
	for i := range f.Warnings {
		uid := f.Warnings[i].InvolvedObject.UID
		w.warnings[uid] = append(w.warnings[uid], &f.Warnings[i])
	}

	w.binder = bind.New(w.Cluster, w.settings.Mode, w.settings.ZoneMap)
	w.attacher = &attachdetach.Gatherer{Cluster: w.Cluster, ForceAfter: w.settings.ForceDetachAfter, CloudDriver: w.settings.Cloud.Driver()}
	w.nodeInfos = sync.OnceValue(func() (nodeInfos []*placement.NodeInfo) {
		for _, node := range w.Nodes.List() {
			nodeInfos = append(nodeInfos, placement.NewNodeInfo(w.Cluster, node))
		}
		return nodeInfos
	})
	return w
}

func (w *Explainer) leaseKeys() []types.NamespacedName {
	keys := []types.NamespacedName{w.leaderLease()}
	for _, driver := range w.drivers() {
		keys = append(keys, w.settings.SidecarLease(config.Provision, driver), w.settings.SidecarLease(config.Attach, driver))
	}
	return keys
}

func (w *Explainer) leaderLease() types.NamespacedName {
	return types.NamespacedName{Namespace: w.Namespace, Name: config.LeaderLease}
}

func (w *Explainer) drivers() (drivers []cloud.Driver) {
	if w.settings.Cloud != config.NoCloud {
		return []cloud.Driver{w.settings.Cloud.Driver()}
	}
	for _, traits := range providers.All {
		drivers = append(drivers, traits.Driver)
	}
	return drivers
}

// does reports whether a cloud duty is Moorage's for a driver.
func (w *Explainer) does(duty config.Duty, driver cloud.Driver) bool {
	return w.settings.Does(duty) && w.settings.Cloud.Driver() == driver
}
