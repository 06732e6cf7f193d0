package provision

import (
	"context"
	"strconv"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	storagev1 "k8s.io/api/storage/v1"
	storagev1beta1 "k8s.io/api/storage/v1beta1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/volumesnapshot"
)

// lookupResult holds the objects that a lookupRequest read. Each is nil if it does not exist or was not requested.
type lookupResult struct {
	attributes *storagev1.VolumeAttributesClass
	snapshot   *snapshotv1.VolumeSnapshot
	content    *snapshotv1.VolumeSnapshotContent
}

func allowsModeChange(content *snapshotv1.VolumeSnapshotContent) bool {
	allowed, _ := strconv.ParseBool(content.Annotations[annAllowModeChange])
	return allowed
}

// snapshotID returns the cloud's ID of a content's snapshot. It is "" for nil, and until the snapshot has been taken.
func snapshotID(content *snapshotv1.VolumeSnapshotContent) cloud.SnapshotID {
	if content == nil || content.Status == nil {
		return ""
	}
	return cloud.SnapshotID(ptr.Deref(content.Status.SnapshotHandle, ""))
}

// lookupRequest reads the objects that a claim needs and whose kinds are not cached.
type lookupRequest struct{ namespace, snapshot, attributes string }

func (a lookupRequest) String() string { return "read " + a.objects() }

func (a lookupRequest) Send(ctx context.Context, clients engine.Clients) (found lookupResult, err error) {
	c := clients.API
	found.attributes, err = getAttributesClass(ctx, c, a.attributes)
	if err != nil {
		return found, err
	}
	found.snapshot, err = getObject[snapshotv1.VolumeSnapshot](ctx, c, a.namespace, a.snapshot)
	if found.snapshot == nil {
		return found, err
	}
	contentName := volumesnapshot.ContentName(found.snapshot)
	found.content, err = getObject[snapshotv1.VolumeSnapshotContent](ctx, c, "", contentName)
	return found, err
}

// getAttributesClass falls back to v1beta1, which is the only version before Kubernetes 1.34 and has the same fields.
func getAttributesClass(ctx context.Context, c client.Reader, name string) (*storagev1.VolumeAttributesClass, error) {
	class, err := getObject[storagev1.VolumeAttributesClass](ctx, c, "", name)
	if !meta.IsNoMatchError(err) {
		return class, err
	}
	beta, err := getObject[storagev1beta1.VolumeAttributesClass](ctx, c, "", name)
	return (*storagev1.VolumeAttributesClass)(beta), err
}

// getObject returns nil for an object that does not exist, and for a name that no object can have.
func getObject[T any, P interface {
	*T
	client.Object
}](ctx context.Context, c client.Reader, namespace, name string) (*T, error) {
	if name == "" || len(rest.IsValidPathSegmentName(name)) > 0 {
		return nil, nil
	}
	obj := new(T)
	if err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, P(obj)); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return obj, nil
}
