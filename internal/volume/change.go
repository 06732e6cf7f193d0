package volume

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// Resizing reports whether a bound claim requests more storage than its current capacity.
func Resizing(claim *corev1.PersistentVolumeClaim) bool {
	has := claim.Status.Capacity.Storage()
	return claim.Status.Phase == corev1.ClaimBound && !has.IsZero() &&
		claim.Spec.Resources.Requests.Storage().Cmp(*has) > 0
}

// Modifying reports whether a bound claim requests a VolumeAttributesClass other than its current one.
func Modifying(claim *corev1.PersistentVolumeClaim) bool {
	wanted := ptr.Deref(claim.Spec.VolumeAttributesClassName, "")
	return claim.Status.Phase == corev1.ClaimBound && wanted != "" &&
		wanted != ptr.Deref(claim.Status.CurrentVolumeAttributesClassName, "")
}

// SpecWrittenAt returns the time of the last write to a claim other than to its status, or nil.
func SpecWrittenAt(claim *corev1.PersistentVolumeClaim) (last *metav1.Time) {
	for _, entry := range claim.ManagedFields {
		if entry.Subresource == "" && (last == nil || last.Before(entry.Time)) {
			last = entry.Time
		}
	}
	return last
}

// The annotations of a StorageClass or a claim that ask the duty grow to enlarge claims.
const (
	// AnnGrowLimit is on a StorageClass or a claim. It has the size up to which the duty grow enlarges a claim, such as
	// 500Gi, or the word off.
	AnnGrowLimit = Prefix + "grow-limit"
	// AnnGrowAt is on a StorageClass or a claim. It has the usage at which the duty grow enlarges a claim, such as 80%.
	AnnGrowAt = Prefix + "grow-at"
)

// FieldManager is Moorage's name in managedFields.
const FieldManager = "moorage"
