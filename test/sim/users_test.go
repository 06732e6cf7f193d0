package sim_test

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
)

const (
	tenants = "shop"
	// The first two classes provision. The third has a share and a disk, both recycled.
	immediateClass, delayedClass, staticClass = "immediate", "delayed", "static"
)

var (
	oneGiB = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
	once   = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
)

func (w *world) populate() {
	for _, act := range []func() bool{w.schedule, w.protect, w.markSilentNodes, w.collect} {
		w.actors = append(w.actors, &actor{act: act})
	}
	if w.beside() {
		w.actors = append(w.actors, &actor{act: w.bindAsStock}, &actor{act: (&attachDetach{w: w}).act})
	}
	for _, name := range []string{"n1", "n2"} {
		w.addMachine(name).boot()
	}
	provisioner := string(w.cloud.driver)
	w.add("admin", &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: immediateClass}, Provisioner: provisioner})
	w.add("admin", &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: delayedClass}, Provisioner: provisioner,
		VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	})
	w.addShare()
	static := w.cloud.addDisk("", cloud.DiskReady)
	w.addStatic("disk", corev1.PersistentVolumeSource{
		CSI: &corev1.CSIPersistentVolumeSource{Driver: provisioner, VolumeHandle: string(static.id)},
	})
}

func (w *world) addShare() {
	name := fmt.Sprint("share", len(w.storages))
	w.storages["/"+name] = &storage{name: name}
	w.addStatic(name, corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{Server: "nfs", Path: "/" + name}})
}

func (w *world) addStatic(name string, source corev1.PersistentVolumeSource) {
	w.add("admin", &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{"moorage.dev/reclaim": "recycle"}},
		Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeSource: source, StorageClassName: staticClass, Capacity: oneGiB, AccessModes: once,
			PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimRetain,
		},
	})
}

// action is something that may happen in a storm, as often as its weight says.
type action struct {
	name   string
	weight int
	do     func(*world)
}

// There are few names, so that they are reused all the time.
var userActions = []action{
	{"start an app", 12, func(w *world) { name := w.anyClaimName(); w.addClaim(name, ""); w.addPod(name) }},
	{"create a claim", 3, func(w *world) { w.addClaim(w.anyClaimName(), "") }},
	{"create a claim that names a volume", 2, func(w *world) { w.addClaim(w.anyClaimName(), pick(w, "share0", "disk")) }},
	{"create a pod", 4, func(w *world) { w.addPod(w.anyClaimName()) }},
	{"replace a pod", 6, onAny(func(w *world, pod *corev1.Pod) { w.remove("user", pod); w.addPod(claimName(pod)) })},
	{"delete a pod", 3, onAny(func(w *world, pod *corev1.Pod) { w.remove("user", pod) })},
	{"force-delete a pod", 2, onAny(func(w *world, pod *corev1.Pod) { w.forceRemove("user", pod) })},
	{"let a pod complete", 2, (*world).completePod},
	{"delete an app", 8, onAny((*world).removeApp)},
	{"delete a claim", 2, onAny(func(w *world, claim *corev1.PersistentVolumeClaim) { w.remove("user", claim) })},
	{"force-delete a claim, and make it anew", 2, onAny(func(w *world, claim *corev1.PersistentVolumeClaim) {
		// Timestamps count seconds, so a pod of this very second could not be told from the next claim's.
		if slices.ContainsFunc(w.podsNaming(claim.Namespace, claim.Name),
			func(pod *corev1.Pod) bool { return pod.CreationTimestamp == second() }) {
			return
		}
		w.strip("user", claim, claimProtection)
		if !isOwn(claim) {
			w.remove("user", claim)
			w.after(50*w.lag(), func() { w.addClaim(claim.Name, "") })
		}
	})},
	{"undelete a claim", 2, (*world).undelete},
	{"purge a deleted claim", 1, (*world).purge},
	{"add a share", 1, (*world).addShare},
	{"delete a volume", 1, onAny(func(w *world, pv *corev1.PersistentVolume) { w.remove("admin", pv) })},
	{"retain a volume", 1, onAny(func(w *world, pv *corev1.PersistentVolume) {
		if pv.Status.Phase == corev1.VolumeBound {
			edit(w, "admin", pv, func(pv *corev1.PersistentVolume) {
				pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
			})
		}
	})},
}

// onAny does a deed to one object of a kind, Moorage's own scrub pods and claims among them.
func onAny[T cache.Object](do func(*world, T)) func(*world) {
	return func(w *world) {
		if objects := all[T](w); len(objects) > 0 {
			do(w, pick(w, objects...))
		}
	}
}

func (w *world) anyClaimName() string { return pick(w, "a", "a", "b", "c") }

func (w *world) addClaim(name, volume string) {
	class := staticClass
	if volume == "" {
		class = pick(w, immediateClass, delayedClass, staticClass, staticClass)
	}
	w.add("user", newClaim(tenants, name, class, volume))
}

func newClaim(namespace, name, class, volume string) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec: corev1.PersistentVolumeClaimSpec{
			StorageClassName: &class, VolumeName: volume, AccessModes: once,
			Resources: corev1.VolumeResourceRequirements{Requests: oneGiB},
		},
	}
}

func (w *world) addPod(claim string) {
	source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
	w.add("user", &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: tenants, Name: fmt.Sprintf("%.1s-%d", claim, w.rand.IntN(3))},
		Spec:       corev1.PodSpec{Volumes: []corev1.Volume{{Name: "data", VolumeSource: source}}},
	})
}

func (w *world) removeApp(claim *corev1.PersistentVolumeClaim) {
	w.remove("user", claim)
	for _, pod := range filter(w.pods(), func(pod *corev1.Pod) bool { return claimName(pod) == claim.Name }) {
		w.remove("user", pod)
	}
}

func (w *world) completePod() {
	if t := pick(w, pick(w, w.machines...).tenants...); t != nil {
		t.ends = time.Now()
		w.wakeActors()
	}
}
