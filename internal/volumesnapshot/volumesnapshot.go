// Package volumesnapshot reads the optional fields of a VolumeSnapshot.
package volumesnapshot

import (
	"cmp"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"
)

// Status returns a snapshot's status, or an empty status if the snapshot has none yet.
func Status(s *snapshotv1.VolumeSnapshot) snapshotv1.VolumeSnapshotStatus {
	return ptr.Deref(s.Status, snapshotv1.VolumeSnapshotStatus{})
}

// Ready reports whether the snapshot can be restored.
func Ready(s *snapshotv1.VolumeSnapshot) bool { return ptr.Deref(Status(s).ReadyToUse, false) }

// ContentName returns the name of the VolumeSnapshotContent that the snapshot is bound to, or "".
func ContentName(s *snapshotv1.VolumeSnapshot) string {
	return ptr.Deref(Status(s).BoundVolumeSnapshotContentName, "")
}

// LastError returns the message of the last attempt that failed, or "".
func LastError(s *snapshotv1.VolumeSnapshot) string {
	return ptr.Deref(ptr.Deref(Status(s).Error, snapshotv1.VolumeSnapshotError{}).Message, "")
}

// RestoreSize returns the size of the smallest volume that can hold the data, or zero if that is not known.
func RestoreSize(s *snapshotv1.VolumeSnapshot) *resource.Quantity {
	return cmp.Or(Status(s).RestoreSize, &resource.Quantity{})
}

// SourceClaim returns the name of the claim that the snapshot is taken from. It is "" for an imported snapshot.
func SourceClaim(s *snapshotv1.VolumeSnapshot) string {
	return ptr.Deref(s.Spec.Source.PersistentVolumeClaimName, "")
}
