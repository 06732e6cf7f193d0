package check

import (
	"sync"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volumesnapshot"
	"moorage.dev/moorage/reconciler/diagnose/claimusers"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

// indexes save the checks from scanning a namespace for each of its objects. Each is built when it is first needed.
type indexes struct {
	// WorkloadsIn returns the workloads of a namespace.
	WorkloadsIn    func(namespace string) claimusers.Index
	podsByWorkload func(namespace string) map[diagnosis.Object][]*corev1.Pod
	// claimsByStem has the claims by their names without the last word, such as "data-db" for "data-db-0".
	claimsByStem     func(namespace string) map[string][]*corev1.PersistentVolumeClaim
	snapshotsByClaim func(namespace string) map[string][]snapshotv1.VolumeSnapshot
	snapshotsByName  func(namespace string) map[string]*snapshotv1.VolumeSnapshot
	keptByName       func(namespace string) map[string][]holding.Deleted
	// someClaimNames lists a namespace's first few claims.
	someClaimNames func(namespace string) string
	moves          func() moveIndex
}

func newIndexes(f *facts.Facts) (x indexes) {
	x.WorkloadsIn = oncePerNamespace(func(namespace string) claimusers.Index {
		return claimusers.New(f.Workloads.In(namespace))
	})
	x.podsByWorkload = oncePerNamespace(func(namespace string) map[diagnosis.Object][]*corev1.Pod {
		return groupBy(f.PodsIn(namespace), func(pod *corev1.Pod) diagnosis.Object {
			owner, _ := x.WorkloadsIn(namespace).Owner(pod)
			return owner.Object
		})
	})
	x.claimsByStem = oncePerNamespace(func(namespace string) map[string][]*corev1.PersistentVolumeClaim {
		return groupBy(f.ClaimsIn(namespace), claimusers.Stem)
	})
	x.snapshotsByClaim = oncePerNamespace(func(namespace string) map[string][]snapshotv1.VolumeSnapshot {
		return groupBy(f.Snapshots.In(namespace),
			func(snapshot snapshotv1.VolumeSnapshot) string { return volumesnapshot.SourceClaim(&snapshot) })
	})
	x.snapshotsByName = oncePerNamespace(func(namespace string) map[string]*snapshotv1.VolumeSnapshot {
		byName := map[string]*snapshotv1.VolumeSnapshot{}
		for _, snapshot := range f.Snapshots.In(namespace) {
			byName[snapshot.Name] = &snapshot
		}
		return byName
	})
	x.keptByName = oncePerNamespace(func(namespace string) map[string][]holding.Deleted {
		return groupBy(holding.List(f.Cluster, f.Own, namespace, ""), func(d holding.Deleted) string { return d.Claim.Name })
	})
	x.someClaimNames = oncePerNamespace(func(namespace string) string {
		var names []string
		for _, claim := range f.ClaimsIn(namespace) {
			names = append(names, claim.Name)
		}
		return terminal.AbbreviateList(names)
	})
	x.moves = sync.OnceValue(func() moveIndex { return newMoveIndex(f.Volumes.List()) })
	return x
}

// PodsOfWorkload returns a workload's pods, sorted by name.
func (x indexes) PodsOfWorkload(workload facts.Workload) []*corev1.Pod {
	return x.podsByWorkload(workload.Namespace)[workload.Object]
}

func oncePerNamespace[T any](build func(namespace string) T) func(string) T {
	built := map[string]T{}
	return func(namespace string) T {
		if _, known := built[namespace]; !known {
			built[namespace] = build(namespace)
		}
		return built[namespace]
	}
}

func groupBy[K comparable, T any](items []T, keyOf func(T) K) map[K][]T {
	groups := map[K][]T{}
	for _, item := range items {
		key := keyOf(item)
		groups[key] = append(groups[key], item)
	}
	return groups
}

// moveIndex finds a PV that has the record of an unfinished move or undelete, by the record's ID or by one of the
// claims that the record names. If several PVs match, it has the first by name.
type moveIndex struct {
	byID    map[string]*corev1.PersistentVolume
	byClaim map[types.NamespacedName]*corev1.PersistentVolume
}

func newMoveIndex(volumes []*corev1.PersistentVolume) moveIndex {
	x := moveIndex{map[string]*corev1.PersistentVolume{}, map[types.NamespacedName]*corev1.PersistentVolume{}}
	first := func(known, pv *corev1.PersistentVolume) *corev1.PersistentVolume {
		if known != nil && known.Name < pv.Name {
			return known
		}
		return pv
	}
	for _, pv := range volumes {
		record, _ := moving.Of(pv) // A damaged record is the volume's own finding.
		if record == nil {
			continue
		}
		x.byID[record.ID] = first(x.byID[record.ID], pv)
		claims := record.Claims()
		if record.Holding != nil {
			claims = append(claims, record.Holding.Key())
		}
		for _, name := range claims {
			x.byClaim[name] = first(x.byClaim[name], pv)
		}
	}
	return x
}
