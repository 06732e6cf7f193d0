package volume

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Annotations on a PV.
const (
	// AnnReclaim, set to "recycle", makes Moorage recycle a volume that has policy Retain.
	AnnReclaim = Prefix + "reclaim"
	// AnnDifferentServers lists the servers that do not serve this volume's files, separated by commas. Paths on those
	// servers do not block the volume's scrub.
	AnnDifferentServers = Prefix + "different-servers"
	// AnnIgnoreParentMounts, set to "true", allows a volume to be scrubbed even if a pod or another volume mounts one of
	// its parent directories.
	AnnIgnoreParentMounts = Prefix + "ignore-parent-mounts"
	// AnnRecycling holds the recycler's record. The write that hands a volume to its scrub adds the annotation, and the
	// write that ends the scrub removes it.
	AnnRecycling = Prefix + "recycling"
)

// LabelScrub is on every scrub pod and scrub claim.
const LabelScrub = Prefix + "scrub"

// AsksForRecycling reports whether a PV has policy Retain and AnnReclaim set to "recycle".
func AsksForRecycling(pv *corev1.PersistentVolume) bool {
	return pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain &&
		strings.EqualFold(strings.TrimSpace(pv.Annotations[AnnReclaim]), "recycle")
}

// ScrubInProgress reports whether a PV has been handed to a scrub, and not yet been handed back.
func ScrubInProgress(pv *corev1.PersistentVolume) bool { return pv.Annotations[AnnRecycling] != "" }

// BeingRecycled reports whether a PV will be scrubbed once it is released, or is being scrubbed now.
func BeingRecycled(pv *corev1.PersistentVolume) bool {
	return pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRecycle || AsksForRecycling(pv) ||
		ScrubInProgress(pv)
}

// Retained reports whether a PV keeps its data when its claim goes.
func Retained(pv *corev1.PersistentVolume) bool {
	return pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain && !BeingRecycled(pv)
}

// Retain keeps a PV's data from every deleter and recycler.
func Retain(pv *corev1.PersistentVolume) {
	pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	delete(pv.Annotations, AnnReclaim)
}

// ReadOnly reports whether a PV's source is read-only, so that no pod can write through it. Access modes do not prevent
// writes.
func ReadOnly(pv *corev1.PersistentVolume) bool {
	return pv.Spec.NFS != nil && pv.Spec.NFS.ReadOnly || pv.Spec.CSI != nil && pv.Spec.CSI.ReadOnly
}

// ClaimRef returns a PV's reference to a claim. With no UID it is a reservation for any claim of that name.
func ClaimRef(namespace, name string, uid types.UID) *corev1.ObjectReference {
	return &corev1.ObjectReference{
		APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: namespace, Name: name, UID: uid,
	}
}
