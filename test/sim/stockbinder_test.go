package sim_test

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	annBindCompleted     = "pv.kubernetes.io/bind-completed"
	annBoundByController = "pv.kubernetes.io/bound-by-controller"
	annProvisionedBy     = "pv.kubernetes.io/provisioned-by"
	annProvisioner       = "volume.kubernetes.io/storage-provisioner"
	stockBinder          = "stock binder"
)

// bindAsStock makes one write of kube-controller-manager's binder. It reads live, so it makes no mistake of its own.
func (w *world) bindAsStock() bool {
	return slices.ContainsFunc(w.volumes(), w.syncVolume) || slices.ContainsFunc(w.claims(), w.syncClaim)
}

func (w *world) setVolumePhase(pv *corev1.PersistentVolume, phase corev1.PersistentVolumePhase) bool {
	if pv.Status.Phase == phase {
		return false
	}
	edit(w, stockBinder, pv, func(pv *corev1.PersistentVolume) { pv.Status.Phase = phase })
	return true
}

func (w *world) setClaimPhase(claim *corev1.PersistentVolumeClaim, phase corev1.PersistentVolumeClaimPhase) bool {
	if claim.Status.Phase == phase {
		return false
	}
	edit(w, stockBinder, claim, func(claim *corev1.PersistentVolumeClaim) { claim.Status.Phase = phase })
	return true
}

func (w *world) syncVolume(pv *corev1.PersistentVolume) bool {
	switch claim := w.claimWith(ownerOf(pv)); {
	case ownerOf(pv) == "":
		return w.setVolumePhase(pv, corev1.VolumeAvailable)
	case claim == nil:
		return w.setVolumePhase(pv, corev1.VolumeReleased)
	case claim.Spec.VolumeName == "":
		return false
	case claim.Spec.VolumeName == pv.Name:
		return w.setVolumePhase(pv, corev1.VolumeBound)
	case pv.Annotations[annProvisionedBy] != "" &&
		pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete:
		return w.setVolumePhase(pv, corev1.VolumeReleased)
	}
	edit(w, stockBinder, pv, func(pv *corev1.PersistentVolume) {
		pv.Spec.ClaimRef.UID = ""
		if pv.Annotations[annBoundByController] != "" {
			pv.Spec.ClaimRef = nil
			delete(pv.Annotations, annBoundByController)
		}
	})
	return true
}

func namesClaim(pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) bool {
	ref := pv.Spec.ClaimRef
	return ref != nil && ref.Namespace == claim.Namespace && ref.Name == claim.Name &&
		(ref.UID == "" || ref.UID == claim.UID)
}

func (w *world) syncClaim(claim *corev1.PersistentVolumeClaim) bool {
	class, named := *claim.Spec.StorageClassName, one[*corev1.PersistentVolume](w, "", claim.Spec.VolumeName)
	switch completed := claim.Annotations[annBindCompleted] != ""; {
	case completed && (named == nil || named.Spec.ClaimRef != nil && ownerOf(named) != claim.UID):
		return w.setClaimPhase(claim, corev1.ClaimLost)
	case completed:
		return w.bindPair(claim, named)
	case claim.Spec.VolumeName != "":
		free := named != nil && named.Spec.ClaimRef == nil && !deleting(named) && named.Spec.StorageClassName == class
		return (free || named != nil && namesClaim(named, claim)) && w.bindPair(claim, named)
	}

	volumes := filter(w.volumes(), func(pv *corev1.PersistentVolume) bool { return !deleting(pv) })
	i := slices.IndexFunc(volumes, func(pv *corev1.PersistentVolume) bool { return namesClaim(pv, claim) })
	if i < 0 && claim.Spec.Selector == nil && !w.isDelayed(class) {
		i = slices.IndexFunc(volumes, func(pv *corev1.PersistentVolume) bool {
			return pv.Spec.ClaimRef == nil && pv.Status.Phase == corev1.VolumeAvailable && pv.Spec.StorageClassName == class
		})
	}
	switch {
	case i >= 0:
		return w.bindPair(claim, volumes[i])
	case claim.Annotations[annProvisioner] != "" ||
		w.bindingOf(class) != storagev1.VolumeBindingImmediate && claim.Annotations[annSelectedNode] == "":
		return false
	}
	edit(w, stockBinder, claim, func(claim *corev1.PersistentVolumeClaim) {
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, annProvisioner, string(w.cloud.driver))
	})
	return true
}

// bindPair makes the first of the four writes that is still to do.
func (w *world) bindPair(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) bool {
	switch {
	case ownerOf(pv) != claim.UID:
		edit(w, stockBinder, pv, func(pv *corev1.PersistentVolume) {
			if pv.Spec.ClaimRef == nil {
				metav1.SetMetaDataAnnotation(&pv.ObjectMeta, annBoundByController, "yes")
			}
			pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}
		})
	case w.setVolumePhase(pv, corev1.VolumeBound):
	case claim.Annotations[annBindCompleted] == "":
		edit(w, stockBinder, claim, func(claim *corev1.PersistentVolumeClaim) {
			metav1.SetMetaDataAnnotation(&claim.ObjectMeta, annBindCompleted, "yes")
			claim.Spec.VolumeName = pv.Name
		})
	default:
		return w.setClaimPhase(claim, corev1.ClaimBound)
	}
	return true
}
