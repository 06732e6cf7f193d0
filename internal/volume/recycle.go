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
	// AnnDifferentServers lists, with commas, the servers that do not serve this volume's files. Their paths do not hold
	// its scrub.
	AnnDifferentServers = Prefix + "different-servers"
	// AnnIgnoreParentMounts, set to "true", has a volume scrubbed although a pod or another volume mounts a directory
	// above it.
	AnnIgnoreParentMounts = Prefix + "ignore-parent-mounts"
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
	return pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRecycle || AsksForRecycling(pv) ||
		ScrubInProgress(pv)
}

// ReadOnly reports whether no pod can write through a PV. Access modes do not prevent that.
func ReadOnly(pv *corev1.PersistentVolume) bool {
	return pv.Spec.NFS != nil && pv.Spec.NFS.ReadOnly || pv.Spec.CSI != nil && pv.Spec.CSI.ReadOnly
}

// ClaimRef returns a PV's reference to a claim. With no UID it is a reservation for any claim of that name.
func ClaimRef(namespace, name string, uid types.UID) *corev1.ObjectReference {
	return &corev1.ObjectReference{
		APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: namespace, Name: name, UID: uid,
	}
}
