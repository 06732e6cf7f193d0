package rebind

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
)

// annMoved, on a claim or a StatefulSet, has the ID of the last move. The change wakes its controller, or ends a
// back-off.
const annMoved = volume.Prefix + "moved"

// target is the PV that the user's claim is to get.
func (m *mover) target() *corev1.PersistentVolume {
	if m.copies() {
		return m.volume(m.record.Copy.Volume)
	}
	return m.pv
}

// deliver ends with the user's claim Bound to the target.
func (m *mover) deliver() step {
	pv, to := m.target(), m.record.To.Claim.Key()
	if pv == nil {
		return refuse("the copy, volume %q, has been deleted", m.record.Copy.Volume)
	}
	claim := m.claim(to)
	switch {
	case claim != nil && claim.DeletionTimestamp != nil && !m.leaving(claim) &&
		controllerutil.ContainsFinalizer(claim, moving.Finalizer):
		return m.letGoOfDeleted(claim, pv)
	case m.delivered != "" && (claim == nil || claim.UID != m.delivered || claim.DeletionTimestamp != nil):
		return step{refusal: deletedAgain(to)}
	case claim == nil && m.record.Holding != nil && names(pv, m.record.Holding.Key()):
		// No other claim has the name, so the PV goes from one UID to the next.
		return m.createClaim(pv)
	case claim == nil:
		return first(func() step { return m.reserve(pv, to) }, func() step { return m.createClaim(pv) })
	case claim.DeletionTimestamp != nil && !m.leaving(claim):
		return wait("for claim %q, which somebody else has deleted, to go", to)
	case claim.DeletionTimestamp != nil:
		// Whoever creates the claim next gets the PV, but only if the binder already knows it to be Available.
		return first(func() step { return m.reserve(pv, to) }, func() step { return m.letGo(claim) }, func() step {
			return wait("for claim %q to go. It has the finalizers %q", to, claim.Finalizers)
		})
	case claim.Spec.VolumeName != "" && claim.Spec.VolumeName != pv.Name:
		if (m.Replace || m.record.Kind == moving.Undo) && m.replaced < mostReplaced {
			return m.displace(claim)
		}
		return refuse("claim %q was made meanwhile, and has volume %q. That is kept, and so is volume %q with the data. "+
			"Add --replace to swap them", to, claim.Spec.VolumeName, pv.Name)
	default:
		return m.bind(pv, claim)
	}
}

// createClaim creates the user's claim with its finalizers, so that there is no moment in which a deletion could erase
// the PV.
func (m *mover) createClaim(pv *corev1.PersistentVolume) step {
	claim := m.record.To.Claim.For(pv)
	m.protect(claim)
	create := m.create(claim, fmt.Sprintf("creating claim %q", keyOf(claim)))
	return step{say: create.say, do: func() error {
		err := create.do()
		m.delivered = claim.UID
		return err
	}}
}

// protect keeps a claim until this move has finished, and from then on as the duty undelete would.
func (m *mover) protect(claim *corev1.PersistentVolumeClaim) {
	controllerutil.AddFinalizer(claim, moving.Finalizer)
	if m.settings.Does(config.Undelete) && m.record.To.Policy == corev1.PersistentVolumeReclaimDelete {
		controllerutil.AddFinalizer(claim, holding.Finalizer)
	}
}

// letGoOfDeleted is for a claim that this move has delivered, and that somebody has deleted before the move could
// finish.
func (m *mover) letGoOfDeleted(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) step {
	return first(func() step {
		if !volume.Paired(claim, pv) {
			return step{}
		}
		return patch(m.cluster, pv, fmt.Sprintf("setting volume %q to Retain", pv.Name), retainUnlessDeleted)
	}, func() step { return m.removeMovingFinalizer(claim) })
}

// deletedAgain ends a run, which would otherwise create the claim as often as it is pruned.
func deletedAgain(claim types.NamespacedName) error {
	return fmt.Errorf("somebody deleted claim %q again while this command ran. "+
		"A GitOps tool does that if the claim is not in its source: "+
		"add the claim there, or suspend pruning, before you run this again", claim)
}

