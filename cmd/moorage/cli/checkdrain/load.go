package checkdrain

import (
	"context"
	"fmt"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/placement"
	"moorage.dev/moorage/internal/records/published"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/drain"
)

// loader reads nothing after its first error.
type loader struct {
	ctx   context.Context
	api   *cache.API
	err   error
	notes []string
}

// loadCluster fails unless it can read all that bears on the verdict. A pod that it could not see might take the room.
// It reads an object before the objects that it names, so that none of those seems to be missing.
func (l *loader) loadCluster(nodes []*corev1.Node, own string) *drain.Cluster {
	c := &drain.Cluster{
		Storage: l.api.Cluster, Nodes: nodes,
		Pods:         list[*corev1.Pod](l, &corev1.PodList{}),
		Namespaces:   list[*corev1.Namespace](l, &corev1.NamespaceList{}),
		Budgets:      list[*policyv1.PodDisruptionBudget](l, &policyv1.PodDisruptionBudgetList{}),
		StatefulSets: list[*appsv1.StatefulSet](l, &appsv1.StatefulSetList{}),
		ReplicaSets:  list[*appsv1.ReplicaSet](l, &appsv1.ReplicaSetList{}),
		Jobs:         list[*batchv1.Job](l, &batchv1.JobList{}),
	}
	if l.err == nil {
		l.err = l.api.Read(l.ctx, cache.Live{}, cache.Ref{Kind: cache.Claim}, cache.Ref{Kind: cache.Attachment},
			cache.Ref{Kind: cache.Volume}, cache.Ref{Kind: cache.Class}, cache.Ref{Kind: cache.CSINode},
			cache.Ref{Kind: cache.Driver})
	}
	if l.err != nil {
		return nil
	}
	c.Options = placement.Options{ZoneMap: l.readZoneMap(own), Now: time.Now()}
	c.SnapshotClasses, c.HasClusterAutoscaler = l.readSnapshotClasses(), l.findClusterAutoscaler()
	return c
}

// list reads whole objects, page by page.
func list[T client.Object](l *loader, empty client.ObjectList) (all []T) {
	const pageSize = 500
	for next := ""; l.err == nil; {
		page := empty.DeepCopyObject().(client.ObjectList)
		if l.err = l.api.Client.List(l.ctx, page, client.Limit(pageSize), client.Continue(next)); l.err != nil {
			break
		}
		l.err = meta.EachListItem(page, func(item runtime.Object) error {
			item.(T).SetManagedFields(nil)
			all = append(all, item.(T))
			return nil
		})
		if next = page.GetContinue(); next == "" {
			break
		}
	}
	return all
}

func (l *loader) failure() error {
	if apierrors.IsForbidden(l.err) {
		return fmt.Errorf("%w\ncheck-drain must read the pods, workloads and volumes of all namespaces. "+
			"Ask an administrator to add you to the value operators of Moorage's Helm chart, or to its value viewers and to "+
			"the ClusterRole view for the whole cluster", l.err)
	}
	return l.err
}

func (l *loader) readZoneMap(own string) volume.ZoneMap {
	err := l.api.Read(l.ctx, cache.Live{}, cache.Ref{Kind: cache.ConfigMap, Namespace: own})
	if stored := l.api.ConfigMaps.Get(own, published.ConfigMapName); stored != nil {
		settings, decodeErr := published.Decode(own, stored.Data[published.Key])
		if err = decodeErr; err == nil {
			return settings.ZoneMap
		}
	}
	l.note("Moorage's settings could not be read, so its map of Cinder zones was not applied", err)
	return nil
}

func (l *loader) readSnapshotClasses() []snapshotv1.VolumeSnapshotClass {
	var classes snapshotv1.VolumeSnapshotClassList
	if err := l.api.Client.List(l.ctx, &classes); !meta.IsNoMatchError(err) {
		l.note("The VolumeSnapshotClasses could not be read, so no move is offered", err)
	}
	return classes.Items
}

func (l *loader) findClusterAutoscaler() bool {
	status := drain.ClusterAutoscalerStatus
	err := l.api.Client.Get(l.ctx, client.ObjectKey{Namespace: status.Namespace, Name: status.Name}, &corev1.ConfigMap{})
	l.note("Moorage could not tell whether Cluster Autoscaler runs, and assumes that it does not",
		client.IgnoreNotFound(err))
	return err == nil
}

func (l *loader) note(consequence string, err error) {
	if err != nil {
		l.notes = append(l.notes, fmt.Sprintf("%s (%v).", consequence, err))
	}
}
