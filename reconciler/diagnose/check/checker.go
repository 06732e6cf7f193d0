package check

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/placement"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/attachdetach"
	"moorage.dev/moorage/reconciler/bind"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

// Checker has the facts, and what several checks derive from them. Its exported methods run the checks of one kind.
type Checker struct {
	*facts.Facts
	indexes
	binder   *bind.Binder
	attacher *attachdetach.Gatherer
	// nodes and unboundVolumes are sorted by name.
	nodes          func() []knownNode
	unboundVolumes func() []*corev1.PersistentVolume
}

type knownNode struct {
	*corev1.Node
	info *placement.NodeInfo
}

// New reads nothing yet.
func New(f *facts.Facts) *Checker {
	c := &Checker{
		Facts: f, indexes: newIndexes(f), binder: bind.New(f.Cluster, f.Own, f.Settings.Mode, f.Settings.ZoneMap),
	}
	c.attacher = &attachdetach.Gatherer{
		Cluster: f.Cluster, ForceAfter: f.Settings.ForceDetachAfter, CloudDriver: f.Settings.Cloud.Driver(),
	}
	c.nodes = sync.OnceValue(func() (nodes []knownNode) {
		for _, node := range SortedByName(f.Nodes.List()) {
			nodes = append(nodes, knownNode{node, placement.NewNodeInfo(f.Cluster, node)})
		}
		return nodes
	})
	c.unboundVolumes = sync.OnceValue(func() []*corev1.PersistentVolume {
		return SortedByName(slices.DeleteFunc(f.Volumes.List(), func(pv *corev1.PersistentVolume) bool {
			return pv.Status.Phase == corev1.VolumeBound || pv.Name == volume.ProbeName
		}))
	})
	return c
}

func (c *Checker) subjectFor(kind diagnosis.Kind, obj metav1.Object) subject {
	return subject{Checker: c, object: diagnosis.ObjectOf(kind, obj), since: lastLifecycleChange(obj)}
}

// Disk returns the attach controller's view of a disk.
func (c *Checker) Disk(disk volume.Disk) attachdetach.DiskSnapshot {
	return c.attacher.Disk(disk.Canonical(), engine.Pass{})
}

// PodsOf returns the pods that name a PV's claim.
func (c *Checker) PodsOf(pv *corev1.PersistentVolume) []*corev1.Pod {
	if ref := pv.Spec.ClaimRef; ref != nil {
		return c.PodsNaming(ref.Namespace, ref.Name)
	}
	return nil
}

// SortedByName returns a sorted copy.
func SortedByName[T cache.Object](objects []T) []T {
	return slices.SortedFunc(slices.Values(objects), func(a, b T) int { return cmp.Compare(a.GetName(), b.GetName()) })
}

// findFirst returns the first object that matches, or nil.
func findFirst[T any](objects []*T, matches func(*T) bool) *T {
	if i := slices.IndexFunc(objects, matches); i >= 0 {
		return objects[i]
	}
	return nil
}

func isUnfinished(pod *corev1.Pod) bool { return !volume.Finished(pod) }

// lastLifecycleChange is when an object was created or, once that has happened, deleted.
func lastLifecycleChange(obj metav1.Object) time.Time {
	if at := obj.GetDeletionTimestamp(); at != nil {
		var grace time.Duration
		if seconds := obj.GetDeletionGracePeriodSeconds(); seconds != nil {
			grace = time.Duration(*seconds) * time.Second
		}
		return at.Add(-grace)
	}
	return obj.GetCreationTimestamp().Time
}

// earliest ignores a zero time.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// maxNamed is how many objects a sentence names.
const maxNamed = 5

func capitalize(text string) string {
	if text == "" {
		return ""
	}
	return strings.ToUpper(text[:1]) + text[1:]
}
