package bind

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
)

// withHints adds what a claim's owner should know besides what the claim waits for. It applies in both modes.
func withHints(s Snapshot, step engine.Step) engine.Step {
	claim := s.Claim
	if claim.DeletionTimestamp != nil {
		if why, held := whyNotDeleted(claim, s.Pods); held {
			return engine.Wait(why).WithEvent(claim)
		}
		return step
	}
	if claim.Spec.VolumeName != "" || bindCompleted(claim) || s.boundVolume() != nil {
		return step
	}
	for _, pv := range s.Volumes {
		switch ref := pv.Spec.ClaimRef; {
		case ref.UID == "" || ref.UID == claim.UID:
			mismatch := volume.ReservedMismatch(claim, pv)
			why := reason.VolumeMismatch.Withf("volume %q is reserved for claim %q, but %s", pv.Name, claim.Name, mismatch)
			step = step.WithEvents(engine.Event{On: claim, Why: why.WithFix("%s", howToMatch(claim, pv, mismatch))})
		case volume.Released(pv) && pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete:
			step = step.WithEvents(engine.Event{On: claim, Why: whyNotReusable(claim, pv)})
		}
	}
	return step
}

// whyNotReusable explains why a claim cannot have a PV that an earlier claim released.
func whyNotReusable(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) reason.Reason {
	switch {
	case volume.BeingRecycled(pv):
		return reason.WaitForReclaim.Withf("claim %q waits for volume %q, which must be erased first", claim.Name, pv.Name)
	case pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete:
		return reason.VolumeTaken.Withf(
			"volume %q belonged to an earlier claim and is to be deleted, so claim %q cannot have it", pv.Name, claim.Name).
			WithFix("%s", howToUseAnotherVolume(claim))
	case pv.Spec.ClaimRef.Namespace != claim.Namespace:
		// Do not print the release command here. Any tenant can name a PV, and could get an administrator to paste a command
		// that hands over another tenant's data.
		return reason.VolumeRetained.Withf(
			"volume %q keeps the data of a claim from another namespace, so claim %q cannot have it", pv.Name, claim.Name).
			WithFix("Ask a cluster administrator to check whose data it is: moorage explain %s",
				terminal.ShellWord("pv/"+pv.Name))
	default:
		return reason.VolumeRetained.Withf(
			"volume %q keeps the data of an earlier claim, so it does not bind to claim %q automatically", pv.Name, claim.Name).
			WithFix("To give the volume and its data to this claim, run: moorage release %s --to %s",
				terminal.ShellWord("pv/"+pv.Name), terminal.ShellWord(claim.Namespace+"/"+claim.Name))
	}
}

func whyStaleClaimRef(
	code reason.Code, claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume,
) reason.Reason {
	return code.Withf("claim %q names volume %q, whose claimRef has the UID of an earlier claim of that name",
		claim.Name, pv.Name).WithFix("%s", volume.HowToRejoin(pv, claim))
}

// whyNotDeleted names the pod that keeps a deleted claim from going away. The finalizer belongs to Kubernetes, so
// Moorage does not remove it.
func whyNotDeleted(claim *corev1.PersistentVolumeClaim, pods []*corev1.Pod) (reason.Reason, bool) {
	holders := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
		return pod.Spec.NodeName == "" || pod.DeletionTimestamp != nil
	})
	if len(holders) == 0 || !slices.Contains(claim.Finalizers, volume.ClaimProtection) {
		return reason.Reason{}, false
	}
	if i := slices.IndexFunc(holders, func(pod *corev1.Pod) bool { return !volume.Ended(pod) }); i >= 0 {
		why := reason.ClaimInUse.Withf("claim %q was deleted, but stays Terminating while pod %q uses it",
			claim.Name, holders[i].Name)
		return why, true
	}
	return reason.HeldByFinishedPod.Withf(
		"claim %q cannot be deleted while pod %q exists, though that pod has finished", claim.Name, holders[0].Name).
		WithFix("Delete the finished pod: kubectl delete pod %s -n %s",
			terminal.ShellWord(holders[0].Name), terminal.ShellWord(claim.Namespace)), true
}
