package promise

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakenode"
)

func (w *Watcher) scrubStarts(scrub fakenode.Scrub) {
	v, p := w.volumes[scrub.Volume], w.pods[scrub.Pod.UID]
	if v == nil {
		return
	}
	what := fmt.Sprintf("pod %s wipes volume %s", scrub.Pod.Name, v.Name)
	if !v.released || !w.scrubClaims.Has(v.owner()) {
		w.reportViolation(P2, "%s, which is not a released volume held by a scrub's claim", what)
	}
	w.checkUnused(what, v, v.owner(), p)
	w.checkNotHeld(what, v.disk, scrub.Pod.Spec.NodeName)
}

// checkUnused reports a P2 violation for each claim or unfinished pod that may use the PV. It ignores the scrub's own
// claim and pod, if they are given.
func (w *Watcher) checkUnused(what string, v *volume, scrubClaim types.UID, scrubPod *pod) {
	for _, claim := range w.claims {
		bound := claim.Spec.VolumeName == v.Name && claim.Status.Phase == corev1.ClaimBound
		binding := claim.UID == v.owner() && (claim.Spec.VolumeName == "" || claim.Spec.VolumeName == v.Name)
		if claim.UID != scrubClaim && (bound || binding) {
			w.reportViolation(P2, "%s, while its claim %s/%s exists", what, claim.Namespace, claim.Name)
		}
	}
	for _, p := range w.users(v) {
		if p != scrubPod {
			w.reportViolation(P2, "%s, while the unfinished pod %s/%s may use it", what, p.Namespace, p.Name)
		}
	}
}

func (w *Watcher) checkNotHeld(what string, d disk, scrubNode string) {
	for _, n := range w.nodes {
		a := w.attachments[d.attachmentOn(n.Name)]
		if n.Name != scrubNode && (a != nil && !a.gone || n.mounted.Has(d) && !w.mayForce(n)) {
			w.reportViolation(P2, "%s, while node %s holds it", what, n.Name)
		}
	}
}

func (w *Watcher) deleteCalled(target fakecloud.Disk) {
	d, what := disk{w.options.Cloud.Driver(), target.ID}, "disk "+target.ID+" is deleted"
	w.checkNotHeld(what, d, "")
	var named bool
	for _, v := range w.volumes {
		if v.disk != d {
			continue
		}
		named = true
		w.checkUnused(what, v, "", nil)
		if policy := v.Spec.PersistentVolumeReclaimPolicy; policy != corev1.PersistentVolumeReclaimDelete || v.owner() == "" {
			w.reportViolation(P7, "%s, but its volume %s is %s with policy %s", what, v.Name, v.Status.Phase, policy)
		}
	}
	if !named && !w.deleteRequested.Has(target.ID) && !w.hasIntent(target) {
		w.reportViolation(P7, "%s, but neither a volume nor a stored intent names it", what)
	}
	w.deleteRequested.Insert(target.ID)
	w.markSettled(target)
}

// hasIntent reports whether a stored intent names the disk. It searches all ConfigMaps for the claim's UID, so it does
// not depend on the format of an intent.
func (w *Watcher) hasIntent(d fakecloud.Disk) bool {
	uid := strings.TrimPrefix(d.Name, "pvc-")
	for _, configMap := range w.configMaps {
		if uid != "" && strings.Contains(fmt.Sprint(configMap.Name, configMap.Data), uid) {
			return true
		}
	}
	return false
}

func (w *Watcher) configMapChanged(c change, configMap *corev1.ConfigMap) {
	w.configMaps[configMap.UID] = configMap
	if !c.deleted {
		return
	}
	before := slices.DeleteFunc(w.unnamedDisks(), func(d fakecloud.Disk) bool { return !w.hasIntent(d) })
	delete(w.configMaps, configMap.UID)
	for _, d := range before {
		if !c.byTest && !w.hasIntent(d) {
			w.reportViolation(P7, "intent %s is dropped, but its disk %s exists and no volume names it", configMap.Name, d.ID)
		}
		w.markSettled(d) // Do not report the same disk again.
	}
}

func (w *Watcher) volumeRemoved(v *volume) {
	if v.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete || v.owner() == "" {
		return
	}
	if d, ok := w.inCloud(v.disk); ok && d.Name == v.Name && w.creates[d.Name] > 0 && !w.deleteRequested.Has(d.ID) {
		w.reportViolation(P7, "volume %s, with policy Delete, is gone, but its disk %s is left", v.Name, d.ID)
	}
}

func (w *Watcher) findLeaks() {
	for _, d := range w.unnamedDisks() {
		if !w.hasIntent(d) {
			w.reportViolation(P7, "disk %s was created as %s, but neither a volume nor a stored intent names it", d.ID, d.Name)
		}
	}
}

// unnamedDisks returns the disks that were created through the cloud's API and are not in w.settled. It leaves out a
// backup's copy of a disk, which has the same name as the original disk but no create call of its own.
func (w *Watcher) unnamedDisks() []fakecloud.Disk {
	if len(w.creates) == 0 {
		return nil
	}
	return slices.DeleteFunc(w.options.Cloud.Disks(), func(d fakecloud.Disk) bool {
		return d.Name == "" || w.settled[d.Name].Has(d.ID) || w.creates[d.Name] <= w.settled[d.Name].Len()
	})
}

// markSettled records that the disk is accounted for, so that it is not reported as leaked.
func (w *Watcher) markSettled(d fakecloud.Disk) {
	w.settled[d.Name] = w.settled[d.Name].Union(sets.New(d.ID))
}

func (w *Watcher) inCloud(d disk) (fakecloud.Disk, bool) {
	if cloud := w.options.Cloud; cloud != nil && d.driver == cloud.Driver() {
		return cloud.Disk(d.handle)
	}
	return fakecloud.Disk{}, false
}
