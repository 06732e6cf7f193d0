package rebind

import (
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/internal/volumesnapshot"
	"moorage.dev/moorage/reconciler/duty"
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

func temporaryName(id, role string) string { return "moorage-move-" + id + "-" + role }

// temporaryID names a temporary claim, with a UID that no claim has.
func (g *group) temporaryID(m *member, role string) moving.ClaimID {
	return moving.ClaimID{Namespace: g.Own, Name: temporaryName(m.ID, role), UID: moving.NoClaim}
}

// SnapshotsOf returns the names of the snapshots of a copy. own is Moorage's namespace.
func SnapshotsOf(own string, r moving.Record) (first, last types.NamespacedName) {
	return types.NamespacedName{Namespace: r.Copy.SourceNamespace, Name: temporaryName(r.ID, firstRole)},
		types.NamespacedName{Namespace: own, Name: temporaryName(r.ID, lastRole)}
}

// TemporaryObjects returns one object of each kind that a copy creates, for a dry run.
func TemporaryObjects(
	own string, r moving.Record, pv *corev1.PersistentVolume, sc *storagev1.StorageClass,
) []cache.Object {
	first, last := SnapshotsOf(own, r)
	source := types.NamespacedName{Namespace: own, Name: temporaryName(r.ID, sourceRole)}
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
	t.last, t.class = r.snapshot(last), get(r, r.Classes, "", temporaryName(m.ID, copyRole))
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

// removeTemporaries goes in this order, because a snapshot outlasts the claim that is restored from it, and a claim
// outlasts its snapshot.
func (g *group) removeTemporaries(m *member) engine.Step {
	t := m.temporary
	if m.Copy == nil {
		return done
	}
	return inOrder(
		func() engine.Step { return g.removeCopyClaim(m) },
		func() engine.Step {
			return sideBySide([]snapshot{t.last, t.first}, func(s snapshot) engine.Step { return g.removeSnapshot(s) })
		},
		func() engine.Step { return removeClaim(t.source, m.pv) },
		func() engine.Step {
			if t.class == nil {
				return done
			}
			return remove(t.class, doing("deleting the temporary StorageClass %q", t.class.Name))
		},
	)
}

// removeCopyClaim first notes a copy that an undo has interrupted, so that discardUnused can delete it.
func (g *group) removeCopyClaim(m *member) engine.Step {
	claim, pv := m.temporary.copy, m.temporary.copyVolume
	switch {
	case claim == nil || isDeleted(claim) || m.Copy.Volume != "":
	case madeFor(pv, claim):
		return m.noteCopy(pv)
	case pv == nil && g.now.Sub(claim.CreationTimestamp.Time) < takenUpWithin:
		// A provisioner needs the claim's class and snapshot to find the disk that it has asked for.
		return waitFor("the new disk of claim %q, to delete it then", keyOf(claim))
	}
	return removeClaim(claim, pv)
}

// removeClaim deletes a temporary claim, and keeps its PV.
func removeClaim(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) engine.Step {
	switch {
	case claim == nil:
		return done
	case volume.Paired(claim, pv) && !Retained(pv) && !isDeleted(claim):
		return patch(pv, doing("setting volume %q to Retain", pv.Name), retain)
	}
	why := doing("deleting claim %q", keyOf(claim))
	return inOrder(func() engine.Step {
		// The snapshot controller leaves this finalizer on a claim whose snapshot never became ready
		// (kubernetes-csi/external-snapshotter#1305).
		return patch(claim, why,
			func(claim *corev1.PersistentVolumeClaim) {
				controllerutil.RemoveFinalizer(claim, volume.SnapshotProtection)
			})
	}, func() engine.Step { return confirmed(remove(claim, why), pv) })
}

// removeSnapshot deletes a snapshot, in the cloud too, whatever its class's policy.
func (g *group) removeSnapshot(s snapshot) engine.Step {
	if s.found == nil {
		return done
	}
	// A snapshot that is deleted while it is being taken can stay for ever, or leave its content behind. An early error is
	// often just a conflict.
	young := g.now.Sub(s.found.CreationTimestamp.Time) < takenUpWithin
	taking := young || volumesnapshot.ContentName(s.found) != "" && volumesnapshot.LastError(s.found) == ""
	switch {
	case taking && !volumesnapshot.Ready(s.found) && !isDeleted(s.found):
		return waitFor("snapshot %q to be ready, to delete it then. If it never is, delete it yourself", s.name)
	case s.content != nil && s.content.Spec.DeletionPolicy != snapshotv1.VolumeSnapshotContentDelete:
		return engine.Patch(s.content, doing("having snapshot %q deleted in the cloud too", s.name),
			func(content *snapshotv1.VolumeSnapshotContent) {
				content.Spec.DeletionPolicy = snapshotv1.VolumeSnapshotContentDelete
			})
	case !isDeleted(s.found):
		return remove(s.found, doing("deleting snapshot %q", s.name))
	case g.now.Sub(s.deletedSince) < SnapshotGoesWithin:
		return waitFor("snapshot %q to go", s.name)
	default:
		return done
	}
}

// discardUnused removes the PV that an undone move had created. A copy that a user's claim has had is kept.
func (g *group) discardUnused(m *member) engine.Step {
	pv := m.made
	switch {
	case m.Kind != moving.Undo || pv == nil || isDeleted(pv):
		return done
	case m.Converted != "":
		return g.deleteTwin(pv)
	case m.Copy.Used:
		return g.setAside(m, pv)
	case ClaimRefOf(pv).Key() != g.temporaryID(m, copyRole).Key() || !Retained(pv):
		return done
	case g.owners[pv.Name] != nil:
		return waitFor("claim %q to go", ClaimRefOf(pv).Key())
	}
	why := doing("deleting the copy, volume %q, which no claim has used", pv.Name)
	return engine.Patch(pv, why, func(pv *corev1.PersistentVolume) {
		pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
	}).Destructive(duty.DeletesDisk, cache.RefOf(m.claim), cache.RefOf(pv))
}

// setAside marks a used copy whose claim was gone before the undo. Otherwise a later undelete would take the copy for
// that claim's newest data.
func (g *group) setAside(m *member, copied *corev1.PersistentVolume) engine.Step {
	if !Retained(copied) || g.owners[copied.Name] != nil || copied.Annotations[moving.AnnMovedFrom] != "" {
		return done
	}
	left := g.left(m, m)
	left.LastClaim, left.Displaced = ClaimRefOf(copied).UID, true
	return patch(copied, doing("keeping the copy, volume %q", copied.Name), left.Write)
}
