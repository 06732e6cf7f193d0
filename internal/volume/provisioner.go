package volume

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cloud"
)

// AsksProvisioner reports whether a binder has passed a claim to a driver's provisioner. A tenant can write the same
// annotations, so the caller must also check the StorageClass. A claim that is marked as bound does not count, because
// no binder would bind a new disk to it.
func AsksProvisioner(claim *corev1.PersistentVolumeClaim, driver cloud.Driver) bool {
	if claim.Spec.VolumeName != "" || claim.DeletionTimestamp != nil ||
		metav1.HasAnnotation(claim.ObjectMeta, storagehelpers.AnnBindCompleted) {
		return false
	}
	keys := []string{storagehelpers.AnnStorageProvisioner, storagehelpers.AnnBetaStorageProvisioner}
	return slices.ContainsFunc(keys, func(key string) bool { return DriverOf(claim.Annotations[key]) == driver })
}

// DeletedBy reports whether a driver's provisioner is responsible for deleting a PV's disk. The rule is the stock
// provisioner's.
func DeletedBy(pv *corev1.PersistentVolume, driver cloud.Driver) bool {
	if DiskOf(pv).Driver != driver {
		return false
	}
	by, provisioned := pv.Annotations[storagehelpers.AnnDynamicallyProvisioned]
	return DriverOf(by) == driver || pv.Annotations[storagehelpers.AnnMigratedTo] == string(driver) ||
		!provisioned && pv.Spec.CSI != nil
}

// ReleasedForDeletion reports whether a PV is released with policy Delete (P7).
func ReleasedForDeletion(pv *corev1.PersistentVolume) bool {
	return pv.Status.Phase == corev1.VolumeReleased &&
		pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete && WasBound(pv)
}

// WasBound reports whether a PV names its claim by UID. A reservation has only the name.
func WasBound(pv *corev1.PersistentVolume) bool {
	return pv.Spec.ClaimRef != nil && pv.Spec.ClaimRef.UID != ""
}

// AnnClassReason is the reason why a claim had the class in moorage.dev/class. The webhook sets it on every new claim.
const AnnClassReason = Prefix + "class-reason"
