package bind

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
)

// isInMove reports whether a move or an undelete explains why a claim and the PV in its volumeName are not paired. pv
// may be nil. The answer only replaces a Warning on this claim, so a tenant gains nothing by forging the finalizer.
func (b *Binder) isInMove(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) bool {
	switch {
	case slices.Contains(claim.Finalizers, moving.Finalizer), claim.Namespace == b.own && claim.Labels[moving.Label] != "":
		return true
	case holding.Is(b.own, claim) && pv != nil && metav1.HasAnnotation(pv.ObjectMeta, moving.AnnMove):
		return true
	case claim.DeletionTimestamp == nil || pv == nil:
		return false
	}
	// A claim that was already Terminating accepts no finalizer, so only its PV shows the operation.
	ref := pv.Spec.ClaimRef
	reservedForSuccessor := ref != nil && ref.UID == "" && ref.Namespace == claim.Namespace && ref.Name == claim.Name
	return reservedForSuccessor || metav1.HasAnnotation(pv.ObjectMeta, moving.AnnMove) || b.cluster.IsCopyInMove(pv.Name)
}
