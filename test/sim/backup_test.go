package sim_test

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cache"
)

// exportAndApply takes an idle claim and its PV away, as a move to a new cluster does, and applies both from their
// YAML.
func (w *world) exportAndApply() {
	claim := pick(w, filter(w.claims(), w.idleAndBound)...)
	if claim == nil {
		return
	}
	pv := one[*corev1.PersistentVolume](w, "", claim.Spec.VolumeName)
	for _, obj := range []cache.Object{pv, claim} {
		edit(w, "admin", obj, func(obj cache.Object) {
			obj.SetFinalizers(nil)
			obj.SetDeletionTimestamp(new(second()))
			obj.SetDeletionGracePeriodSeconds(new(int64(0)))
		})
	}
	storage := w.storageOf(pv)
	storage.exported = true
	applyVolume := func() {
		applied := &corev1.PersistentVolume{ObjectMeta: copyOf(pv, ""), Spec: *pv.Spec.DeepCopy()}
		applied.Finalizers = filter(pv.Finalizers, func(f string) bool { return f != volumeProtection })
		w.add("admin", applied)
	}
	applyClaim := func() {
		storage.exported = false
		if applied, err := w.api.create("admin",
			&corev1.PersistentVolumeClaim{ObjectMeta: copyOf(claim, tenants), Spec: *claim.Spec.DeepCopy()}); err == nil {
			storage.data = applied.GetUID()
		}
	}
	// The manual asks for the claim first where a volume is recycled without a delay.
	if pv.Spec.StorageClassName != staticClass && w.chance(0.5) {
		applyVolume()
		w.after(w.upTo(10*time.Second), applyClaim)
		return
	}
	applyClaim()
	w.after(w.lag(), applyVolume)
}

func (w *world) idleAndBound(claim *corev1.PersistentVolumeClaim) bool {
	pv := one[*corev1.PersistentVolume](w, "", claim.Spec.VolumeName)
	if claim.Namespace != tenants || claim.Status.Phase != corev1.ClaimBound || deleting(claim) ||
		ownerOf(pv) != claim.UID || deleting(pv) {
		return false
	}
	storage := w.storageOf(pv)
	for _, m := range w.machines {
		if slices.ContainsFunc(m.tenants, func(t *kubeletPod) bool { return t.storage == storage }) {
			return false
		}
	}
	// Its intent is not part of the export, and its attachments are not either.
	return len(w.podsNaming(tenants, claim.Name)) == 0 &&
		one[*corev1.ConfigMap](w, w.settings.Namespace, "provision-"+string(claim.UID)) == nil &&
		(storage.disk == nil ||
			!slices.ContainsFunc(w.nodes(),
				func(node *corev1.Node) bool { return w.attachmentOf(storage.disk, node.Name) != nil }))
}

// deleteAndRestore empties the tenants' namespace, and then brings back the claims and pods that it had.
func (w *world) deleteAndRestore() {
	claims := filter(w.claims(), func(claim *corev1.PersistentVolumeClaim) bool { return claim.Namespace == tenants })
	pods := filter(w.pods(), func(pod *corev1.Pod) bool { return pod.Namespace == tenants })
	for _, claim := range claims {
		w.removeApp(claim)
	}
	w.after(w.upTo(pick(w, time.Second, 10*time.Second)), func() {
		for _, claim := range claims {
			w.add("backup tool", &corev1.PersistentVolumeClaim{ObjectMeta: copyOf(claim, tenants), Spec: *claim.Spec.DeepCopy()})
		}
		for _, pod := range pods {
			w.add("backup tool", &corev1.Pod{ObjectMeta: copyOf(pod, tenants), Spec: corev1.PodSpec{Volumes: pod.Spec.Volumes}})
		}
	})
}

// rejoin runs the command in Moorage's event, for each claim that was applied together with its data.
func (w *world) rejoin() {
	for _, pv := range w.volumes() {
		if pv.Status.Phase == corev1.VolumePending && ownerOf(pv) != "" && w.claimWith(w.storageOf(pv).data) == nil {
			// The applied claim was itself deleted and restored, and the event asks the same for that copy.
			if claim := one[*corev1.PersistentVolumeClaim](w, tenants, pv.Spec.ClaimRef.Name); claim != nil &&
				claim.Spec.VolumeName == pv.Name {
				w.storageOf(pv).data = claim.UID
			}
		}
		if claim := w.claimWith(w.storageOf(pv).data); claim != nil && claim.Spec.VolumeName == pv.Name &&
			ownerOf(pv) != "" && ownerOf(pv) != claim.UID &&
			pv.Spec.ClaimRef.Name == claim.Name {
			edit(w, "operator", pv, func(pv *corev1.PersistentVolume) { pv.Spec.ClaimRef.UID = claim.UID })
		}
	}
}

// keptBy returns the claims for whose sake a released volume keeps its data. Any keeps a disk from being deleted. Only
// the earlier claim's copy keeps a volume from being recycled, since any other waits for just that.
func (w *world) keptBy(pv *corev1.PersistentVolume) []*corev1.PersistentVolumeClaim {
	ref := pv.Spec.ClaimRef
	return filter(w.claims(), func(claim *corev1.PersistentVolumeClaim) bool {
		isCopy := claim.Namespace == ref.Namespace && claim.Name == ref.Name && claim.Annotations[annBindCompleted] != ""
		return claim.Spec.VolumeName == pv.Name && (pv.Spec.StorageClassName != staticClass || isCopy)
	})
}
