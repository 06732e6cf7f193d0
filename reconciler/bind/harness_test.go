package bind

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
)

const own = "moorage-system"

var now = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

// harness runs the binder on one thread. It works only on keys that were woken, so a missing wake-up fails a test.
type harness struct {
	*cache.Cluster
	t      testing.TB
	binder *Binder
	queue  chan cache.Ref
	writes []string
	said   map[string]string
}

func settle(t testing.TB, mode config.Mode, objects ...cache.Object) *harness {
	h := &harness{Cluster: cache.New(objects...), t: t, queue: make(chan cache.Ref, 1<<16), said: map[string]string{}}
	h.binder = New(h.Cluster, own, mode, nil)
	h.binder.Watch(t.Context(), func(key cache.Ref) { h.queue <- key })
	h.add()
	return h
}

func (h *harness) add(objects ...cache.Object) {
	for _, obj := range objects {
		h.Put(obj)
	}
	for len(h.queue) > 0 {
		h.pass(<-h.queue)
	}
}

func (h *harness) pass(key cache.Ref) {
	for range 20 {
		s := h.binder.Gather(key, engine.Pass{})
		s.ClaimConfirmed, s.NamedConfirmed, s.MissingConfirmed = true, true, true
		step := Decide(s, now)
		for _, note := range step.Events {
			h.said[note.On.GetName()] += note.Why.Message + "\n"
		}
		if step.Ends() {
			return
		}
		h.writes = append(h.writes, step.String())
		h.Put(step.New)
	}
	h.t.Fatalf("%s does not settle: %q", key, h.writes[len(h.writes)-5:])
}

func objects(all ...cache.Object) []cache.Object { return all }

func storage(size string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(size)}
}

func with[T any](obj T, changes []func(T)) T {
	for _, change := range changes {
		change(obj)
	}
	return obj
}

func claim(name, size string, changes ...func(*pvc)) *pvc {
	return with(&pvc{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, UID: types.UID(name), Annotations: map[string]string{}},
		Spec: corev1.PersistentVolumeClaimSpec{
			StorageClassName: new("fast"), Resources: corev1.VolumeResourceRequirements{Requests: storage(size)},
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		},
		Status: corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimPending},
	}, changes)
}

func free(name, size string, changes ...func(*pv)) *pv {
	return with(&pv{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{}},
		Spec: corev1.PersistentVolumeSpec{
			StorageClassName: "fast", Capacity: storage(size),
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		},
		Status: corev1.PersistentVolumeStatus{Phase: corev1.VolumeAvailable},
	}, changes)
}

func reserved(claim string, uid types.UID) func(*pv) {
	return func(v *pv) { v.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "ns", Name: claim, UID: uid} }
}

func in(zone string) func(*pv) {
	return func(v *pv) { v.Labels = map[string]string{corev1.LabelTopologyZone: zone} }
}

func delayedClass() *storagev1.StorageClass {
	return &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: "fast"}, Provisioner: "kubernetes.io/no-provisioner",
		VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	}
}

func pod(claims ...string) *corev1.Pod {
	p := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "app"}}
	for _, name := range claims {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
		p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	}
	return p
}
