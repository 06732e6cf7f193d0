package promise

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/storage/ephemeral"

	"moorage.dev/moorage/test/framework/fakenode"
)

type volume struct {
	*corev1.PersistentVolume
	disk disk
	// released is true if the PV has lost the claim that used it. dirty is true if no scrub has succeeded since then.
	released, dirty bool
}

func (v *volume) owner() types.UID {
	if v.Spec.ClaimRef == nil {
		return ""
	}
	return v.Spec.ClaimRef.UID
}

func (v *volume) recyclable() bool {
	policy := v.Spec.PersistentVolumeReclaimPolicy
	return policy == corev1.PersistentVolumeReclaimRecycle ||
		policy == corev1.PersistentVolumeReclaimRetain && v.Annotations["moorage.dev/reclaim"] == "recycle"
}

type pod struct {
	*corev1.Pod
	// uses maps a PV's name to the claim through which the pod could have mounted the PV. An entry stays after its claim
	// is deleted.
	uses map[string]types.UID
}

func (p *pod) finished() bool {
	if p.Status.Phase == corev1.PodSucceeded || p.Status.Phase == corev1.PodFailed {
		return true
	}
	running := func(c corev1.ContainerStatus) bool { return c.State.Running != nil }
	return p.DeletionTimestamp != nil && !slices.ContainsFunc(p.Status.ContainerStatuses, running)
}

func (w *Watcher) volumeChanged(c change, pv *corev1.PersistentVolume) {
	if c.created {
		w.volumes[pv.Name] = &volume{PersistentVolume: pv, disk: diskOf(pv)}
		if d, ok := w.inCloud(diskOf(pv)); ok {
			w.markSettled(d)
		}
	}
	v := w.volumes[pv.Name]
	if c.deleted {
		delete(w.volumes, pv.Name)
		if !c.byTest {
			w.volumeRemoved(v)
		}
		return
	}
	before := *v
	v.PersistentVolume = pv
	if pv.Status.Phase == corev1.VolumeReleased && before.Status.Phase != corev1.VolumeReleased && v.owner() != "" {
		w.tenantLeft(v, v.owner())
	}
	if before.owner() == v.owner() {
		return
	}
	if old := w.claims[before.owner()]; !c.byTest && old != nil && old.Spec.VolumeName == pv.Name &&
		old.Status.Phase == corev1.ClaimBound && !w.mayLose(old, v) && !staysUnderName(old, v) {
		w.reportViolation(P1, "volume %s was taken from claim %s/%s, which is still bound to it",
			pv.Name, old.Namespace, old.Name)
	}
	if v.owner() == "" {
		if !c.byTest && before.recyclable() && v.recyclable() {
			w.volumeOffered(v)
		}
		v.released, v.dirty = false, false
	}
}

// mayLose reports whether a claim's PV may pass directly to another claim. No running pod may be using the PV, and the
// claim must be deleted or be a temporary claim of undelete or move.
func (w *Watcher) mayLose(claim *corev1.PersistentVolumeClaim, v *volume) bool {
	deleted := claim.DeletionTimestamp != nil && !slices.Contains(claim.Finalizers, "kubernetes.io/pvc-protection")
	standsIn := claim.Labels["moorage.dev/deleted-from"] != "" || claim.Labels["moorage.dev/move-id"] != ""
	return (deleted || standsIn) && v.Spec.ClaimRef != nil &&
		!slices.ContainsFunc(w.users(v), func(p *pod) bool { return p.Status.Phase == corev1.PodRunning })
}

// staysUnderName reports whether a deleted claim's PV is kept for the next claim of the same name. No such claim can
// exist while a pod uses the deleted one, so the data still has one claim at most.
func staysUnderName(claim *corev1.PersistentVolumeClaim, v *volume) bool {
	ref := v.Spec.ClaimRef
	return claim.DeletionTimestamp != nil && ref != nil && ref.UID == "" && ref.Namespace == claim.Namespace &&
		ref.Name == claim.Name && v.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain &&
		!v.recyclable()
}

