package facts

import (
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// SnapshotVersion is that of the snapshotter's kinds.
var SnapshotVersion = schema.GroupVersion{Group: "snapshot.storage.k8s.io", Version: "v1"}

// Snapshot is what a diagnosis reads of a VolumeSnapshot.
type Snapshot struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Source struct {
			Claim string `json:"persistentVolumeClaimName,omitempty"`
		} `json:"source"`
		Class string `json:"volumeSnapshotClassName,omitempty"`
	} `json:"spec"`
	Status struct {
		Content string `json:"boundVolumeSnapshotContentName,omitempty"`
		// Taken is set once the data is cut.
		Taken       *metav1.Time       `json:"creationTime,omitempty"`
		Ready       bool               `json:"readyToUse,omitempty"`
		RestoreSize *resource.Quantity `json:"restoreSize,omitempty"`
		Error       struct {
			Message string `json:"message,omitempty"`
		} `json:"error,omitzero"`
	} `json:"status"`
}

// SnapshotClass is the same of a VolumeSnapshotClass.
type SnapshotClass struct {
	metav1.ObjectMeta `json:"metadata"`
	Driver            string `json:"driver"`
}
