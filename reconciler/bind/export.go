package bind

import (
	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// rejoinExport gives an exported PV the UID of its exported claim, which is marked as bound and would otherwise stay
// Lost. The webhook does this, unless the two are created at the same moment or the claim is exempt from it.
func rejoinExport(s Snapshot, pv *corev1.PersistentVolume) (engine.Step, bool) {
	if !volume.AwaitsExportedClaim(pv, s.Claim) || !completed(s.Claim) {
		return engine.Step{}, false
	}
	if !s.ClaimConfirmed {
		return engine.ReadByUID(s.Key, s.claimants()...), true // P2: the UID of a deleted claim would release the volume.
	}
	why := reason.Binding.Withf("binding claim %q to volume %q, as both were applied from an export",
		s.Claim.Name, pv.Name)
	return engine.Patch(pv, why, func(pv *corev1.PersistentVolume) { pv.Spec.ClaimRef.UID = s.Claim.UID }), true
}
