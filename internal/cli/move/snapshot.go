package move

import (
	"cmp"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/facts"
	"moorage.dev/moorage/internal/moving"
)

// takenUpWithin is how long a snapshot controller that runs takes to begin with a snapshot.
const takenUpWithin = time.Minute

func snapshotObject(kind string, key types.NamespacedName) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(facts.SnapshotVersion.WithKind(kind))
	obj.SetNamespace(key.Namespace)
	obj.SetName(key.Name)
	return obj
}

// snapshot returns nil for one that does not exist.
func (m *mover) snapshot(key types.NamespacedName) (*unstructured.Unstructured, facts.Snapshot) {
	var read facts.Snapshot
	obj := snapshotObject("VolumeSnapshot", key)
	if !m.get(key.Namespace, key.Name, obj) {
		return nil, read
	}
	m.err = runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &read)
	return obj, read
}

// takeSnapshot ends with a snapshot of a claim in its namespace that is ready.
func (m *mover) takeSnapshot(key types.NamespacedName, claim string) step {
	switch obj, found := m.snapshot(key); {
	case obj == nil:
		obj = snapshotObject("VolumeSnapshot", key)
		obj.SetLabels(map[string]string{moving.Label: m.record.ID})
		obj.Object["spec"] = map[string]any{"volumeSnapshotClassName": m.record.Copy.SnapshotClass, "source": map[string]any{"persistentVolumeClaimName": claim}}
		return m.create(obj, fmt.Sprintf("taking snapshot %q", key))
	case found.Status.Ready:
		return step{}
	case found.Status.Error.Message != "":
		return wait("for snapshot %q, whose last try failed: %s", key, found.Status.Error.Message)
	default:
		return wait("for snapshot %q to be ready", key)
	}
}

// removeSnapshot ends with a snapshot gone, in the cloud too, whatever its class's policy.
func (m *mover) removeSnapshot(key types.NamespacedName) step {
	obj, found := m.snapshot(key)
	if obj == nil {
		return step{}
	}
	// One that is deleted while it is being taken can stay for good, or leave its content behind.
	taking := found.Status.Content != "" || time.Since(found.CreationTimestamp.Time) < takenUpWithin
	failed := found.Status.Error.Message != "" && time.Since(found.CreationTimestamp.Time) >= takenUpWithin // An early error is often just a conflict.
	if taking && !found.Status.Ready && !failed && found.DeletionTimestamp == nil {
		return wait("for snapshot %q to be ready, to delete it then. If it never is, delete it yourself", key)
	}
	// Only a content that was made for this very snapshot has this name.
	content := snapshotObject("VolumeSnapshotContent", types.NamespacedName{})
	return first(func() step {
		if !m.get("", "snapcontent-"+string(obj.GetUID()), content) {
			return step{}
		}
		return patch(m.cluster, content, fmt.Sprintf("having snapshot %q deleted in the cloud too", key), func(content *unstructured.Unstructured) {
			m.err = cmp.Or(m.err, unstructured.SetNestedField(content.Object, "Delete", "spec", "deletionPolicy"))
		})
	}, func() step {
		return m.remove(obj, fmt.Sprintf("deleting snapshot %q", key))
	}, func() step { return wait("for snapshot %q to go", key) })
}
