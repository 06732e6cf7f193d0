package bind

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/volume"
)

// howToSupplyVolume is the instruction for a claim that no PV fits and that no provisioner serves.
func howToSupplyVolume(claim *corev1.PersistentVolumeClaim) string {
	return fmt.Sprintf("Create %s, or recreate claim %q with a StorageClass that provisions volumes",
		describeFittingVolume(claim), claim.Name)
}

// describeFittingVolume lists what a PV needs in order to bind to the claim.
func describeFittingVolume(claim *corev1.PersistentVolumeClaim) string {
	needs := []string{describeField("storageClassName", volume.ClassOf(claim))}
	if ptr.Deref(claim.Spec.VolumeMode, "") == corev1.PersistentVolumeBlock {
		needs = append(needs, "volumeMode Block")
	}
	if name := ptr.Deref(claim.Spec.VolumeAttributesClassName, ""); name != "" {
		needs = append(needs, describeField("volumeAttributesClassName", name))
	}
	if claim.Spec.Selector != nil {
		needs = append(needs, fmt.Sprintf("labels that match %.200q", metav1.FormatLabelSelector(claim.Spec.Selector)))
	}
	return fmt.Sprintf("a PersistentVolume of at least %s with %s and accessModes %v",
		claim.Spec.Resources.Requests.Storage(), strings.Join(needs, ", "), claim.Spec.AccessModes)
}

// howToMatch is the instruction for a claim and a PV that are meant for each other, but do not match. The spec of an
// unbound claim cannot be edited.
func howToMatch(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume, mismatch volume.Mismatch) string {
	var setting string
	switch mismatch {
	case volume.TooSmall:
		setting = fmt.Sprintf("a storage request of at most %s", pv.Spec.Capacity.Storage())
	case volume.OtherVolumeMode:
		setting = fmt.Sprintf("volumeMode %s", ptr.Deref(pv.Spec.VolumeMode, corev1.PersistentVolumeFilesystem))
	case volume.OtherAttributes:
		setting = describeField("volumeAttributesClassName", ptr.Deref(pv.Spec.VolumeAttributesClassName, ""))
	case volume.LacksAccessMode:
		setting = fmt.Sprintf("accessModes %v", pv.Spec.AccessModes)
	case volume.OtherClass:
		// An omitted storageClassName would become the default class, so name the empty string too.
		setting = fmt.Sprintf("storageClassName %q", storagehelpers.GetPersistentVolumeClass(pv))
	default:
		if claim.Spec.VolumeName != "" {
			return howToUseAnotherVolume(claim)
		}
		return fmt.Sprintf("If claim %q gets no other volume, create %s", claim.Name, describeFittingVolume(claim))
	}
	return fmt.Sprintf("To use volume %q, recreate claim %q with %s", pv.Name, claim.Name, setting)
}

// howToUseAnotherVolume is the instruction for a claim that can never have the PV that it names.
func howToUseAnotherVolume(claim *corev1.PersistentVolumeClaim) string {
	return fmt.Sprintf("Recreate claim %q without spec.volumeName, or with the name of an Available volume", claim.Name)
}

func describeField(name, value string) string {
	if value == "" {
		return "no " + name
	}
	return fmt.Sprintf("%s %q", name, value)
}
