package volumes

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/published"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/facts"
	"moorage.dev/moorage/reconciler/undelete"
)

// Protection says whether moorage undelete could restore a claim that was deleted now.
type Protection string

// The kinds of protection.
const (
	Unprotected Protection = "none"
	Unknown     Protection = "unknown"
	// NoVolume means that the claim has no data to protect.
	NoVolume Protection = "noVolume"
	// ForWindow means that the duty undelete would keep the volume for a window.
	ForWindow Protection = "window"
	// Retained means that the PV's reclaim policy would keep the volume, with or without the duty.
	Retained Protection = "retained"
)

// Undelete is a claim's protection, and the reason for it.
type Undelete struct {
	Protection Protection      `json:"protection"`
	Window     metav1.Duration `json:"window,omitzero"`
	Why        string          `json:"why"`
}

func because(protection Protection, format string, args ...any) Undelete {
	return Undelete{Protection: protection, Why: fmt.Sprintf(format, args...)}
}

// protectionOf does not rely on the finalizer alone. Moorage removes the finalizer from a deleted claim, and keeps
// nothing, if the duty is off or the window is 0.
func protectionOf(f *facts.Facts, claim *corev1.PersistentVolumeClaim) Undelete {
	pv := f.Volumes.Get("", claim.Spec.VolumeName)
	switch {
	case claim.Spec.VolumeName != "" && f.Limited:
		return because(Unknown, "the PersistentVolume could not be read")
	case !volume.Paired(claim, pv):
		return because(NoVolume, "the claim is not bound to a volume")
	case volume.Retained(pv):
		return because(Retained, "the volume's reclaim policy is Retain")
	case volume.BeingRecycled(pv):
		return because(Unprotected, "the volume is erased for reuse when the claim is deleted")
	case !undelete.Covers(f.Cluster, f.Own, claim, pv):
		return because(Unprotected, "the claim is a pod's ephemeral volume, or a temporary claim of a move")
	default:
		return protectionByDuty(f, claim, pv)
	}
}

func protectionByDuty(f *facts.Facts, claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) Undelete {
	class := f.Classes.Get("", storagehelpers.GetPersistentVolumeClass(pv))
	window, _ := undelete.Window(class, f.Settings) // The duty too ignores an invalid annotation.
	hasFinalizer := slices.Contains(claim.Finalizers, holding.Finalizer)
	settingsUnknown := f.SettingsUnread || !f.Installed && f.ConfigMaps.Get(f.Own, published.ConfigMapName) != nil
	switch {
	case settingsUnknown && hasFinalizer:
		return because(Unknown, "Moorage's settings could not be read")
	case settingsUnknown:
		return because(Unprotected, "the claim does not have the finalizer %s", holding.Finalizer)
	case !f.Installed:
		return because(Unprotected, "Moorage is not installed")
	case !f.Settings.Does(config.Undelete):
		return because(Unprotected, "Moorage does not have the duty undelete")
	case window == 0:
		return because(Unprotected, "the undelete window of the volume's StorageClass is 0")
	case !hasFinalizer:
		return because(Unprotected, "Moorage has not added the finalizer %s to the claim", holding.Finalizer)
	default:
		return Undelete{ForWindow, metav1.Duration{Duration: window}, "Moorage keeps the volume of a deleted claim"}
	}
}
