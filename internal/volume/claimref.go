package volume

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"
)

// ClaimFor returns a claim that names a PV and requests its full capacity, with the same classes and modes.
func ClaimFor(pv *corev1.PersistentVolume, namespace, name string) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec: corev1.PersistentVolumeClaimSpec{
			VolumeName: pv.Name, StorageClassName: new(storagehelpers.GetPersistentVolumeClass(pv)),
			AccessModes: pv.Spec.AccessModes,
			VolumeMode:  pv.Spec.VolumeMode, VolumeAttributesClassName: pv.Spec.VolumeAttributesClassName,
			Resources: corev1.VolumeResourceRequirements{
				Requests: corev1.ResourceList{corev1.ResourceStorage: *pv.Spec.Capacity.Storage()},
			},
		},
	}
}

// PointAt sets a PV's claimRef to a claim. If the claim has no UID, this reserves the PV for the claim's name.
func PointAt(pv *corev1.PersistentVolume, claim metav1.Object) {
	pv.Spec.ClaimRef = ClaimRef(claim.GetNamespace(), claim.GetName(), claim.GetUID())
	// If this annotation stayed and the claim bound to another PV, a binder would offer this PV's data to any claim.
	delete(pv.Annotations, storagehelpers.AnnBoundByController)
}

// The finalizers that Kubernetes and the sidecars put on a claim while something reads its volume.
const (
	ClaimProtection    = "kubernetes.io/pvc-protection"
	SnapshotProtection = "snapshot.storage.kubernetes.io/pvc-as-source-protection"
	CloneProtection    = "provisioner.storage.kubernetes.io/cloning-protection"
)

// UndeleteFinalizer is the finalizer that keeps a deleted claim until its volume has passed to a holding claim.
const UndeleteFinalizer = Prefix + "undelete"

// LabelDeletedFrom is on each holding claim. Its value is the namespace of the deleted claim whose volume is kept.
const LabelDeletedFrom = Prefix + "deleted-from"
