package diagnose

import (
	"context"
	"sync"
	"time"

	"github.com/go-logr/logr"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/records/drift"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/internal/volumesnapshot"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

// followCache notes, for each change, the objects from which a status would come to it.
func (c *changed) followCache(ctx context.Context, cluster *cache.Cluster, own string) {
	node := func(name string) { c.note(diagnosis.Object{Kind: diagnosis.Node, Name: name}) }
	claimAndSuccessor := func(claim *corev1.PersistentVolumeClaim) {
		c.note(diagnosis.ObjectOf(diagnosis.Claim, claim))
		if !holding.Is(own, claim) {
			return
		}
		if d, err := holding.Of(claim); err == nil {
			c.note(diagnosis.Object{Kind: diagnosis.Claim, Namespace: d.Claim.Namespace, Name: d.Claim.Name})
		}
	}
	cluster.Pods.Each(ctx, func(pod *corev1.Pod) {
		if len(pod.Spec.Volumes) > 0 {
			c.note(diagnosis.ObjectOf(diagnosis.Pod, pod))
		}
		for _, name := range volume.ClaimNames(pod) {
			c.note(diagnosis.Object{Kind: diagnosis.Claim, Namespace: pod.Namespace, Name: name})
		}
	})
	cluster.Claims.Each(ctx, func(claim *corev1.PersistentVolumeClaim) {
		claimAndSuccessor(claim)
		c.note(diagnosis.Object{Kind: diagnosis.Volume, Name: claim.Spec.VolumeName})
	})
	cluster.Volumes.Each(ctx, func(pv *corev1.PersistentVolume) {
		c.note(diagnosis.ObjectOf(diagnosis.Volume, pv))
		for _, claim := range cluster.ClaimsNaming(pv.Name) {
			claimAndSuccessor(claim)
		}
		for _, va := range cluster.AttachmentsNaming(pv.Name) {
			node(va.Spec.NodeName)
		}
	})
	cluster.Attachments.Each(ctx, func(va *storagev1.VolumeAttachment) {
		node(va.Spec.NodeName)
		c.note(diagnosis.Object{Kind: diagnosis.Volume, Name: ptr.Deref(va.Spec.Source.PersistentVolumeName, "")})
	})
	cluster.Nodes.Subscribe(ctx, func(old, current *corev1.Node) {
		if old != nil &&
			(current == nil || old.UID != current.UID || !equality.Semantic.DeepEqual(old.Status, current.Status)) {
			node(old.Name)
		}
	})
	cluster.Classes.Changes(ctx, func(class *storagev1.StorageClass) {
		for _, claim := range cluster.UnboundClaims(class.Name) {
			c.note(diagnosis.ObjectOf(diagnosis.Claim, claim))
		}
	})
	cluster.ConfigMaps.Each(ctx, func(stored *corev1.ConfigMap) {
		if report, err := drift.Decode(stored.Data[drift.Key]); stored.Name == drift.ConfigMapName && err == nil {
			for _, found := range report.Findings {
				c.note(diagnosis.Object{Kind: diagnosis.Volume, Name: found.Volume})
			}
		}
	})
}

// followOthers watches workloads and snapshots, and keeps nothing of those that are well.
func (c *changed) followOthers(ctx context.Context, api client.WithWatch, following *sync.WaitGroup) {
	for _, kind := range append(facts.WorkloadLists(), &snapshotv1.VolumeSnapshotList{}) {
		source := &toolscache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				list := kind.DeepCopyObject().(client.ObjectList)
				return list, api.List(ctx, list,
					&client.ListOptions{Raw: &options, Limit: options.Limit, Continue: options.Continue})
			},
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
				return api.Watch(ctx, kind.DeepCopyObject().(client.ObjectList), &client.ListOptions{Raw: &options})
			},
		}
		reflector := toolscache.NewReflector(source, nil, noting{c}, 0)
		following.Go(func() {
			wait.UntilWithContext(ctx, func(ctx context.Context) {
				if err := reflector.ListAndWatchWithContext(ctx); err != nil && !facts.NotServed(err) && ctx.Err() == nil {
					logr.FromContextOrDiscard(ctx).Error(err, "moorage_stuck leaves out a kind that cannot be watched")
				}
			}, time.Minute)
		})
	}
}

// noting is a reflector's store.
type noting struct{ *changed }

func (n noting) Add(obj any) error {
	if snapshot, is := obj.(*snapshotv1.VolumeSnapshot); is {
		if !volumesnapshot.Ready(snapshot) || snapshot.DeletionTimestamp != nil {
			n.note(diagnosis.ObjectOf(diagnosis.Snapshot, snapshot))
		}
	} else if workload := facts.WorkloadOf(obj.(runtime.Object)); workload.HasVolumes && workload.LacksPods() {
		n.note(workload.Object)
	}
	return nil
}

func (n noting) Replace(objects []any, _ string) error {
	for _, obj := range objects {
		_ = n.Add(obj)
	}
	return nil
}

func (n noting) Update(obj any) error { return n.Add(obj) }
func (noting) Delete(any) error       { return nil }
func (noting) Resync() error          { return nil }
