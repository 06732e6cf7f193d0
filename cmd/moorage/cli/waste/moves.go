package waste

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

// isInMove reports whether an unfinished move or undelete still needs a PV.
func isInMove(f *facts.Facts, name string) bool {
	pv := f.Volumes.Get("", name)
	return pv != nil && (metav1.HasAnnotation(pv.ObjectMeta, moving.AnnMove) || f.IsCopyInMove(name))
}

// describeReleased returns the user's claim whose data a Released PV has, and why that claim no longer has the PV.
// After a move, the PV's claimRef may name a temporary claim in own, which is Moorage's namespace.
func describeReleased(own string, pv *corev1.PersistentVolume) (claim types.NamespacedName, why string) {
	ref, policy := pv.Spec.ClaimRef, pv.Spec.PersistentVolumeReclaimPolicy
	left, _ := moving.LeftOn(pv) // Without a readable record, the claimRef is all that is known.
	if left == nil || !describesRelease(own, left, pv) {
		claim = types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name}
		return claim, fmt.Sprintf("its claim %s is gone, and its policy is %s", claim, policy)
	}
	format := "it is the original of claim %s, which was moved to volume %s"
	switch {
	case left.Cause == moving.Undo:
		format = "claim %s had it until an undo gave that claim volume %s back"
	case left.Displaced && left.Cause == moving.Undelete:
		format = "claim %s had it until an undelete replaced it with volume %s"
	case left.Displaced:
		format = "claim %s had it until a move replaced it with volume %s"
	case left.Cause == "": // An older record does not say whether the successor has the same data.
		format = "claim %s had it until a move or an undelete gave that claim volume %s"
	}
	claim = left.Owner.Claim.Key()
	return claim, fmt.Sprintf(format+", and its policy is %s", claim, left.Successor, policy)
}

// describesRelease reports whether a record explains why its PV is Released. It does not if the PV itself was moved, or
// if another claim has had the PV since.
func describesRelease(own string, left *moving.Left, pv *corev1.PersistentVolume) bool {
	switch ref := pv.Spec.ClaimRef; {
	case left.Successor == pv.Name:
		return false
	case left.LastClaim != "":
		return ref.UID == left.LastClaim
	default:
		return ref.Namespace == own || ref.Namespace == left.Owner.Claim.Namespace && ref.Name == left.Owner.Claim.Name
	}
}
