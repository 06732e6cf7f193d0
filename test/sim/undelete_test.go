package sim_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	undeleteWindow    = 90 * time.Second
	undeleteFinalizer = "moorage.dev/undelete"
	keptFinalizer     = "moorage.dev/kept-volume"
)

func isHolding(claim *corev1.PersistentVolumeClaim) bool {
	return claim != nil && isOwn(claim) && claim.Labels["moorage.dev/deleted-from"] != ""
}

func stays(held *corev1.PersistentVolumeClaim) bool {
	return !deleting(held) || slices.Contains(held.Finalizers, keptFinalizer)
}

// noteDeletion begins the window of a protected claim. Deleting its holding claim does not end that: only a purge does.
func (w *world) noteDeletion(by string, old, claim *corev1.PersistentVolumeClaim) {
	pv := one[*corev1.PersistentVolume](w, "", claim.Spec.VolumeName)
	switch {
	case old == nil || pv == nil:
	case isHolding(claim) && byMoorage(by) && ownerOf(pv) == claim.UID && stays(old) && !stays(claim):
		w.judgePaused("a deleted claim's window is ended", 4*slowest)
	case deleting(old) || !deleting(claim):
	case ownerOf(pv) == claim.UID && slices.Contains(claim.Finalizers, undeleteFinalizer):
		w.counts[didKeep]++
		w.storageOf(pv).keptUntil = second().Add(undeleteWindow)
	}
}

// mayHandOver is P1's one exception: from a deleted claim that no pod has, to its own holding claim.
func (w *world) mayHandOver(from *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) bool {
	ref := pv.Spec.ClaimRef
	return deleting(from) && !slices.Contains(from.Finalizers, claimProtection) && ref != nil &&
		ref.Namespace == w.settings.Namespace && ref.Name == "deleted-"+string(from.UID)
}

// undelete is the command at its simplest: it creates the claim, and points the volume at it.
func (w *world) undelete() { w.undeleteFrom(pick(w, filter(w.claims(), isHolding)...)) }

func (w *world) undeleteFrom(held *corev1.PersistentVolumeClaim) {
	if held == nil || !stays(held) {
		return
	}
	var record struct {
		Claim struct{ Namespace, Name string }
	}
	_ = json.Unmarshal([]byte(held.Annotations["moorage.dev/deleted-claim"]), &record)
	pv := one[*corev1.PersistentVolume](w, "", held.Spec.VolumeName)
	if ownerOf(pv) != held.UID || record.Claim.Namespace != tenants || w.claimWith(w.storageOf(pv).data) != nil {
		return
	}
	// The command waits here too. A binder that is still at work would make the holding claim Bound after it has lost the
	// volume.
	if held.Status.Phase == corev1.ClaimPending {
		w.after(time.Second, func() { w.undeleteFrom(w.claimWith(held.UID)) })
		return
	}
	if claim, err := w.api.create("operator",
		newClaim(tenants, record.Claim.Name, pv.Spec.StorageClassName, pv.Name)); err == nil {
		w.counts["claims undeleted"]++
		w.storageOf(pv).data, w.storageOf(pv).keptUntil = claim.GetUID(), time.Time{}
		for _, m := range w.machines {
			for _, t := range filter(m.tenants, func(t *kubeletPod) bool { return "deleted-"+string(t.claim) == held.Name }) {
				t.claim = claim.GetUID() // The data is still its own.
			}
		}
		edit(w, "operator", pv, func(pv *corev1.PersistentVolume) {
			pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: tenants, Name: claim.GetName(), UID: claim.GetUID()}
		})
	}
}

// purge is the command, which finds only a holding claim that has its volume.
func (w *world) purge() {
	held := pick(w, filter(w.claims(), isHolding)...)
	if held == nil {
		return
	}
	if pv := one[*corev1.PersistentVolume](w, "", held.Spec.VolumeName); ownerOf(pv) == held.UID {
		w.storageOf(pv).keptUntil = time.Time{}
		w.strip("operator", held, keptFinalizer)
		w.remove("operator", held)
	}
}

// finalizersAtRest wants the finalizer on exactly the claims whose deletion would erase a disk.
func (w *world) finalizersAtRest() error {
	for _, claim := range filter(w.claims(), func(claim *corev1.PersistentVolumeClaim) bool { return !isOwn(claim) }) {
		pv := one[*corev1.PersistentVolume](w, "", claim.Spec.VolumeName)
		has := slices.Contains(claim.Finalizers, undeleteFinalizer)
		wanted := w.settings.Does("undelete") && ownerOf(pv) == claim.UID &&
			pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
		if !deleting(claim) && has != wanted ||
			deleting(claim) && has && len(w.podsNaming(claim.Namespace, claim.Name)) == 0 {
			return fmt.Errorf("claim %s has the finalizers %q", claim.Name, claim.Finalizers)
		}
	}
	return nil
}
