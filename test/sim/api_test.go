package sim_test

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"moorage.dev/moorage/internal/cache"
)

const (
	claimProtection  = "kubernetes.io/pvc-protection"
	volumeProtection = "kubernetes.io/pv-protection"
)

// apiServer keeps each kind's objects in the order of their names. A stored object is never changed.
type apiServer struct {
	w       *world
	objects map[cache.Kind][]cache.Object
	// log has every change. A resourceVersion is its length.
	log []change
}

type change struct {
	kind cache.Kind
	what watch.EventType
	obj  cache.Object
}

func newAPIServer(w *world) *apiServer {
	return &apiServer{w: w, objects: map[cache.Kind][]cache.Object{}, log: make([]change, 1)}
}

func (a *apiServer) find(ref cache.Ref) (int, bool) {
	return slices.BinarySearchFunc(a.objects[ref.Kind], ref, func(obj cache.Object, ref cache.Ref) int {
		return cmp.Or(cmp.Compare(obj.GetName(), ref.Name), cmp.Compare(obj.GetNamespace(), ref.Namespace))
	})
}

func (a *apiServer) get(ref cache.Ref) cache.Object {
	if i, found := a.find(ref); found {
		return a.objects[ref.Kind][i]
	}
	return nil
}

func notFound(ref cache.Ref) error { return apierrors.NewNotFound(schema.GroupResource{}, ref.Name) }

func conflict(ref cache.Ref) error {
	return apierrors.NewConflict(schema.GroupResource{}, ref.Name, errors.New("it has changed"))
}

func second() metav1.Time { return metav1.NewTime(time.Now().Truncate(time.Second)) }

func (a *apiServer) create(by string, obj cache.Object) (cache.Object, error) {
	if a.get(cache.RefOf(obj)) != nil {
		return nil, apierrors.NewAlreadyExists(schema.GroupResource{}, obj.GetName())
	}
	if err := a.w.admitToNamespace(obj); err != nil {
		return nil, err
	}
	obj.SetUID(types.UID(fmt.Sprint("u", len(a.log))))
	obj.SetCreationTimestamp(second())
	switch o := obj.(type) {
	case *corev1.Namespace:
		o.Finalizers = []string{namespaceFinalizer}
	case *corev1.Pod:
		o.Status.Phase = corev1.PodPending
	case *corev1.PersistentVolumeClaim:
		o.Status.Phase, o.Finalizers = corev1.ClaimPending, append(o.Finalizers, claimProtection)
		o.Spec.VolumeMode = new(corev1.PersistentVolumeFilesystem)
	case *corev1.PersistentVolume:
		o.Status.Phase, o.Finalizers = corev1.VolumePending, append(o.Finalizers, volumeProtection)
		o.Spec.VolumeMode = new(corev1.PersistentVolumeFilesystem)
	}
	a.commit(by, nil, obj)
	return obj, nil
}

func (a *apiServer) patch(by string, ref cache.Ref, patch []byte) (cache.Object, error) {
	old := a.get(ref)
	if old == nil {
		return nil, notFound(ref)
	}
	obj := patched(old, patch)
	if a.w.trace != nil {
		checkPatched(old, patch, obj)
	}
	if obj.GetResourceVersion() != old.GetResourceVersion() || obj.GetUID() != old.GetUID() {
		return nil, conflict(ref)
	}
	isNew := func(finalizer string) bool { return !slices.Contains(old.GetFinalizers(), finalizer) }
	if deleting(old) && slices.ContainsFunc(obj.GetFinalizers(), isNew) {
		return nil, apierrors.NewForbidden(schema.GroupResource{}, ref.Name, errors.New("no new finalizers can be added"))
	}
	a.commit(by, old, obj)
	return obj, nil
}

