package diagnosis

import (
	"slices"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// Kind is a kind of link, by the name that kubectl takes.
type Kind string

// The links of a chain.
const (
	StatefulSet Kind = "statefulset"
	Deployment  Kind = "deployment"
	Job         Kind = "job"
	Pod         Kind = "pod"
	Claim       Kind = "pvc"
	Snapshot    Kind = "volumesnapshot"
	Volume      Kind = "pv"
	Attachment  Kind = "volumeattachment"
	Node        Kind = "node"
	// Disk is named by its ID in the cloud.
	Disk Kind = "disk"
	// Lease is that of a duty which nobody has.
	Lease Kind = "lease"
	// ConfigMap is that of a pause which was forgotten, or of a deleted intent.
	ConfigMap Kind = "configmap"
	Namespace Kind = "namespace"
)

// Object names a link. An attachment that does not exist yet has the name that it will get.
type Object struct {
	Kind      Kind   `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// ObjectOf names an object of the cluster.
func ObjectOf(kind Kind, obj metav1.Object) Object {
	return Object{Kind: kind, Namespace: obj.GetNamespace(), Name: obj.GetName()}
}

func (o Object) String() string { return string(o.Kind) + "/" + o.Name }

// Key is for looking the object up.
func (o Object) Key() types.NamespacedName {
	return types.NamespacedName{Namespace: o.Namespace, Name: o.Name}
}

// InFull adds the namespace, as a command takes it.
func (o Object) InFull() string {
	if o.Namespace == "" {
		return o.String()
	}
	return o.String() + " -n " + o.Namespace
}

// Namespaced reports whether objects of this kind lie in a namespace.
func (k Kind) Namespaced() bool {
	return slices.Contains([]Kind{StatefulSet, Deployment, Job, Pod, Claim, Snapshot, Lease, ConfigMap}, k)
}

var apiKinds = map[Kind]schema.GroupVersionKind{
	StatefulSet: appsv1.SchemeGroupVersion.WithKind("StatefulSet"),
	Deployment:  appsv1.SchemeGroupVersion.WithKind("Deployment"),
	Job:         batchv1.SchemeGroupVersion.WithKind("Job"),
	Pod:         corev1.SchemeGroupVersion.WithKind("Pod"),
	Claim:       corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaim"),
	Snapshot:    snapshotv1.SchemeGroupVersion.WithKind("VolumeSnapshot"),
	Volume:      corev1.SchemeGroupVersion.WithKind("PersistentVolume"),
	Attachment:  storagev1.SchemeGroupVersion.WithKind("VolumeAttachment"),
	Node:        corev1.SchemeGroupVersion.WithKind("Node"),
	Lease:       coordinationv1.SchemeGroupVersion.WithKind("Lease"),
	ConfigMap:   corev1.SchemeGroupVersion.WithKind("ConfigMap"),
	Namespace:   corev1.SchemeGroupVersion.WithKind("Namespace"),
}

// APIKind returns the kind as the API server names it. A Disk is not in the cluster, and has only its own name.
func (k Kind) APIKind() (kind schema.GroupVersionKind, inCluster bool) {
	if kind, known := apiKinds[k]; known {
		return kind, true
	}
	return schema.GroupVersionKind{Kind: string(k)}, false
}