func (w *Watcher) tenantLeft(v *volume, claim types.UID) {
	// When two PVs are bound to one claim, the extra PV also becomes Released. Its claim still exists and never used it.
	if !w.scrubClaims.Has(claim) && w.claims[claim] == nil {
		v.released, v.dirty = true, true
	}
}

func (w *Watcher) volumeOffered(v *volume) {
	if v.dirty {
		w.reportViolation(P3, "volume %s is offered again, but no scrub of it has succeeded", v.Name)
	}
	for _, p := range w.users(v) {
		if fakenode.IsScrub(p.Pod) {
			w.reportViolation(P3, "volume %s is offered again while scrub pod %s can still write to it", v.Name, p.Name)
		}
	}
}

func (w *Watcher) claimChanged(c change, claim *corev1.PersistentVolumeClaim) {
	before, v := w.claims[claim.UID], w.volumes[claim.Spec.VolumeName]
	if c.deleted {
		delete(w.claims, claim.UID)
		if v != nil && v.owner() == claim.UID {
			w.tenantLeft(v, claim.UID)
		}
		return
	}
	w.claims[claim.UID] = claim
	if claim.Status.Phase != corev1.ClaimBound || before != nil && before.Status.Phase == corev1.ClaimBound {
		return
	}
	if !c.byTest && v != nil && v.owner() != claim.UID {
		w.reportViolation(P1, "claim %s/%s became Bound to volume %s, whose claimRef has the UID %q",
			claim.Namespace, claim.Name, v.Name, v.owner())
	}
	for _, p := range w.pods {
		w.noteUse(p, claim)
	}
}

func (w *Watcher) podChanged(c change, object *corev1.Pod) {
	if c.created {
		w.pods[object.UID] = &pod{Pod: &corev1.Pod{}, uses: map[string]types.UID{}}
	}
	p := w.pods[object.UID]
	if c.deleted {
		delete(w.pods, object.UID)
		return
	}
	before := p.Pod
	p.Pod = object
	if before.Spec.NodeName != p.Spec.NodeName {
		for _, claim := range w.claims {
			w.noteUse(p, claim)
		}
	}
	if p.Status.Phase == before.Status.Phase {
		return
	}
	if name, stock := strings.CutPrefix(p.Name, "recycler-for-"); stock && w.volumes[name] != nil &&
		p.Status.Phase == corev1.PodSucceeded {
		w.volumes[name].dirty = false
	}
	for name, claim := range p.uses {
		switch v, scrub := w.volumes[name], fakenode.IsScrub(object); {
		case v == nil:
		case scrub && p.Status.Phase == corev1.PodSucceeded:
			v.dirty = false
		case !scrub && p.Status.Phase == corev1.PodRunning && v.dirty && v.recyclable() && w.claims[claim] != nil:
			w.reportViolation(P3, "pod %s/%s runs on volume %s, which still holds an earlier claim's data",
				p.Namespace, p.Name, name)
		}
	}
}

func (w *Watcher) noteUse(p *pod, claim *corev1.PersistentVolumeClaim) {
	if p.Namespace != claim.Namespace || p.Spec.NodeName == "" || claim.Status.Phase != corev1.ClaimBound {
		return
	}
	for _, source := range p.Spec.Volumes {
		if source.PersistentVolumeClaim != nil && source.PersistentVolumeClaim.ClaimName == claim.Name ||
			source.Ephemeral != nil && ephemeral.VolumeClaimName(p.Pod, &source) == claim.Name {
			p.uses[claim.Spec.VolumeName] = claim.UID
			if fakenode.IsScrub(p.Pod) {
				w.scrubClaims.Insert(claim.UID)
			}
		}
	}
}

func (w *Watcher) users(v *volume) (users []*pod) {
	for _, p := range w.pods {
		if p.uses[v.Name] != "" && !p.finished() {
			users = append(users, p)
		}
	}
	return users
}
