package volume

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Annotations on a PV.
const (
	// AnnReclaim, set to "recycle", has a volume with policy Retain recycled.
	AnnReclaim = Prefix + "reclaim"
	// AnnRecycling holds the recycler's record, from the write that hands a volume to its scrub to the one that ends it.
	AnnRecycling = Prefix + "recycling"
)

// LabelScrub is on every scrub pod and scrub claim.
const LabelScrub = Prefix + "scrub"

// AsksForRecycling reports whether a PV has policy Retain and the annotation that has Moorage recycle it.
func AsksForRecycling(pv *corev1.PersistentVolume) bool {
	return pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain &&
		strings.EqualFold(strings.TrimSpace(pv.Annotations[AnnReclaim]), "recycle")
}

// ScrubInProgress reports whether a PV has been handed to a scrub, and not yet been handed back.
func ScrubInProgress(pv *corev1.PersistentVolume) bool { return pv.Annotations[AnnRecycling] != "" }

// BeingRecycled reports whether a PV comes back empty once it is released, or is on that way now.
func BeingRecycled(pv *corev1.PersistentVolume) bool {
	return pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRecycle || AsksForRecycling(pv) || ScrubInProgress(pv)
}

// ClaimRef returns a PV's reference to a claim. With no UID it is a reservation for any claim of that name.
func ClaimRef(namespace, name string, uid types.UID) *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: namespace, Name: name, UID: uid}
}
