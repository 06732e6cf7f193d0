package rebind

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
)

// finish clears up once the user's claim is Bound. The record goes last, so that a run which is killed can be resumed.
func (m *mover) finish() step {
	pv, claim := m.target(), m.claim(m.record.To.Claim.Key())
	if !volume.Paired(claim, pv) || claim.DeletionTimestamp != nil {
		return wait("for claim %q, which has just changed", m.record.To.Claim.Key())
	}
	m.delivered = claim.UID
	return first(
		m.noteCopyUsed,
		m.wakeStatefulSet,
		func() step { return m.letOthersGo(claim) },
		m.removeHoldingClaim,
		m.removeTemporaries,
		func() step { return m.updateEarlierRecords(claim) },
		func() step { return m.restorePolicy(claim, pv) },
		func() step { return m.removeMovingFinalizer(claim) },
		func() step { return m.removeRecord(claim, pv) },
	)
}

// noteCopyUsed keeps an undoing from deleting a copy that pods may have written to, even if its claimRef is cleared
// later.
func (m *mover) noteCopyUsed() step {
	if !m.copies() {
		return step{}
	}
	return m.amend("noting that a claim has had the copy", func(r *moving.Record) { r.Copy.Used = true })
}

// restorePolicy protects the claim first. Otherwise a deletion, such as a GitOps tool's prune, would erase the volume
// before the leader has seen the policy and added undelete's finalizer.
func (m *mover) restorePolicy(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) step {
	to := m.record.To
	restore := patch(m.cluster, pv, fmt.Sprintf("setting volume %q to %s", pv.Name, to.Policy),
		func(pv *corev1.PersistentVolume) {
			delete(pv.Annotations, moving.AnnReservedIn)
			pv.Spec.PersistentVolumeReclaimPolicy = to.Policy
			if to.Reclaim != "" {
				metav1.SetMetaDataAnnotation(&pv.ObjectMeta, volume.AnnReclaim, to.Reclaim)
			}
		})
	protect := patch(m.cluster, claim, restore.say, m.protect)
	if !restore.due() || !protect.due() {
		return restore
	}
	return step{say: restore.say, do: func() error {
		if err := protect.do(); err != nil {
			return err
		}
		return restore.do()
	}}
}

func (m *mover) removeMovingFinalizer(claim *corev1.PersistentVolumeClaim) step {
	return patch(m.cluster, claim, fmt.Sprintf("taking the finalizer off claim %q", keyOf(claim)),
		func(claim *corev1.PersistentVolumeClaim) {
			controllerutil.RemoveFinalizer(claim, moving.Finalizer)
		})
}

func (m *mover) removeRecord(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) step {
	return patch(m.cluster, m.pv, "removing the record of the move", func(old *corev1.PersistentVolume) {
		delete(old.Annotations, moving.AnnMove)
		delete(old.Annotations, moving.AnnReservedIn)
		delete(old.Annotations, moving.AnnMovedFrom)
		if m.record.Kind == moving.Move && old.Spec.ClaimRef != nil {
			moving.Left{
				Owner: m.record.From, Successor: pv.Name, SuccessorClaim: claim.UID, LastClaim: old.Spec.ClaimRef.UID,
			}.Write(old)
		}
	})
}

// updateEarlierRecords has the records that name the claim which was brought back name its new UID. That is how a
// volume that an undelete displaced can be swapped back, and how an earlier move can be undone after a later one.
func (m *mover) updateEarlierRecords(claim *corev1.PersistentVolumeClaim) step {
	if m.record.Kind == moving.Move || len(m.record.Leaving) == 0 || m.record.To.UID == "" {
		return step{}
	}
	var all corev1.PersistentVolumeList
	m.list(&all)
	for _, pv := range all.Items {
		left, _ := moving.LeftOn(&pv) // One that cannot be read cannot be undone.
		if left != nil && left.SuccessorClaim == m.record.To.UID && left.SuccessorClaim != claim.UID &&
			left.Owner.Claim.Key() == keyOf(claim) {
			left.SuccessorClaim = claim.UID
			return patch(m.cluster, &pv, fmt.Sprintf("noting the new claim on volume %q", pv.Name), left.Write)
		}
	}
	return step{}
}

func (m *mover) letOthersGo(delivered *corev1.PersistentVolumeClaim) step {
	for _, id := range m.record.Leaving {
		if claim := m.exactly(id); claim != nil && claim.UID != delivered.UID {
			if s := m.letGo(claim); s.due() {
				return s
			}
		}
	}
	return step{}
}

// removeHoldingClaim comes once the volume has the user's claim. A claim that was deleted again may have had another
// holding claim meanwhile, which the leader removes.
func (m *mover) removeHoldingClaim() step {
	if m.record.Holding == nil {
		return step{}
	}
	return m.deleteHoldingClaim(*m.record.Holding)
}

// deleteHoldingClaim removes the finalizer last, since the leader would put it back on a claim that is not deleted.
func (m *mover) deleteHoldingClaim(id moving.ClaimID) step {
	held := m.exactly(id)
	if held == nil {
		return step{}
	}
	say := fmt.Sprintf("deleting holding claim %q", keyOf(held))
	return first(func() step { return m.remove(held, say) }, func() step {
		return patch(m.cluster, held, say,
			func(held *corev1.PersistentVolumeClaim) { controllerutil.RemoveFinalizer(held, holding.KeptFinalizer) })
	})
}

func (m *mover) wakeStatefulSet() step {
	set, _ := m.templateOf(m.record.To.Claim.Key())
	if set == nil {
		return step{}
	}
	return patch(m.cluster, set, fmt.Sprintf("waking StatefulSet %q", keyOf(set)), func(set *appsv1.StatefulSet) {
		metav1.SetMetaDataAnnotation(&set.ObjectMeta, annMoved, m.record.ID+"-"+string(m.record.Kind))
	})
}