// take checks that a PV is this move's to point elsewhere.
func (m *mover) take(pv *corev1.PersistentVolume) step {
	owner, ref, r := m.ownerOf(pv), pv.Spec.ClaimRef, m.record
	switch {
	case beingErased(pv):
		return refuse("volume %q is being erased", pv.Name)
	case ref == nil || ref.Namespace != m.Own &&
		!r.Concerns(types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name}):
		return refuse("somebody has changed the claimRef of volume %q. To give this move up: kubectl annotate pv %s %s-",
			pv.Name, m.pv.Name, moving.AnnMove)
	case owner != nil && !m.leaving(owner) && owner.Labels[moving.Label] != r.ID && !m.holdsForThis(owner):
		return refuse("volume %q belongs to claim %q now", pv.Name, keyOf(owner))
	case ref.Namespace == m.Own && volume.Paired(owner, pv) && owner.Status.Phase == corev1.ClaimPending &&
		holding.Holds(owner):
		// P1: a binder that is still at it would make that claim Bound after the PV has gone to another.
		return m.waitBound(pv, owner)
	case m.copies() && pv.Name == r.Copy.Volume && ref.UID != "" && ref.Namespace != m.Own && !r.Copy.Used:
		return m.noteCopyUsed()
	case ref.UID != "" && ref.Namespace != m.Own:
		return m.waitDetached(pv)
	default:
		return step{}
	}
}

// holdsForThis reports whether a claim is the holding claim of one of this move's claims. Another's has another
// tenant's data.
func (m *mover) holdsForThis(claim *corev1.PersistentVolumeClaim) bool {
	deleted, err := holding.Of(claim)
	return holding.Is(m.Own, claim) && err == nil && m.record.Concerns(deleted.Claim.Key())
}

// reserve ends with a PV Available for a claim's name alone.
func (m *mover) reserve(pv *corev1.PersistentVolume, claim types.NamespacedName) step {
	switch {
	case names(pv, claim) && pv.Spec.ClaimRef.UID == "" && pv.Status.Phase == corev1.VolumeAvailable:
		return step{}
	case names(pv, claim) && pv.Spec.ClaimRef.UID == "":
		return wait("for volume %q to be Available", pv.Name)
	}
	namespace := m.namespace(claim.Namespace)
	if namespace == nil {
		return wait("for namespace %q", claim.Namespace)
	}
	return first(func() step { return m.take(pv) }, func() step {
		return patch(m.cluster, pv, fmt.Sprintf("reserving volume %q for claim %q", pv.Name, claim),
			func(pv *corev1.PersistentVolume) {
				retain(pv)
				volume.PointAt(pv, &metav1.ObjectMeta{Namespace: claim.Namespace, Name: claim.Name})
				metav1.SetMetaDataAnnotation(&pv.ObjectMeta, moving.AnnReservedIn, string(namespace.UID))
			})
	})
}

// bind ends with a claim that has no other volume Bound to a PV.
func (m *mover) bind(pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) step {
	switch mismatch := volume.ReservedMismatch(claim, pv); {
	case volume.Paired(claim, pv) && claim.Status.Phase == corev1.ClaimBound:
		return step{}
	case claim.Spec.VolumeName == "" && mismatch != "":
		return refuse("volume %q %s, so claim %q cannot have it. Delete that claim, or correct what makes it",
			pv.Name, mismatch, keyOf(claim))
	case names(pv, keyOf(claim)) && pv.Spec.ClaimRef.UID == claim.UID:
		return m.waitBound(pv, claim)
	}
	return first(func() step { return m.take(pv) }, func() step {
		return patch(m.cluster, pv, fmt.Sprintf("giving volume %q to claim %q", pv.Name, keyOf(claim)),
			func(pv *corev1.PersistentVolume) {
				if volume.PointAt(pv, claim); claim.Spec.VolumeName == "" {
					retain(pv) // The claim may yet take a new disk, and the loser of a double bind is deleted.
				}
			})
	})
}

// waitBound is for a claim that its PV already names.
func (m *mover) waitBound(pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) step {
	waiting := wait("for claim %q to be Bound", keyOf(claim))
	if pv.Status.Phase != corev1.VolumeBound {
		return waiting
	}
	// Stock's binder looks at a claim when that changes, and otherwise only every 15 s.
	return first(func() step {
		return patch(m.cluster, claim, waiting.say, func(claim *corev1.PersistentVolumeClaim) {
			metav1.SetMetaDataAnnotation(&claim.ObjectMeta, annMoved, m.record.ID)
		})
	}, func() step { return waiting })
}

// letGo takes Moorage's finalizers off a leaving claim. Its volume has policy Retain, so undelete has nothing to keep.
func (m *mover) letGo(claim *corev1.PersistentVolumeClaim) step {
	return patch(m.cluster, claim, fmt.Sprintf("taking the finalizer off claim %q", keyOf(claim)),
		func(claim *corev1.PersistentVolumeClaim) {
			if controllerutil.RemoveFinalizer(claim, moving.Finalizer); claim.DeletionTimestamp != nil {
				controllerutil.RemoveFinalizer(claim, holding.Finalizer)
			}
		})
}
