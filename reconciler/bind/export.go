package bind

import (
	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// rejoinExport writes the UID of an exported claim into the claimRef of its exported PV. The claim is already marked as
// bound, and would otherwise stay Lost. The webhook normally does this, unless both objects are created at the same
// moment or the claim is exempt from the webhook.
func rejoinExport(s Snapshot, pv *corev1.PersistentVolume) (engine.Step, bool) {
	if !volume.AwaitsExportedClaim(pv, s.Claim) || !bindCompleted(s.Claim) {
		return engine.Step{}, false
	}
	if !s.ClaimConfirmed {
		// P2: writing the UID of a claim that is already deleted would release the PV.
		return engine.ReadByUID(s.Key, s.claimRefUIDs()...), true
	}
	why := reason.Binding.Withf("binding claim %q to volume %q, as both were applied from an export",
		s.Claim.Name, pv.Name)
	return engine.Patch(pv, why, func(pv *corev1.PersistentVolume) { pv.Spec.ClaimRef.UID = s.Claim.UID }), true
}
