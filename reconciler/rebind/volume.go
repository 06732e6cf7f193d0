package rebind

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
)

// HoldersOf answers whether a volume is free. It returns every object that may still use the volume's data, or erase
// it.
func HoldersOf(c *cache.Cluster, pv *corev1.PersistentVolume) cache.Holders {
	var holders cache.Holders
	for _, twin := range c.TwinsOf(pv) {
		idle := volume.Released(twin) && volume.Retained(twin)
		if !idle && len(volume.CloudDisksIn(pv)) > 0 {
			holders = append(holders, cache.Holder{Ref: cache.RefOf(twin), Why: fmt.Sprintf(
				"volume %q has the same disk, so the data can be used or erased through that volume "+
					"(use it instead, or set its policy to Retain and then delete it)", twin.Name)})
		}
	}
	return append(holders, c.HoldersOf(pv)...)
}

// RivalFor returns another PV that a claim of this name could get instead of the named PV, or nil. claim is the claim
// of that name, if it exists.
func RivalFor(
	c *cache.Cluster, name types.NamespacedName, claim *corev1.PersistentVolumeClaim, except ...string,
) *corev1.PersistentVolume {
	for _, pv := range c.VolumesNaming(name.Namespace, name.Name) {
		uid := pv.Spec.ClaimRef.UID
		if !slices.Contains(except, pv.Name) && (uid == "" || claim != nil && uid == claim.UID) {
			return pv
		}
	}
	return nil
}

// pointAt builds every claimRef write. Without a UID, it reserves the PV for the claim's name. With no name either, it
// offers the PV to any claim.
func pointAt(pv *corev1.PersistentVolume, claim moving.ClaimID) {
	volume.PointAt(pv, &metav1.ObjectMeta{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID})
	if claim.Name == "" {
		pv.Spec.ClaimRef = nil
	}
}

// byName identifies whichever claim has a name.
func byName(name types.NamespacedName) moving.ClaimID {
	return moving.ClaimID{Namespace: name.Namespace, Name: name.Name}
}

// ClaimRefOf returns the claim that a PV names, or the zero value. The PV may be nil.
func ClaimRefOf(pv *corev1.PersistentVolume) moving.ClaimID {
	if pv == nil || pv.Spec.ClaimRef == nil {
		return moving.ClaimID{}
	}
	ref := pv.Spec.ClaimRef
	return moving.ClaimID{Namespace: ref.Namespace, Name: ref.Name, UID: ref.UID}
}

// BeingErased reports whether a deleter or a recycler may already have started on a PV.
func BeingErased(pv *corev1.PersistentVolume) bool {
	return volume.ScrubInProgress(pv) || volume.Released(pv) && !volume.Retained(pv)
}

// IsProtected reports whether a claim has a finalizer of Moorage's that keeps its volume if the claim is deleted.
func IsProtected(claim *corev1.PersistentVolumeClaim) bool {
	return claim != nil && slices.ContainsFunc(claim.Finalizers, func(finalizer string) bool {
		return finalizer == holding.Finalizer || finalizer == holding.KeptFinalizer || finalizer == moving.Finalizer
	})
}

// retainUnlessDeleted leaves the policy of a PV that has been deleted. With Retain, its provisioner would remove its
// finalizer, which cannot be added again, and the disk would leak. Finalizers on its claims keep such a PV.
func retainUnlessDeleted(pv *corev1.PersistentVolume) {
	if !isDeleted(pv) {
		volume.Retain(pv)
	}
}

// madeFor reports whether a provisioner created a PV for this very claim.
func madeFor(pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) bool {
	return pv != nil && strings.HasSuffix(pv.Name, "-"+string(claim.UID)) &&
		pv.Annotations[storagehelpers.AnnDynamicallyProvisioned] != ""
}

// WasHandedOver reports whether a claim's PV was provisioned for another claim.
func WasHandedOver(pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) bool {
	return pv.Annotations[storagehelpers.AnnDynamicallyProvisioned] != "" && !madeFor(pv, claim)
}

// ProvisionedName returns the name that a provisioner gives to a claim's PV by default.
func ProvisionedName(claim moving.ClaimID) string { return "pvc-" + string(claim.UID) }
