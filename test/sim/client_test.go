package sim_test

import (
	"context"
	"fmt"
	"reflect"
	"strconv"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cache"
)

// apiClient is a process's way to the API server. A method that Moorage does not use panics.
type apiClient struct {
	client.WithWatch
	r *process
}

func assign(to, from runtime.Object) {
	reflect.ValueOf(to).Elem().Set(reflect.ValueOf(from.DeepCopyObject()).Elem())
}

func kindOfItems(list client.ObjectList) cache.Kind {
	name := reflect.TypeOf(list).Elem().Name()
	return cache.Kind(name[:len(name)-len("List")])
}

func (c apiClient) Get(ctx context.Context, key client.ObjectKey, obj client.Object, _ ...client.GetOption) error {
	w, ref := c.r.w, cache.Ref{Kind: cache.RefOf(obj).Kind, Namespace: key.Namespace, Name: key.Name}
	return c.r.send(ctx, request{name: "get " + ref.String(), land: func(string) error {
		switch obj := obj.(type) {
		case *corev1.Namespace:
			obj.UID = "cluster"
			if stored := w.api.get(ref); stored != nil {
				assign(obj, stored)
			}
		case *coordinationv1.Lease:
			*obj = w.leaseOf(key.Name)
		default:
			stored := w.api.get(ref)
			if stored == nil {
				return notFound(ref)
			}
			assign(obj, stored)
		}
		return nil
	}})
}

func (c apiClient) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	w, kind, namespace := c.r.w, kindOfItems(list), new(client.ListOptions).ApplyOptions(options).Namespace
	return c.r.send(ctx, request{name: fmt.Sprint("list ", kind, " ", namespace), land: func(string) error {
		list.SetResourceVersion(strconv.Itoa(len(w.api.log)))
		switch list := list.(type) {
		case *coordinationv1.LeaseList:
			for _, node := range w.nodes() {
				list.Items = append(list.Items, w.leaseOf(node.Name))
			}
			return nil
		case *policyv1.PodDisruptionBudgetList:
			list.Items = w.workload.budgetsIn(namespace)
			return nil
		case *snapshotv1.VolumeSnapshotClassList:
			list.Items = []snapshotv1.VolumeSnapshotClass{w.workload.snapshots.class()}
			return nil
		case *metav1.PartialObjectMetadataList: // Only snapshots are listed in this way.
			for _, snapshot := range all[*snapshotv1.VolumeSnapshot](w) {
				list.Items = append(list.Items, metav1.PartialObjectMetadata{ObjectMeta: *snapshot.ObjectMeta.DeepCopy()})
			}
			return nil
		}
		// A kind that the model lacks has an empty list.
		var items []runtime.Object
		for _, obj := range w.api.objects[kind] {
			if namespace == "" || obj.GetNamespace() == namespace {
				items = append(items, obj.DeepCopyObject())
			}
		}
		return meta.SetList(list, items)
	}})
}

func (c apiClient) Create(ctx context.Context, obj client.Object, options ...client.CreateOption) error {
	if _, isEvent := obj.(*corev1.Event); isEvent {
		return nil
	}
	if len(new(client.CreateOptions).ApplyOptions(options).DryRun) > 0 {
		return c.dryRun(ctx, obj, func(stored cache.Object) error {
			if stored != nil {
				return apierrors.NewAlreadyExists(schema.GroupResource{}, obj.GetName())
			}
			return c.r.w.admitToNamespace(obj)
		})
	}
	sent := obj.DeepCopyObject().(cache.Object)
	return c.write(ctx, "create", obj, true, func(by string) (cache.Object, error) { return c.r.w.api.create(by, sent) })
}

func (c apiClient) Patch(
	ctx context.Context, obj client.Object, patch client.Patch, options ...client.PatchOption,
) error {
	if len(new(client.PatchOptions).ApplyOptions(options).DryRun) > 0 {
		return c.dryRun(ctx, obj, mustExist(obj))
	}
	data, err := patch.Data(obj)
	if err != nil {
		return err
	}
	ref := cache.RefOf(obj)
	return c.write(ctx, "patch", obj, false,
		func(by string) (cache.Object, error) { return c.r.w.api.patch(by, ref, data) })
}

func (c apiClient) Delete(ctx context.Context, obj client.Object, options ...client.DeleteOption) error {
	ref, how := cache.RefOf(obj), new(client.DeleteOptions).ApplyOptions(options).AsDeleteOptions()
	if len(how.DryRun) > 0 {
		return c.dryRun(ctx, obj, mustExist(obj))
	}
	return c.write(ctx, "delete", obj, how.GracePeriodSeconds != nil, func(by string) (cache.Object, error) {
		return nil, c.r.w.api.delete(by, ref, *how)
	})
}

