package bind

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
)

// inTreePrefix starts the name of every provisioner that is, or once was, part of kube-controller-manager.
const inTreePrefix = "kubernetes.io/"

// decideVolume returns a step if one of a key's PVs needs anything other than binding.
func decideVolume(s Snapshot, pv, boundVolume *corev1.PersistentVolume) (engine.Step, bool) {
	if step, due := migrateVolume(pv); due {
		return step, true
	}
	if step, due := rejoinExport(s, pv); due {
		return step, true
	}
	switch ref := pv.Spec.ClaimRef; {
	case boundVolume != nil && pv.Name == boundVolume.Name:
		return engine.Step{}, false
	case ref == nil || ref.UID == "":
		why := reason.VolumeAvailable.Withf("volume %q has no claim", pv.Name)
		return setPhase(pv, corev1.VolumeAvailable, "", why), pv.Status.Phase != corev1.VolumeAvailable
	case isMalformed(ref):
		return engine.Step{}, false
	case pv.Status.Phase == corev1.VolumePending && volume.StaleClaimRef(pv, s.Claim) && deletedOnRelease(pv):
		// P2: the PV and the claim were applied from an export. If the PV became Released, its provisioner would delete it.
		return engine.Step{}, false
	case s.Claim == nil || s.Claim.UID != ref.UID:
		if !volume.Released(pv) && !s.ClaimConfirmed {
			// P2: the Released phase starts a deletion or a scrub, so confirm with a live read that the claim is gone.
			return engine.ReadByUID(s.Key, s.claimRefUIDs()...), true
		}
		why := reason.VolumeReleased.Withf("the claim of volume %q, %s/%s, is gone", pv.Name, ref.Namespace, ref.Name)
		return releaseVolume(pv, why)
	case s.Claim.Spec.VolumeName == "" || s.Claim.Spec.VolumeName == pv.Name:
		return engine.Step{}, false
	default:
		return undoDoubleBind(pv, s.Claim)
	}
}

func deletedOnRelease(pv *corev1.PersistentVolume) bool {
	return pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
}

// undoDoubleBind frees a PV that was reserved for a claim which then bound to another PV. This is safe because a
// claim's volumeName never changes.
func undoDoubleBind(pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) (engine.Step, bool) {
	why := reason.VolumeUnbound.Withf("volume %q is not needed: its claim %q took volume %q",
		pv.Name, claim.Name, claim.Spec.VolumeName)
	if metav1.HasAnnotation(pv.ObjectMeta, storagehelpers.AnnDynamicallyProvisioned) &&
		pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete {
		return releaseVolume(pv, why)
	}
	return engine.Patch(pv, why, func(pv *corev1.PersistentVolume) {
		if !metav1.HasAnnotation(pv.ObjectMeta, storagehelpers.AnnBoundByController) {
			pv.Spec.ClaimRef.UID = "" // Keep the reservation that a user made by name.
			return
		}
		pv.Spec.ClaimRef = nil
		delete(pv.Annotations, storagehelpers.AnnBoundByController)
	}), true
}

func releaseVolume(pv *corev1.PersistentVolume, why reason.Reason) (engine.Step, bool) {
	switch {
	case !volume.Released(pv):
		return setPhase(pv, corev1.VolumeReleased, "", why), true
	case pv.Status.Phase == corev1.VolumeReleased && undeletable(pv):
		why := cannotDelete(pv)
		return setPhase(pv, corev1.VolumeFailed, why.Message, why).WithEvent(pv), true
	default:
		return engine.Step{}, false
	}
}

func cannotDelete(pv *corev1.PersistentVolume) reason.Reason {
	return reason.VolumeFailedDelete.Withf(
		"volume %q has reclaim policy Delete, but no provisioner can delete it", pv.Name).
		WithFix("Remove the volume's data from its storage by hand. Then delete the volume: kubectl delete pv %s",
			terminal.ShellWord(pv.Name))
}

// undeletable reports whether a PV has reclaim policy Delete, but no provisioner would delete it.
func undeletable(pv *corev1.PersistentVolume) bool {
	if pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete ||
		pv.Annotations[storagehelpers.AnnMigratedTo] != "" {
		return false
	}
	if provisioner := pv.Annotations[storagehelpers.AnnDynamicallyProvisioned]; provisioner != "" {
		return strings.HasPrefix(provisioner, inTreePrefix)
	}
	return pv.Spec.CSI == nil
}

// decideUnclaimed returns the final step for a key that has no claim, and whose PVs need no write.
func decideUnclaimed(s Snapshot) engine.Step {
	step := engine.Done(reason.Settled.Withf("%s needs nothing", s.Key))
	for _, pv := range s.Volumes {
		if ref := pv.Spec.ClaimRef; ref != nil && ref.UID != "" && isMalformed(ref) {
			why := reason.ClaimRefMalformed.Withf("volume %q has a claimRef without a namespace or a name", pv.Name).
				WithFix("Complete spec.claimRef, or remove it to offer the volume and its data to any claim: kubectl edit pv %s",
					terminal.ShellWord(pv.Name))
			step = engine.Wait(why).WithEvents(step.Events...).WithEvent(pv)
		}
	}
	return step
}

// isMalformed reports whether a claimRef cannot be looked up. That does not prove that its claim is gone.
func isMalformed(ref *corev1.ObjectReference) bool { return ref.Namespace == "" || ref.Name == "" }
