package sim_test

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
)

// hostile is a tenant's namespace, and its name as a writer. It writes anything there. What it leaves stays to the end,
// and must not keep anybody else from coming to rest.
const hostile = "hostile"

func isHostile(obj cache.Object) bool { return obj.GetNamespace() == hostile }

var hostileActions = []action{
	{"hostile tenant copies a claim", 3, onAny(func(w *world, claim *corev1.PersistentVolumeClaim) {
		w.add(hostile, &corev1.PersistentVolumeClaim{ObjectMeta: copyOf(claim, hostile), Spec: *claim.Spec.DeepCopy()})
	})},
	{"hostile tenant names a volume", 2, onAny(func(w *world, pv *corev1.PersistentVolume) {
		claim := newClaim(hostile, w.anyClaimName(), pv.Spec.StorageClassName, pv.Name)
		if w.chance(0.5) {
			claim.Annotations = map[string]string{annBindCompleted: "yes"}
		}
		w.add(hostile, claim)
	})},
	{"hostile tenant copies a pod, and says that it succeeded", 3, onAny(func(w *world, pod *corev1.Pod) {
		if forged, err := w.api.create(hostile,
			&corev1.Pod{ObjectMeta: copyOf(pod, hostile), Spec: *pod.Spec.DeepCopy()}); err == nil && w.chance(0.5) {
			edit(w, hostile, forged.(*corev1.Pod), func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded })
		}
	})},
	{"hostile tenant deletes a claim that names a volume and has undelete's finalizer", 2,
		onAny(func(w *world, pv *corev1.PersistentVolume) {
			claim := newClaim(hostile, "forged", pv.Spec.StorageClassName, pv.Name)
			claim.Finalizers = []string{undeleteFinalizer}
			w.add(hostile, claim)
			w.remove(hostile, claim)
		})},
	{"hostile tenant copies an intent", 1, onAny(func(w *world, intent *corev1.ConfigMap) {
		w.add(hostile, &corev1.ConfigMap{ObjectMeta: copyOf(intent, hostile), Data: intent.Data})
	})},
	{"hostile tenant forges a claim's annotations", 2, func(w *world) {
		if claim := pick(w,
			filter(w.claims(), func(c *corev1.PersistentVolumeClaim) bool { return isHostile(c) })...); claim != nil {
			forged := pick(w, [2]string{annSelectedNode, "nowhere"}, [2]string{annSelectedNode, "n1"},
				[2]string{annProvisioner, string(w.cloud.driver)}, [2]string{annBindCompleted, "yes"})
			edit(w, hostile, claim, func(claim *corev1.PersistentVolumeClaim) {
				metav1.SetMetaDataAnnotation(&claim.ObjectMeta, forged[0], forged[1])
			})
		}
	}},
}

// copyOf is what is left of an object's metadata when it is created again from its YAML.
func copyOf(obj cache.Object, namespace string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: namespace, Name: obj.GetName(), Labels: maps.Clone(obj.GetLabels()),
		Annotations:     maps.Clone(obj.GetAnnotations()),
		OwnerReferences: slices.Clone(obj.GetOwnerReferences()),
	}
}
