package cache

import (
	"fmt"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Object is any Kubernetes object.
type Object = client.Object

// Kind is a kind of object that a Cluster holds.
type Kind string

// The kinds that a Cluster holds.
const (
	Pod        Kind = "Pod"
	Claim      Kind = "PersistentVolumeClaim"
	Volume     Kind = "PersistentVolume"
	Node       Kind = "Node"
	ConfigMap  Kind = "ConfigMap"
	Attachment Kind = "VolumeAttachment"
	Class      Kind = "StorageClass"
	CSINode    Kind = "CSINode"
	Driver     Kind = "CSIDriver"
)

// The kinds that are never watched. A Cluster holds only the objects of these kinds that were read by name, or written.
const (
	Namespace       Kind = "Namespace"
	StatefulSet     Kind = "StatefulSet"
	Snapshot        Kind = "VolumeSnapshot"
	SnapshotContent Kind = "VolumeSnapshotContent"
)

// Ref names an object. If Name is empty, it names all objects of the kind in the namespace, or in the cluster if
// Namespace is empty too.
type Ref struct {
	Kind            Kind
	Namespace, Name string
}

func (r Ref) String() string { return fmt.Sprintf("%s %s", r.Kind, key(r.Namespace, r.Name)) }

// RefOf returns the Ref of an object.
func RefOf(obj Object) Ref {
	return Ref{Kind: KindOf(obj), Namespace: obj.GetNamespace(), Name: obj.GetName()}
}

// KindOf returns an object's Kind, or "" for a type that a Cluster does not hold. The object may be nil.
func KindOf(obj Object) Kind {
	switch obj.(type) {
	case *corev1.Pod:
		return Pod
	case *corev1.PersistentVolumeClaim:
		return Claim
	case *corev1.PersistentVolume:
		return Volume
	case *corev1.Node:
		return Node
	case *corev1.ConfigMap:
		return ConfigMap
	case *storagev1.VolumeAttachment:
		return Attachment
	case *storagev1.StorageClass:
		return Class
	case *storagev1.CSINode:
		return CSINode
	case *storagev1.CSIDriver:
		return Driver
	case *corev1.Namespace:
		return Namespace
	case *appsv1.StatefulSet:
		return StatefulSet
	case *snapshotv1.VolumeSnapshot:
		return Snapshot
	case *snapshotv1.VolumeSnapshotContent:
		return SnapshotContent
	default:
		return ""
	}
}

// Live records the objects that have just been read from the API server. It maps each name to the object's UID, or to
// "" if the object was not found. The objects themselves are in the Cluster. A nil Live confirms nothing.
type Live map[Ref]types.UID

// Listed reports whether all objects of a kind in a namespace have been read.
func (l Live) Listed(kind Kind, namespace string) bool {
	_, listed := l[Ref{Kind: kind, Namespace: namespace}]
	return listed
}

func key(namespace, name string) string {
	if namespace == "" {
		return name
	}
	return namespace + "/" + name
}

// Tenant is the object's namespace.
func (r Ref) Tenant() string { return r.Namespace }
