package volume

import corev1 "k8s.io/api/core/v1"

// AnnExportedUID is on a PV that was applied from an export. It holds the stale UID that the webhook removed from the
// claimRef.
const AnnExportedUID = Prefix + "exported-claim-uid"

// AwaitsExportedClaim reports whether a PV from an export is reserved for this claim, which names the PV too.
func AwaitsExportedClaim(pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) bool {
	if pv == nil || claim == nil || pv.Annotations[AnnExportedUID] == "" {
		return false
	}
	ref := pv.Spec.ClaimRef
	reserved := ref != nil && ref.UID == "" && ref.Namespace == claim.Namespace && ref.Name == claim.Name
	// If this claim is being deleted, the reservation may be meant for the next claim of the same name.
	return reserved && claim.Spec.VolumeName == pv.Name && claim.DeletionTimestamp == nil
}
