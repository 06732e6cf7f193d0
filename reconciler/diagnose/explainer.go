// Package diagnose says why a user does not have what they asked for. It starts from the outcome, and for the cause
// asks the decide and placement functions that act. Where those know none, it quotes whoever does. It needs neither a
// running Moorage nor the cloud.
package diagnose

import (
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/placement"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/attachdetach"
	"moorage.dev/moorage/reconciler/bind"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

// Explainer is the facts, and what follows from them.
type Explainer struct {
	*facts.Facts
	binder   *bind.Binder
	attacher *attachdetach.Gatherer
	// events are by namespace and then by object, the oldest first.
	events    map[string]map[types.UID][]*corev1.Event
	nodeInfos func() map[*corev1.Node]*placement.NodeInfo
	unbound   func() []*corev1.PersistentVolume
	// moves returns the PVs that have the record of one.
	moves func() []*corev1.PersistentVolume
	// following has the claims on the way to the present link, as data sources can form a circle.
	following map[types.UID]bool
}

// New reads nothing yet.
func New(f *facts.Facts) *Explainer {
	w := &Explainer{Facts: f, events: map[string]map[types.UID][]*corev1.Event{}, following: map[types.UID]bool{}}
	w.binder = bind.New(w.Cluster, w.Own, w.Settings.Mode, w.Settings.ZoneMap)
	w.attacher = &attachdetach.Gatherer{
		Cluster: w.Cluster, ForceAfter: w.Settings.ForceDetachAfter, CloudDriver: w.Settings.Cloud.Driver(),
	}
	w.nodeInfos = sync.OnceValue(func() map[*corev1.Node]*placement.NodeInfo {
		nodeInfos := map[*corev1.Node]*placement.NodeInfo{}
		for _, node := range w.Nodes.List() {
			nodeInfos[node] = placement.NewNodeInfo(w.Cluster, node)
		}
		return nodeInfos
	})
	w.unbound = sync.OnceValue(func() []*corev1.PersistentVolume {
		return slices.DeleteFunc(sortedByName(w.Volumes.List()), func(pv *corev1.PersistentVolume) bool {
			return pv.Status.Phase == corev1.VolumeBound || pv.Name == volume.ProbeName
		})
	})
	w.moves = sync.OnceValue(func() []*corev1.PersistentVolume {
		return slices.DeleteFunc(w.Volumes.List(),
			func(pv *corev1.PersistentVolume) bool { return pv.Annotations[moving.AnnMove] == "" })
	})
	return w
}

// does reports whether a cloud duty is Moorage's for a driver.
func (w *Explainer) does(duty config.Duty, driver cloud.Driver) bool {
	return w.Settings.Does(duty) && w.Settings.Cloud.Driver() == driver
}

func (w *Explainer) replaces() bool { return w.Settings.Mode == config.Replace }
