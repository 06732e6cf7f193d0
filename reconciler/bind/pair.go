package bind

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
)

// annPreResizeCapacity holds a PV's previous size until its filesystem has been expanded.
const annPreResizeCapacity = "volume.alpha.kubernetes.io/pre-resize-capacity"

// bindClaim returns the next of the stock binder's four writes. Using the same writes lets either binder finish the
// other's work (P10). The first write reserves the PV. It is conditional on the PV's resourceVersion, so only one claim
// can win (P1).
func bindClaim(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) engine.Step {
	why := reason.Binding.Withf("binding claim %q to volume %q", claim.Name, pv.Name)
	switch ref := pv.Spec.ClaimRef; {
	case ref == nil && !readyToBind(pv):
		return engine.Wait(why)
	case ref == nil || ref.UID != claim.UID:
		return engine.Patch(pv, why, func(pv *corev1.PersistentVolume) {
			if pv.Spec.ClaimRef == nil {
				metav1.SetMetaDataAnnotation(&pv.ObjectMeta, storagehelpers.AnnBoundByController, "yes")
			}
			pv.Spec.ClaimRef = &corev1.ObjectReference{
				APIVersion: "v1", Kind: "PersistentVolumeClaim",
				Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID, ResourceVersion: claim.ResourceVersion,
			}
		})
	case pv.Status.Phase != corev1.VolumeBound:
		return setPhase(pv, corev1.VolumeBound, "", why)
	case claim.Spec.VolumeName == "" || !bindCompleted(claim):
		return engine.Patch(claim, why, func(c *corev1.PersistentVolumeClaim) {
			if c.Spec.VolumeName == "" {
				metav1.SetMetaDataAnnotation(&c.ObjectMeta, storagehelpers.AnnBoundByController, "yes")
			}
			metav1.SetMetaDataAnnotation(&c.ObjectMeta, storagehelpers.AnnBindCompleted, "yes")
			c.Spec.VolumeName = pv.Name
		})
	case claim.Status.Phase != corev1.ClaimBound || !slices.Equal(claim.Status.AccessModes, pv.Spec.AccessModes):
		return engine.PatchStatus(claim, why, func(c *corev1.PersistentVolumeClaim) { setBoundStatus(&c.Status, pv) })
	default:
		return engine.Done(reason.Bound.Withf("claim %q is bound to volume %q", claim.Name, pv.Name))
	}
}

// readyToBind reports whether a free volume's own worker has nothing left to write.
func readyToBind(pv *corev1.PersistentVolume) bool {
	_, migrating := migrateVolume(pv)
	return pv.Status.Phase == corev1.VolumeAvailable && !migrating
}

func setBoundStatus(status *corev1.PersistentVolumeClaimStatus, pv *corev1.PersistentVolume) {
	status.AccessModes = pv.Spec.AccessModes
	if status.Phase == corev1.ClaimBound {
		// Once the claim is Bound, the resizer owns the capacity, and uses it to tell whether the filesystem has been
		// expanded.
		return
	}
	if status.Phase == corev1.ClaimPending {
		status.CurrentVolumeAttributesClassName = pv.Spec.VolumeAttributesClassName
	}
	status.Phase, status.Capacity = corev1.ClaimBound, pv.Spec.Capacity
	if before, err := resource.ParseQuantity(pv.Annotations[annPreResizeCapacity]); err == nil {
		status.Capacity = corev1.ResourceList{corev1.ResourceStorage: before}
	}
}

func setPhase(
	pv *corev1.PersistentVolume, phase corev1.PersistentVolumePhase, message string, why reason.Reason,
) engine.Step {
	return engine.PatchStatus(pv, why, func(pv *corev1.PersistentVolume) {
		pv.Status.Phase, pv.Status.Message = phase, message
	})
}
