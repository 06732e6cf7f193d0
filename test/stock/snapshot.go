package stock

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"moorage.dev/moorage/test/framework/bed"
)

const snapshotGroup = "snapshot.storage.k8s.io"

func snapshotObject(kind, namespace, name string) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	obj.SetAPIVersion(snapshotGroup + "/v1")
	obj.SetKind(kind)
	obj.SetNamespace(namespace)
	obj.SetName(name)
	return obj
}

// Snapshot is a VolumeSnapshot of a claim, for the test to create.
func Snapshot(name string, of *corev1.PersistentVolumeClaim) *unstructured.Unstructured {
	snapshot := snapshotObject("VolumeSnapshot", of.Namespace, name)
	snapshot.Object["spec"] = map[string]any{"source": map[string]any{"persistentVolumeClaimName": of.Name}}
	return snapshot
}

// WaitReady waits until a snapshot can be restored.
func WaitReady(b *bed.Bed, snapshot *unstructured.Unstructured) {
	b.T().Helper()
	b.WaitFor(snapshot, "to be ready", func() bool {
		ready, _, _ := unstructured.NestedBool(snapshot.Object, "status", "readyToUse")
		return ready
	})
}

// FromSnapshot is the data source of a restore.
func FromSnapshot(name string) *corev1.TypedLocalObjectReference {
	return &corev1.TypedLocalObjectReference{APIGroup: new(snapshotGroup), Kind: "VolumeSnapshot", Name: name}
}

// FromClaim is the data source of a clone.
func FromClaim(name string) *corev1.TypedLocalObjectReference {
	return &corev1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: name}
}
