package provision

import (
	"context"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/reconcile"
)

// lookups has the objects that a lookUp read. Each is nil if it does not exist or was not asked for.
type lookups struct {
	attributes *storagev1.VolumeAttributesClass
	snapshot   *volumeSnapshot
	content    *snapshotContent
}

// volumeSnapshot and snapshotContent are the few fields of those custom resources that a restore needs.
type volumeSnapshot struct {
	metav1.ObjectMeta `json:"metadata"`
	Status            struct {
		Content     string            `json:"boundVolumeSnapshotContentName"`
		ReadyToUse  bool              `json:"readyToUse"`
		RestoreSize resource.Quantity `json:"restoreSize"`
		Error       struct {
			Message string `json:"message"`
		} `json:"error"`
	} `json:"status"`
}

type snapshotContent struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Driver            cloud.Driver                `json:"driver"`
		VolumeSnapshotRef corev1.ObjectReference      `json:"volumeSnapshotRef"`
		SourceVolumeMode  corev1.PersistentVolumeMode `json:"sourceVolumeMode"`
	} `json:"spec"`
	Status struct {
		SnapshotHandle cloud.SnapshotID `json:"snapshotHandle"`
	} `json:"status"`
}

func (c *snapshotContent) allowsModeChange() bool {
	allowed, _ := strconv.ParseBool(c.Annotations[annAllowModeChange])
	return allowed
}

var snapshotVersion = schema.GroupVersion{Group: snapshotGroup, Version: "v1"}

// lookUp reads what a claim needs of the kinds that are not cached.
type lookUp struct{ namespace, snapshot, attributes string }

func (a lookUp) String() string { return "read " + a.objects() }

func (a lookUp) Send(ctx context.Context, clients reconcile.Clients) (found lookups, err error) {
	c := clients.API
	// Before Kubernetes 1.34 the kind is in beta, with the same fields.
	for _, version := range []string{"v1", "v1beta1"} {
		kind := schema.GroupVersionKind{Group: storagev1.GroupName, Version: version, Kind: "VolumeAttributesClass"}
		if found.attributes, err = get[storagev1.VolumeAttributesClass](ctx, c, kind, "", a.attributes); !meta.IsNoMatchError(err) {
			break
		}
	}
	if err != nil {
		return found, err
	}
	if found.snapshot, err = get[volumeSnapshot](ctx, c, snapshotVersion.WithKind("VolumeSnapshot"), a.namespace, a.snapshot); found.snapshot == nil {
		return found, err
	}
	found.content, err = get[snapshotContent](ctx, c, snapshotVersion.WithKind("VolumeSnapshotContent"), "", found.snapshot.Status.Content)
	return found, err
}

// get returns nil for an object that does not exist, or whose name none can have.
func get[T any](ctx context.Context, c client.Reader, kind schema.GroupVersionKind, namespace, name string) (*T, error) {
	if name == "" || len(rest.IsValidPathSegmentName(name)) > 0 {
		return nil, nil
	}
	raw := &unstructured.Unstructured{}
	raw.SetGroupVersionKind(kind)
	if err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, raw); apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	obj := new(T)
	return obj, runtime.DefaultUnstructuredConverter.FromUnstructured(raw.Object, obj)
}
