package rebind

import (
	"fmt"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volumesnapshot"
)

// takenUpWithin is how long a snapshot controller that runs takes to begin with a snapshot.
const takenUpWithin = time.Minute

// snapshot returns nil for one that does not exist.
func (m *mover) snapshot(key types.NamespacedName) *snapshotv1.VolumeSnapshot {
	if found := new(snapshotv1.VolumeSnapshot); m.get(key.Namespace, key.Name, found) {
		return found
	}
	return nil
}

// takeSnapshot ends with a snapshot of a claim in its namespace that is ready.
func (m *mover) takeSnapshot(key types.NamespacedName, claim string) step {
	switch found := m.snapshot(key); {
	case found == nil:
		return m.create(&snapshotv1.VolumeSnapshot{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: key.Namespace, Name: key.Name, Labels: map[string]string{moving.Label: m.record.ID},
			},
			Spec: snapshotv1.VolumeSnapshotSpec{
				VolumeSnapshotClassName: new(m.record.Copy.SnapshotClass),
				Source:                  snapshotv1.VolumeSnapshotSource{PersistentVolumeClaimName: &claim},
			},
		}, fmt.Sprintf("taking snapshot %q", key))
	case volumesnapshot.Ready(found):
		return step{}
	case volumesnapshot.LastError(found) != "":
		return wait("for snapshot %q, whose last try failed: %s", key, volumesnapshot.LastError(found))
	default:
		return wait("for snapshot %q to be ready", key)
	}
}

// removeSnapshot ends with a snapshot gone, in the cloud too, whatever its class's policy.
func (m *mover) removeSnapshot(key types.NamespacedName) step {
	found := m.snapshot(key)
	if found == nil {
		return step{}
	}
	// One that is deleted while it is being taken can stay for good, or leave its content behind.
	taking := volumesnapshot.ContentName(found) != "" || time.Since(found.CreationTimestamp.Time) < takenUpWithin
	// An early error is often just a conflict.
	failed := volumesnapshot.LastError(found) != "" && time.Since(found.CreationTimestamp.Time) >= takenUpWithin
	if taking && !volumesnapshot.Ready(found) && !failed && found.DeletionTimestamp == nil {
		return wait("for snapshot %q to be ready, to delete it then. If it never is, delete it yourself", key)
	}
	// Only a content that was made for this very snapshot has this name.
	content := &snapshotv1.VolumeSnapshotContent{}
	return first(func() step {
		if !m.get("", "snapcontent-"+string(found.UID), content) {
			return step{}
		}
		return patch(m.cluster, content, fmt.Sprintf("having snapshot %q deleted in the cloud too", key),
			func(content *snapshotv1.VolumeSnapshotContent) {
				content.Spec.DeletionPolicy = snapshotv1.VolumeSnapshotContentDelete
			})
	}, func() step {
		return m.remove(found, fmt.Sprintf("deleting snapshot %q", key))
	}, func() step { return wait("for snapshot %q to go", key) })
}
