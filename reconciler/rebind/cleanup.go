package rebind

import (
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/internal/volumesnapshot"
	"moorage.dev/moorage/reconciler/duty"
)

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
	case volume.Paired(claim, pv) && !volume.Retained(pv) && !isDeleted(claim):
		return patch(pv, doing("setting volume %q to Retain", pv.Name), volume.Retain)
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

// removeSnapshot deletes a snapshot, in the cloud too, regardless of its class's policy.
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
	case !isDeleted(s.found) && s.content == nil && volumesnapshot.ContentName(s.found) != "":
		// The content may have been created since it was looked for. With the policy Retain, it would be left behind.
		return remove(s.found, doing("deleting snapshot %q", s.name)).
			RestingOn(cache.Ref{Kind: cache.SnapshotContent, Name: volumesnapshot.ContentName(s.found)})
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
	case ClaimRefOf(pv).Key() != g.temporaryID(m, copyRole).Key() || !volume.Retained(pv):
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
// that claim's newest data. It retains the copy too, so that no undelete window ends on only some of a pod's copies.
func (g *group) setAside(m *member, copied *corev1.PersistentVolume) engine.Step {
	owner := g.owners[copied.Name]
	if BeingErased(copied) || owner != nil && !holding.Is(g.Own, owner) || copied.Annotations[moving.AnnMovedFrom] != "" {
		return done
	}
	left := g.left(m, m)
	left.LastClaim, left.Displaced = ClaimRefOf(copied).UID, true
	return patch(copied, doing("keeping the copy, volume %q", copied.Name), func(pv *corev1.PersistentVolume) {
		delete(pv.Annotations, moving.AnnReservedIn)
		left.Write(pv)
		volume.Retain(pv)
	})
}