// dryRun answers as the write would. The model has no admission.
func (c apiClient) dryRun(ctx context.Context, obj cache.Object, answer func(stored cache.Object) error) error {
	ref := cache.RefOf(obj)
	return c.r.send(ctx,
		request{name: "try " + title(obj), land: func(string) error { return answer(c.r.w.api.get(ref)) }})
}

func mustExist(obj cache.Object) func(cache.Object) error {
	return func(stored cache.Object) error {
		if stored == nil {
			return notFound(cache.RefOf(obj))
		}
		return nil
	}
}

func (c apiClient) write(
	ctx context.Context, verb string, obj cache.Object, unguarded bool, do func(by string) (cache.Object, error),
) error {
	var result cache.Object
	name := verb + " " + title(obj)
	err := c.r.send(ctx, request{name: name, changes: true, unguarded: unguarded, land: func(by string) (err error) {
		result, err = do(by)
		if err != nil {
			c.r.w.counts[didConflict]++
			c.r.w.note("%s: %s is refused", by, name)
		}
		return err
	}})
	if err == nil && result != nil {
		assign(obj, result)
	}
	return err
}

type statusClient struct {
	client.SubResourceWriter
	whole apiClient
}

func (c apiClient) Status() client.SubResourceWriter { return statusClient{whole: c} }

func (s statusClient) Patch(
	ctx context.Context, obj client.Object, patch client.Patch, _ ...client.SubResourcePatchOption,
) error {
	return s.whole.Patch(ctx, obj, patch)
}

type evictionClient struct {
	client.SubResourceClient
	whole apiClient
}

func (c apiClient) SubResource(string) client.SubResourceClient { return evictionClient{whole: c} }

func (e evictionClient) Create(
	ctx context.Context, pod, eviction client.Object, _ ...client.SubResourceCreateOption,
) error {
	w, ref, how := e.whole.r.w, cache.RefOf(pod), *eviction.(*policyv1.Eviction).DeleteOptions
	if len(how.DryRun) > 0 {
		return e.whole.dryRun(ctx, pod, func(cache.Object) error { return w.workload.admitEviction(ref) })
	}
	return e.whole.write(ctx, "evict", pod, false, func(by string) (cache.Object, error) {
		if err := w.workload.admitEviction(ref); err != nil {
			return nil, err
		}
		return nil, w.api.delete(by, ref, how)
	})
}

// stream is one watch. It keeps its kind's order, and none with the others.
type stream struct {
	r    *process
	kind cache.Kind
	// namespace is "" for all.
	namespace string
	events    chan watch.Event
	// next is where in the log it goes on, and heldUntil how long it is stalled.
	next      int
	heldUntil time.Time
	planned   bool
}

func (c apiClient) Watch(
	_ context.Context, list client.ObjectList, options ...client.ListOption,
) (watch.Interface, error) {
	how := new(client.ListOptions).ApplyOptions(options)
	from, err := strconv.Atoi(how.AsListOptions().ResourceVersion)
	s := &stream{r: c.r, kind: kindOfItems(list), namespace: how.Namespace, events: make(chan watch.Event, 1), next: from}
	c.r.w.post(c.r.name+"watch"+string(s.kind), func() {
		c.r.streams = append(c.r.streams, s)
		s.plan()
	})
	return watch.NewProxyWatcher(s.events), err
}

func (s *stream) carries(c change) bool {
	return c.kind == s.kind && (s.namespace == "" || c.obj.GetNamespace() == s.namespace)
}

func (s *stream) plan() {
	w := s.r.w
	for s.next < len(w.api.log) && !s.carries(w.api.log[s.next]) {
		s.next++
	}
	if s.planned || s.next == len(w.api.log) {
		return
	}
	s.planned = true
	s.r.after(max(time.Until(s.heldUntil), 0)+w.lag()/2, func() {
		change := w.api.log[s.next]
		s.events <- watch.Event{Type: change.what, Object: change.obj.DeepCopyObject()}
		s.next, s.planned = s.next+1, false
		s.plan()
	})
}

func (w *world) leaseOf(node string) coordinationv1.Lease {
	lease := coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: node}}
	if m := w.machineNamed(node); m != nil && !m.heartbeat().IsZero() {
		lease.Spec.RenewTime = &metav1.MicroTime{Time: m.heartbeat()}
	}
	return lease
}