func (a *apiServer) delete(by string, ref cache.Ref, how metav1.DeleteOptions) error {
	old := a.get(ref)
	switch guards := how.Preconditions; {
	case old == nil:
		return notFound(ref)
	case guards == nil:
	case guards.UID != nil && *guards.UID != old.GetUID(),
		guards.ResourceVersion != nil && *guards.ResourceVersion != old.GetResourceVersion():
		return conflict(ref)
	}
	var grace int64
	if pod, isPod := old.(*corev1.Pod); isPod && pod.Spec.NodeName != "" && !ended(pod) && how.GracePeriodSeconds == nil {
		grace = 30
	}
	if old.GetDeletionTimestamp() == nil || *old.GetDeletionGracePeriodSeconds() > grace {
		edit(a.w, by, old, func(obj cache.Object) {
			obj.SetDeletionTimestamp(new(second()))
			obj.SetDeletionGracePeriodSeconds(&grace)
		})
	}
	return nil
}

// commit stores a new version, or removes an object that nothing keeps any more.
func (a *apiServer) commit(by string, old, obj cache.Object) {
	ref, what := cache.RefOf(obj), watch.Modified
	obj.SetResourceVersion(strconv.Itoa(len(a.log) + 1))
	if pv, isVolume := obj.(*corev1.PersistentVolume); isVolume &&
		(old == nil || old.(*corev1.PersistentVolume).Status.Phase != pv.Status.Phase) {
		pv.Status.LastPhaseTransitionTime = new(second())
	}
	switch i, _ := a.find(ref); {
	case old == nil:
		what, a.objects[ref.Kind] = watch.Added, slices.Insert(a.objects[ref.Kind], i, obj)
	case obj.GetDeletionTimestamp() != nil && *obj.GetDeletionGracePeriodSeconds() == 0 && len(obj.GetFinalizers()) == 0:
		what, a.objects[ref.Kind] = watch.Deleted, slices.Delete(a.objects[ref.Kind], i, i+1)
	default:
		a.objects[ref.Kind][i] = obj
	}
	a.log = append(a.log, change{ref.Kind, what, obj})
	if a.w.trace != nil {
		a.w.note("%s: %s %s %s", by, what, title(obj), summary(obj))
	}
	a.w.judge(by, old, obj)
	for _, r := range a.w.replicas {
		for _, s := range r.streams {
			s.plan()
		}
	}
	a.w.wakeActors()
}

// edit, add and remove are the writes of all but Moorage. They never conflict, as each follows its read at once.
func edit[T cache.Object](w *world, by string, obj T, change func(T)) {
	changed := obj.DeepCopyObject().(T)
	change(changed)
	w.api.commit(by, obj, changed)
}

func (w *world) add(by string, obj cache.Object) { _, _ = w.api.create(by, obj) }

func (w *world) remove(by string, obj cache.Object) {
	_ = w.api.delete(by, cache.RefOf(obj), metav1.DeleteOptions{})
}

func (w *world) forceRemove(by string, pod *corev1.Pod) {
	_ = w.api.delete(by, cache.RefOf(pod), metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))})
}

func all[T cache.Object](w *world) []T {
	var none T
	stored := w.api.objects[cache.KindOf(none)]
	objects := make([]T, len(stored))
	for i, obj := range stored {
		objects[i] = obj.(T)
	}
	return objects
}

func one[T cache.Object](w *world, namespace, name string) (obj T) {
	obj, _ = w.api.get(cache.Ref{Kind: cache.KindOf(obj), Namespace: namespace, Name: name}).(T)
	return obj
}

func (w *world) pods() []*corev1.Pod   { return all[*corev1.Pod](w) }
func (w *world) nodes() []*corev1.Node { return all[*corev1.Node](w) }
func (w *world) claims() []*corev1.PersistentVolumeClaim {
	return all[*corev1.PersistentVolumeClaim](w)
}
func (w *world) volumes() []*corev1.PersistentVolume { return all[*corev1.PersistentVolume](w) }
func (w *world) attachments() []*storagev1.VolumeAttachment {
	return all[*storagev1.VolumeAttachment](w)
}
