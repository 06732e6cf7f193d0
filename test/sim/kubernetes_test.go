package sim_test

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
)

const annSelectedNode = "volume.kubernetes.io/selected-node"

// schedule is a scheduler with no extender: it sends a pod anywhere, whoever has its disk.
func (w *world) schedule() bool {
	for _, pod := range w.pods() {
		if pod.Spec.NodeName == "" && !ended(pod) && len(pod.Spec.SchedulingGates) == 0 && w.schedulePod(pod) {
			return true
		}
	}
	return false
}

func (w *world) schedulePod(pod *corev1.Pod) bool {
	open := filter(w.nodes(), func(node *corev1.Node) bool { return ready(node) && len(node.Spec.Taints) == 0 })
	claims := w.claimsOf(pod)
	if len(open) == 0 || slices.ContainsFunc(claims, goneOrDeleting) {
		return false
	}
	unbound := filter(claims,
		func(claim *corev1.PersistentVolumeClaim) bool { return claim.Status.Phase != corev1.ClaimBound })
	if len(unbound) == 0 {
		edit(w, "scheduler", pod, func(pod *corev1.Pod) { pod.Spec.NodeName = pick(w, open...).Name })
		return true
	}
	for _, claim := range unbound {
		if w.isDelayed(*claim.Spec.StorageClassName) && claim.Spec.VolumeName == "" &&
			claim.Annotations[annSelectedNode] == "" {
			edit(w, "scheduler", claim, func(claim *corev1.PersistentVolumeClaim) {
				metav1.SetMetaDataAnnotation(&claim.ObjectMeta, annSelectedNode, pick(w, open...).Name)
			})
			return true
		}
	}
	return false
}

// protect takes the protection finalizers off.
func (w *world) protect() bool {
	for _, claim := range w.claims() {
		if deleting(claim) && len(w.podsNaming(claim.Namespace, claim.Name)) == 0 &&
			w.strip("protection", claim, claimProtection) {
			return true
		}
	}
	return slices.ContainsFunc(w.volumes(), func(pv *corev1.PersistentVolume) bool {
		return deleting(pv) && pv.Status.Phase != corev1.VolumeBound && w.strip("protection", pv, volumeProtection)
	})
}

func (w *world) strip(by string, obj cache.Object, finalizer string) bool {
	has := slices.Contains(obj.GetFinalizers(), finalizer)
	if has {
		edit(w, by, obj, func(obj cache.Object) {
			obj.SetFinalizers(filter(obj.GetFinalizers(), func(other string) bool { return other != finalizer }))
		})
	}
	return has
}

func (w *world) markSilentNodes() bool {
	for _, node := range w.nodes() {
		if ready(node) && time.Since(w.machineNamed(node.Name).heartbeat()) >= notReadyAfter {
			edit(w, "node controller", node,
				func(node *corev1.Node) { node.Status.Conditions[0].Status = corev1.ConditionUnknown })
			return true
		}
	}
	return false
}

// collect removes what a deleted Node leaves. It fails the pods without knowing whether they still run.
func (w *world) collect() bool {
	const by = "garbage collector"
	for _, csiNode := range all[*storagev1.CSINode](w) {
		if one[*corev1.Node](w, "", csiNode.Name) == nil {
			w.remove(by, csiNode)
			return true
		}
	}
	for _, pod := range w.pods() {
		if pod.Spec.NodeName == "" || one[*corev1.Node](w, "", pod.Spec.NodeName) != nil {
			continue
		}
		if !ended(pod) {
			edit(w, by, pod, func(pod *corev1.Pod) {
				pod.Status.Phase = corev1.PodFailed
				pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Reason: "DeletionByPodGC"}}
			})
		}
		w.forceRemove(by, pod)
		return true
	}
	return false
}
