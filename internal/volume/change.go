package volume

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// Resizing reports whether a bound claim requests more storage than its current capacity.
func Resizing(claim *corev1.PersistentVolumeClaim) bool {
	has := claim.Status.Capacity.Storage()
	return claim.Status.Phase == corev1.ClaimBound && !has.IsZero() &&
		claim.Spec.Resources.Requests.Storage().Cmp(*has) > 0
}

// Modifying reports whether a bound claim requests a VolumeAttributesClass other than its current one.
func Modifying(claim *corev1.PersistentVolumeClaim) bool {
	wanted := ptr.Deref(claim.Spec.VolumeAttributesClassName, "")
	return claim.Status.Phase == corev1.ClaimBound && wanted != "" &&
		wanted != ptr.Deref(claim.Status.CurrentVolumeAttributesClassName, "")
}
