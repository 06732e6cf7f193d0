package facts

import (
	"context"
	"errors"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cli/diagnosis"
	"moorage.dev/moorage/internal/lease"
	"moorage.dev/moorage/internal/state"
)

// Over returns the facts of an API's Cluster as it is. What that does not hold is read under ctx, when it is asked for.
func Over(ctx context.Context, api *state.API, extent Extent) *Facts {
	extent.Now = time.Now()
	f, c := Of(api.Cluster, extent), api.Client
	f.Events.fetch = func(namespace string) ([]corev1.Event, bool) {
		var events corev1.EventList
		known := f.read("events", c.List(ctx, &events, client.InNamespace(namespace)))
		return events.Items, known
	}
	f.Workloads.fetch = func(namespace string) (workloads []Workload, known bool) {
		for _, list := range WorkloadLists() {
			if !f.read("workloads", c.List(ctx, list, client.InNamespace(namespace))) {
				return nil, false
			}
			_ = meta.EachListItem(list, func(obj runtime.Object) error {
				workloads = append(workloads, WorkloadOf(obj))
				return nil
			})
		}
		return workloads, true
	}
	f.Snapshots.fetch = func(namespace string) ([]Snapshot, bool) {
		items, err := listSnapshotKind[Snapshot](ctx, c, "VolumeSnapshotList", namespace)
		return items, f.read("VolumeSnapshots", err)
	}
	f.SnapshotClasses.fetch = func(string) ([]SnapshotClass, bool) {
		items, err := listSnapshotKind[SnapshotClass](ctx, c, "VolumeSnapshotClassList", "")
		return items, f.read("VolumeSnapshotClasses", err)
	}
	type listing struct {
		leases []*coordinationv1.Lease
		err    error
	}
	listings := map[string]listing{}
	f.listLeases = func(name string) ([]*coordinationv1.Lease, error) {
		l, listed := listings[name]
		if !listed {
			l.leases, l.err = lease.ListNamed(ctx, c, name)
			listings[name] = l
		}
		return l.leases, l.err
	}
	f.readLease = func(key types.NamespacedName) (*coordinationv1.Lease, error) {
		held := &coordinationv1.Lease{}
		if err := c.Get(ctx, key, held); err != nil {
			return nil, client.IgnoreNotFound(err)
		}
		return held, nil
	}
	return f
}

// WorkloadLists returns an empty list of each kind of workload.
func WorkloadLists() []client.ObjectList {
	return []client.ObjectList{&appsv1.StatefulSetList{}, &appsv1.DeploymentList{}, &batchv1.JobList{}}
}

// NotServed reports whether an error says that the cluster has no such kind.
func NotServed(err error) bool { return meta.IsNoMatchError(err) || apierrors.IsNotFound(err) }

func listSnapshotKind[T any](ctx context.Context, c client.Reader, kind, namespace string) ([]T, error) {
	var list unstructured.UnstructuredList
	list.SetGroupVersionKind(SnapshotVersion.WithKind(kind))
	err := c.List(ctx, &list, client.InNamespace(namespace))
	if NotServed(err) {
		return nil, nil
	}
	items := make([]T, len(list.Items))
	for i, item := range list.Items {
		err = errors.Join(err, runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &items[i]))
	}
	return items, err
}

var listKinds = map[diagnosis.Kind]schema.GroupVersionKind{
	diagnosis.StatefulSet: appsv1.SchemeGroupVersion.WithKind("StatefulSetList"),
	diagnosis.Deployment:  appsv1.SchemeGroupVersion.WithKind("DeploymentList"),
	diagnosis.Job:         batchv1.SchemeGroupVersion.WithKind("JobList"),
	diagnosis.Pod:         corev1.SchemeGroupVersion.WithKind("PodList"),
	diagnosis.Claim:       corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaimList"),
	diagnosis.Snapshot:    SnapshotVersion.WithKind("VolumeSnapshotList"),
	diagnosis.Volume:      corev1.SchemeGroupVersion.WithKind("PersistentVolumeList"),
	diagnosis.Node:        corev1.SchemeGroupVersion.WithKind("NodeList"),
}

// Names lists the objects of a kind that a selector matches, and reads no more than their metadata.
func Names(ctx context.Context, c client.Reader, kind diagnosis.Kind, namespace string, selector labels.Selector) (found []diagnosis.Object, _ error) {
	var list metav1.PartialObjectMetadataList
	gvk, inCluster := listKinds[kind]
	if list.SetGroupVersionKind(gvk); !inCluster {
		return nil, nil
	}
	if !kind.Namespaced() {
		namespace = ""
	}
	if err := c.List(ctx, &list, client.InNamespace(namespace), client.MatchingLabelsSelector{Selector: selector}); err != nil && !NotServed(err) {
		return nil, err
	}
	for _, item := range list.Items {
		found = append(found, diagnosis.Object{Kind: kind, Namespace: item.Namespace, Name: item.Name})
	}
	return found, nil
}
