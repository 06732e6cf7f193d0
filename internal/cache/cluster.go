// Package cache is Moorage's single view of the cluster. It is trimmed, indexed, and never older than Moorage's own
// writes and live reads. Reading the cache cannot fail or block, so a gather needs no error handling. A test or a CLI
// command can fill the cache directly.
package cache

import (
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"moorage.dev/moorage/internal/volume"
)

const (
	byClaim  index = "claim"
	byVolume index = "volume"
	byNode   index = "node"
	byDisk   index = "disk"
	byClass  index = "class"
	byZone   index = "zone"
	byDriver index = "driver"
	byPlace  index = "place"
	// byOrigin indexes the holding claims, which keep a deleted claim's volume, by the deleted claim's namespace.
	byOrigin index = "origin"
	// byCopy indexes PVs that are being moved by the name of the PV that has their copy.
	byCopy index = "copy"
	// byRecord indexes PVs that have the record of an operation by their own name and the names of the PVs made from them.
	byRecord index = "record"
	// byMove indexes, by namespace, the deleted claims that a move holds and the PVs that a move has reserved.
	byMove index = "move"
	// bySource indexes unbound claims by the name of their data source, and intents by the disk that they clone.
	bySource index = "source"
	// byProtection indexes, by namespace, the claims that are not Pending and have the finalizer of the duty undelete.
	byProtection index = "protection"
	// byTopology indexes CSINodes by the drivers that publish topology keys on them.
	byTopology index = "topology"
)

// Cluster is a store for each kind that Moorage reads. trim.go says which fields are kept.
type Cluster struct {
	Pods        *Store[*corev1.Pod]
	Claims      *Store[*corev1.PersistentVolumeClaim]
	Volumes     *Store[*corev1.PersistentVolume]
	Nodes       *Store[*corev1.Node]
	Attachments *Store[*storagev1.VolumeAttachment]
	Classes     *Store[*storagev1.StorageClass]
	CSINodes    *Store[*storagev1.CSINode]
	Drivers     *Store[*storagev1.CSIDriver]
	// ConfigMaps holds only the ConfigMaps in Moorage's own namespace.
	ConfigMaps *Store[*corev1.ConfigMap]

	// These are never watched. Only the commands fill them, with live reads.
	Namespaces       *Store[*corev1.Namespace]
	StatefulSets     *Store[*appsv1.StatefulSet]
	Snapshots        *Store[*snapshotv1.VolumeSnapshot]
	SnapshotContents *Store[*snapshotv1.VolumeSnapshotContent]
}

// New returns a Cluster that holds the given objects.
func New(objects ...Object) *Cluster {
	c := &Cluster{
		Pods: newStore(trimPod, indexers[*corev1.Pod]{
			byNamespace: namespaceKeys[*corev1.Pod], byClaim: podClaimKeys, byDisk: podDiskKeys, byNode: podNodeKeys,
			byPlace: podPlaceKeys,
		}),
		Claims: newStore(trimClaim, indexers[*corev1.PersistentVolumeClaim]{
			byNamespace:  namespaceKeys[*corev1.PersistentVolumeClaim],
			byVolume:     func(claim *corev1.PersistentVolumeClaim) []string { return keys(claim.Spec.VolumeName) },
			byClass:      unboundClassKeys,
			bySource:     dataSourceKeys,
			byMove:       heldByMoveKeys,
			byProtection: protectionKeys,
			byOrigin: func(claim *corev1.PersistentVolumeClaim) []string {
				return keys(claim.Labels[volume.LabelDeletedFrom])
			},
			byNode: func(claim *corev1.PersistentVolumeClaim) []string { return keys(volume.SelectedNode(claim)) },
		}),
		Volumes: newStore(trimVolume, indexers[*corev1.PersistentVolume]{
			byClaim:  volumeClaimKeys,
			byDisk:   volumeDiskKeys,
			byClass:  freeClassKeys,
			byPlace:  placeKeys,
			byCopy:   copyKeys,
			byRecord: recordKeys,
			byMove:   reservedByMoveKeys,
		}),
		Nodes: newStore(trimNode, indexers[*corev1.Node]{
			byDisk: func(node *corev1.Node) []string { return diskKeys(volume.NamedBy(node)...) },
			byZone: nodeZoneKeys,
		}),
		Attachments: newStore(trimAttachment, indexers[*storagev1.VolumeAttachment]{
			byNode:   func(va *storagev1.VolumeAttachment) []string { return keys(va.Spec.NodeName) },
			byVolume: attachmentVolumeKeys,
			byDisk:   func(va *storagev1.VolumeAttachment) []string { return diskKeys(declaredDisk(va)) },
		}),
		Classes:  newStore[*storagev1.StorageClass](trimMeta, nil),
		CSINodes: newStore(trimMeta, indexers[*storagev1.CSINode]{byDriver: driverKeys, byTopology: topologyKeys}),
		Drivers:  newStore[*storagev1.CSIDriver](trimMeta, nil),
		ConfigMaps: newStore(trimMeta, indexers[*corev1.ConfigMap]{
			byNamespace: namespaceKeys[*corev1.ConfigMap], bySource: clonedDiskKeys,
		}),

		Namespaces:       newStore[*corev1.Namespace](trimMeta, nil),
		StatefulSets:     newStore[*appsv1.StatefulSet](trimMeta, nil),
		Snapshots:        newStore[*snapshotv1.VolumeSnapshot](trimMeta, nil),
		SnapshotContents: newStore[*snapshotv1.VolumeSnapshotContent](trimMeta, nil),
	}
	for _, obj := range objects {
		c.Put(obj)
	}
	return c
}

// Put stores a copy of an object, if the Cluster holds its kind.
func (c *Cluster) Put(obj Object) { c.PutOwned(obj.DeepCopyObject().(Object)) }

// PutOwned is like Put, but trims and stores the object itself. The caller must not use the object afterwards.
func (c *Cluster) PutOwned(obj Object) {
	switch o := obj.(type) {
	case *corev1.Pod:
		c.Pods.Put(o)
	case *corev1.PersistentVolumeClaim:
		c.Claims.Put(o)
	case *corev1.PersistentVolume:
		c.Volumes.Put(o)
	case *corev1.Node:
		c.Nodes.Put(o)
	case *corev1.ConfigMap:
		c.ConfigMaps.Put(o)
	case *storagev1.VolumeAttachment:
		c.Attachments.Put(o)
	case *storagev1.StorageClass:
		c.Classes.Put(o)
	case *storagev1.CSINode:
		c.CSINodes.Put(o)
	case *storagev1.CSIDriver:
		c.Drivers.Put(o)
	case *corev1.Namespace:
		c.Namespaces.Put(o)
	case *appsv1.StatefulSet:
		c.StatefulSets.Put(o)
	case *snapshotv1.VolumeSnapshot:
		c.Snapshots.Put(o)
	case *snapshotv1.VolumeSnapshotContent:
		c.SnapshotContents.Put(o)
	}
}
