package rebind

import (
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/internal/volumesnapshot"
)

// The last word of each temporary object's name.
const (
	firstRole  = "first"
	lastRole   = "last"
	sourceRole = "source"
	copyRole   = "copy"
)

const (
	// takenUpWithin is how long a controller that runs takes to start on a snapshot or a claim.
	takenUpWithin = time.Minute
	// SnapshotGoesWithin is how long a move waits for a deleted snapshot. A locked snapshot stays until its lock expires.
	SnapshotGoesWithin = 20 * time.Second
)

// temporaryObjects are the objects through which a volume is copied. Those in Moorage's namespace are outside the
// tenant's quota, and out of the tenant's reach.
type temporaryObjects struct {
	first, last  snapshot
	source, copy *corev1.PersistentVolumeClaim
	// copyVolume is the PV that the claim copy names.
	copyVolume *corev1.PersistentVolume
	// class is the temporary copy of wantedClass.
	class, wantedClass *storagev1.StorageClass
	// node is a node in the copy's zone. It is "" if there is none, or if none is needed now.
	node string
}

type snapshot struct {
	name    types.NamespacedName
	found   *snapshotv1.VolumeSnapshot
	content *snapshotv1.VolumeSnapshotContent
	// deletedSince is when this run first saw the snapshot deleted.
	deletedSince time.Time
}

// temporaryID names a temporary claim, with a UID that no claim has.
func (g *group) temporaryID(m *member, role string) moving.ClaimID {
	return moving.ClaimID{Namespace: g.Own, Name: moving.TemporaryName(m.ID, role), UID: moving.NoClaim}
}

// SnapshotsOf returns the names of the snapshots of a copy. own is Moorage's namespace.
func SnapshotsOf(own string, r moving.Record) (first, last types.NamespacedName) {
	return types.NamespacedName{Namespace: r.Copy.SourceNamespace, Name: moving.TemporaryName(r.ID, firstRole)},
		types.NamespacedName{Namespace: own, Name: moving.TemporaryName(r.ID, lastRole)}
}

// TemporaryObjects returns one object of each kind that a copy creates, for a dry run.
func TemporaryObjects(
	own string, r moving.Record, pv *corev1.PersistentVolume, sc *storagev1.StorageClass,
) []cache.Object {
	first, last := SnapshotsOf(own, r)
	source := types.NamespacedName{Namespace: own, Name: moving.TemporaryName(r.ID, sourceRole)}
	return []cache.Object{
		newSnapshot(r, first, r.From.Claim.Name), newSnapshot(r, last, source.Name), temporaryClaim(r.ID, pv, source),
		temporaryClass(r, sc, pv, false),
	}
}

func (g *group) gatherTemporary(r *reader, m *member) temporaryObjects {
	first, last := SnapshotsOf(g.Own, m.Record)
	t := temporaryObjects{first: r.snapshot(first)}
	if g.Stage < Deliver && !BeingErased(m.pv) {
		return t
	}
	t.last, t.class = r.snapshot(last), get(r, r.Classes, "", moving.TemporaryName(m.ID, copyRole))
	t.source, t.copy = r.claim(g.temporaryID(m, sourceRole).Key()), r.claim(g.temporaryID(m, copyRole).Key())
	if t.copy != nil {
		t.copyVolume = r.volume(t.copy.Spec.VolumeName)
	}
	restores := m.copies() && m.Copy.Volume == "" && t.last.found != nil && volumesnapshot.Ready(t.last.found)
	if !restores || t.copy != nil && (t.copy.Spec.VolumeName != "" || volume.SelectedNode(t.copy) != "") {
		return t
	}
	r.need(cache.Ref{Kind: cache.Node})
	r.need(cache.Ref{Kind: cache.CSINode})
	t.wantedClass = get(r, r.Classes, "", m.Copy.Class)
	if t.wantedClass != nil {
		if nodes := NodesFor(r.Cluster, t.wantedClass, m.Copy.Zone); len(nodes) > 0 {
			t.node = nodes[0].Name
		}
	}
	return t
}

func (r *reader) snapshot(name types.NamespacedName) snapshot {
	s := snapshot{name: name, found: get(r, r.Snapshots, name.Namespace, name.Name)}
	if s.found == nil {
		return s
	}
	// Only a content that was created for this very snapshot has this name.
	s.content = get(r, r.SnapshotContents, "", "snapcontent-"+string(s.found.UID))
	if isDeleted(s.found) {
		s.deletedSince = r.record.Since(name.String())
	}
	return s
}
