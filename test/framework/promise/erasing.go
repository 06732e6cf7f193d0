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
		w.broken(P2, "%s, which is not a released volume held by a scrub's claim", what)
	}
	w.checkUnused(what, v, v.owner(), p)
	w.checkNotHeld(what, v.disk, scrub.Pod.Spec.NodeName)
}

// checkUnused excepts the scrub's own claim and pod, if there are any.
func (w *Watcher) checkUnused(what string, v *volume, scrubClaim types.UID, scrubPod *pod) {
	for _, claim := range w.claims {
		bound := claim.Spec.VolumeName == v.Name && claim.Status.Phase == corev1.ClaimBound
		binding := claim.UID == v.owner() && (claim.Spec.VolumeName == "" || claim.Spec.VolumeName == v.Name)
		if claim.UID != scrubClaim && (bound || binding) {
			w.broken(P2, "%s, while its claim %s/%s exists", what, claim.Namespace, claim.Name)
		}
	}
	for _, p := range w.users(v) {
		if p != scrubPod {
			w.broken(P2, "%s, while the unfinished pod %s/%s may use it", what, p.Namespace, p.Name)
		}
	}
}

func (w *Watcher) checkNotHeld(what string, d disk, scrubNode string) {
	for _, n := range w.nodes {
		a := w.attachments[d.attachmentOn(n.Name)]
		if n.Name != scrubNode && (a != nil && !a.gone || n.mounted.Has(d) && !w.mayForce(n)) {
			w.broken(P2, "%s, while node %s holds it", what, n.Name)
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
			w.broken(P7, "%s, but its volume %s is %s with policy %s", what, v.Name, v.Status.Phase, policy)
		}
	}
	if !named && !w.condemned.Has(target.ID) && !w.intended(target) {
		w.broken(P7, "%s, but neither a volume nor a stored intent names it", what)
	}
	w.condemned.Insert(target.ID)
	w.settle(target)
}

// intended looks for the claim's UID anywhere in a ConfigMap, so it does not depend on the format of an intent.
func (w *Watcher) intended(d fakecloud.Disk) bool {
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
	before := slices.DeleteFunc(w.unnamedDisks(), func(d fakecloud.Disk) bool { return !w.intended(d) })
	delete(w.configMaps, configMap.UID)
	for _, d := range before {
		if !c.byTest && !w.intended(d) {
			w.broken(P7, "intent %s is dropped, but its disk %s exists and no volume names it", configMap.Name, d.ID)
		}
		w.settle(d) // once is enough
	}
}

func (w *Watcher) volumeRemoved(v *volume) {
	if v.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete || v.owner() == "" {
		return
	}
	if d, ok := w.inCloud(v.disk); ok && d.Name == v.Name && w.creates[d.Name] > 0 && !w.condemned.Has(d.ID) {
		w.broken(P7, "volume %s, with policy Delete, is gone, but its disk %s is left", v.Name, d.ID)
	}
}

func (w *Watcher) findLeaks() {
	for _, d := range w.unnamedDisks() {
		if !w.intended(d) {
			w.broken(P7, "disk %s was created as %s, but neither a volume nor a stored intent names it", d.ID, d.Name)
		}
	}
}

// unnamedDisks returns the disks that were made through the cloud's API and are not settled. A backup's copy has the
// same name as its original, but no create call of its own.
func (w *Watcher) unnamedDisks() []fakecloud.Disk {
	if len(w.creates) == 0 {
		return nil
	}
	return slices.DeleteFunc(w.options.Cloud.Disks(), func(d fakecloud.Disk) bool {
		return d.Name == "" || w.settled[d.Name].Has(d.ID) || w.creates[d.Name] <= w.settled[d.Name].Len()
	})
}

func (w *Watcher) settle(d fakecloud.Disk) {
	w.settled[d.Name] = w.settled[d.Name].Union(sets.New(d.ID))
}

func (w *Watcher) inCloud(d disk) (fakecloud.Disk, bool) {
	if cloud := w.options.Cloud; cloud != nil && d.driver == cloud.Driver() {
		return cloud.Disk(d.handle)
	}
	return fakecloud.Disk{}, false
}
