package volume

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"
)

// ClaimFor returns a claim that names a PV, and asks for all that it has.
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

// PointAt has a PV's claimRef name a claim, or with no UID reserves it for that name.
func PointAt(pv *corev1.PersistentVolume, claim metav1.Object) {
	pv.Spec.ClaimRef = ClaimRef(claim.GetNamespace(), claim.GetName(), claim.GetUID())
	// With this annotation, a binder whose claim took another volume would offer the data to anybody.
	delete(pv.Annotations, storagehelpers.AnnBoundByController)
}

// The finalizers that Kubernetes and the sidecars put on a claim while something reads its volume.
const (
	ClaimProtection    = "kubernetes.io/pvc-protection"
	SnapshotProtection = "snapshot.storage.kubernetes.io/pvc-as-source-protection"
	CloneProtection    = "provisioner.storage.kubernetes.io/cloning-protection"
)

// LabelDeletedFrom is on each holding claim, and has the namespace of the deleted claim whose volume it keeps.
const LabelDeletedFrom = Prefix + "deleted-from"
