package sim_test

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
)

// P1 to P7 are judged by what is really mounted, attached and written, at the moment of each change that could break
// them.

func (w *world) judge(by string, old, obj cache.Object) {
	if w.workload != nil {
		w.workload.judge(by, old, obj)
	}
	switch obj := obj.(type) {
	case *corev1.PersistentVolume:
		before, _ := old.(*corev1.PersistentVolume)
		w.judgeVolume(by, before, obj)
	case *corev1.PersistentVolumeClaim:
		before, _ := old.(*corev1.PersistentVolumeClaim)
		w.noteDeletion(by, before, obj)
		if obj.Status.Phase == corev1.ClaimBound && before.Status.Phase != corev1.ClaimBound {
			w.counts[didBind]++
			if pv := one[*corev1.PersistentVolume](w, "", obj.Spec.VolumeName); pv != nil && ownerOf(pv) != obj.UID {
				w.broken("P1", "claim %s is Bound to volume %s, which does not name it", obj.Name, pv.Name)
			}
		}
	case *storagev1.VolumeAttachment:
		if before, _ := old.(*storagev1.VolumeAttachment); byMoorage(by) {
			w.judgeAttachment(before, obj)
		}
	case *corev1.Node:
		if byMoorage(by) {
			w.judgeNode(old.(*corev1.Node), obj)
		}
	case *corev1.Pod:
		before, _ := old.(*corev1.Pod)
		if byMoorage(by) && before != nil &&
			(deleting(obj) && !deleting(before) && !isOwn(obj) ||
				len(obj.Spec.SchedulingGates) < len(before.Spec.SchedulingGates)) {
			w.judgePaused("pod "+obj.Name+" is deleted, or starts its scrub,", 4*slowest)
		}
		if byMoorage(by) && deleting(obj) &&
			slices.ContainsFunc(w.podsMounting(nil),
				func(t *kubeletPod) bool { return t.pod.UID == obj.UID && t.stage == running && !isOwn(obj) }) {
			w.broken("P5", "pod %s is force-deleted while it runs", obj.Name)
		}
	}
}

// podsMounting returns the pods that have a disk or a share mounted, or with nil any. Moorage cannot see a
// force-deleted pod on a share.
func (w *world) podsMounting(on *storage) (found []*kubeletPod) {
	for _, m := range w.machines {
		found = append(found, filter(m.tenants, func(t *kubeletPod) bool {
			return t.hasMounted() && (on == nil || t.storage == on) &&
				(t.storage.disk != nil || isOwn(t.pod) || w.current(t) != nil)
		})...)
	}
	return found
}

func (w *world) judgeVolume(by string, old, pv *corev1.PersistentVolume) {
	storage, released := w.storageOf(pv), pv.Status.Phase == corev1.VolumeReleased
	if d := storage.disk; d != nil {
		rejoined := by == "operator" && ownerOf(pv) != ownerOf(old)
		d.named, d.releasedForDeletion = true, d.releasedForDeletion && !rejoined ||
			released && pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
	}
	if !byMoorage(by) || old == nil {
		return
	}
	owner := w.claimWith(ownerOf(old))
	owned := owner != nil && (owner.Spec.VolumeName == pv.Name || owner.Spec.VolumeName == "")
	switch {
	case owned && ownerOf(pv) != owner.UID && !w.mayHandOver(owner, pv):
		w.broken("P1", "volume %s is taken from claim %s", pv.Name, owner.Name)
	case owned && released && old.Status.Phase != corev1.VolumeReleased:
		w.broken("P2", "volume %s is Released while claim %s exists", pv.Name, owner.Name)
	case ownerOf(old) == "" || ownerOf(pv) != "":
	case storage.data != "":
		w.broken("P3", "volume %s is offered with the data of claim %s", pv.Name, storage.data)
	case slices.ContainsFunc(w.podsMounting(storage), func(t *kubeletPod) bool { return t.stage <= running }):
		w.broken("P3", "volume %s is offered while a pod can write to it", pv.Name)
	}
}

// bootsUnderWrongID reports whether a node's machine has just been started again, while its plugin names another
// machine.
func (w *world) bootsUnderWrongID(node string) bool {
	m, csiNode := w.machineNamed(node), one[*storagev1.CSINode](w, "", node)
	return m != nil && csiNode != nil && !m.booted && m.power.now() == cloud.Running &&
		csiNode.Spec.Drivers[0].NodeID != string(m.id)
}

func (w *world) judgeAttachment(old, va *storagev1.VolumeAttachment) {
	d := w.diskOf(va)
	switch node := one[*corev1.Node](w, "", va.Spec.NodeName); {
	case old == nil || deleting(old) || !deleting(va):
	case w.lists(node, d) && !w.twoLeaders() && !w.beside():
		w.broken("P6", "%s is deleted while the node lists it", title(va))
	case w.mountedOn(d, va.Spec.NodeName):
		w.broken("P5", "%s is deleted while the disk is mounted", title(va))
	case w.bootsUnderWrongID(va.Spec.NodeName):
		w.outOfTurn[va.UID] = true
	case w.twoLeaders():
		w.contested[va.UID], w.outOfTurn[va.UID] = true, w.lists(node, d)
	}
}

// twoLeaders suspends P6. No guard on one object orders a write to another, so only the Lease keeps it.
func (w *world) twoLeaders() bool {
	return time.Now().Before(w.deposedUntil)
}

func (w *world) mountedOn(d *disk, node string) bool {
	return slices.ContainsFunc(w.podsMounting(w.storages[string(d.id)]),
		func(t *kubeletPod) bool { return t.pod.Spec.NodeName == node })
}

func (w *world) judgeNode(old, node *corev1.Node) {
	if len(node.Spec.Taints) > len(old.Spec.Taints) {
		w.counts[didFailOver]++
		w.judgePaused("node "+node.Name+" is tainted", 4*slowest)
		// Stock detaches whatever is in use on a node with this taint, so it is no excuse but a step to be judged.
		if slices.ContainsFunc(w.cloud.disks, func(d *disk) bool { return w.mountedOn(d, node.Name) }) {
			w.broken("P5", "node %s is tainted out of service, while its machine runs with a disk mounted", node.Name)
		}
	}
	for _, d := range w.cloud.disks {
		switch va := w.attachmentOf(d, node.Name); {
		case w.lists(node, d) && !w.lists(old, d) && va != nil && !va.Status.Attached && !w.twoLeaders():
			w.broken("P6", "node %s lists disk %s before its attachment says attached", node.Name, d.id)
		case w.mountedOn(d, node.Name) && len(node.Status.VolumesInUse) < len(old.Status.VolumesInUse):
			w.broken("P5", "node %s has disk %s mounted, and loses its volumesInUse", node.Name, d.id)
		case va != nil && w.contested[va.UID] && w.lists(node, d):
			w.outOfTurn[va.UID] = true
		}
	}
}

func (w *world) judgeAttach(d *disk, to *machine) {
	if held := d.holder(); held.Instance != "" && held.Instance != to.id {
		w.broken("P4", "the cloud is asked to attach disk %s to %s, while %s has it", d.id, to.id, held.Instance)
	}
}

func (w *world) judgeDetach(d *disk, from *machine) {
	if slices.ContainsFunc(from.tenants, func(t *kubeletPod) bool { return t.storage.disk == d && t.hasMounted() }) {
		w.broken("P5", "disk %s is detached from %s, which has it mounted", d.id, from.id)
	}
}

func (w *world) judgeDelete(d *disk) {
	for _, pv := range filter(w.volumes(),
		func(pv *corev1.PersistentVolume) bool { return w.storageOf(pv).disk == d && pv.Spec.ClaimRef != nil }) {
		for _, claim := range w.keptBy(pv) {
			// One of another name shows only in the cache, which may be stale.
			if ref := pv.Spec.ClaimRef; claim.Namespace == ref.Namespace && claim.Name == ref.Name &&
				time.Since(claim.CreationTimestamp.Time) > longestDecision {
				w.broken("P2", "disk %s is deleted while claim %s names its volume", d.id, claim.Name)
			}
		}
	}
	if w.workload != nil {
		w.workload.judgeErasure(w.storages[string(d.id)], "is deleted")
	}
	w.judgePaused("disk "+string(d.id)+" is deleted", longestDecision)
	switch {
	case time.Now().Before(w.storages[string(d.id)].keptUntil):
		w.broken("P11", "disk %s is deleted before its claim's window has ended", d.id)
	case w.storages[string(d.id)].exported:
		w.broken("P2", "disk %s is deleted moments before its claim is applied", d.id)
	case d.holder().Instance != "":
		w.broken("P2", "disk %s is deleted while %s has it", d.id, d.holder().Instance)
	case w.claimWith(w.storages[string(d.id)].data) != nil:
		w.broken("P2", "disk %s is deleted while its claim exists", d.id)
	case !d.releasedForDeletion && (d.named || !d.made):
		w.broken("P7", "disk %s is deleted, and is neither a released volume's nor an intent's", d.id)
	}
}

func (w *world) judgeScrub(scrub *kubeletPod) {
	if claim := w.claimWith(scrub.storage.data); claim != nil {
		w.broken("P2", "%s is wiped while its claim %s exists", scrub.storage.name, claim.Name)
	}
	for _, t := range w.podsMounting(scrub.storage) {
		if !isOwn(t.pod) && t.stage <= running {
			w.broken("P2", "%s is wiped while pod %s has it mounted", scrub.storage.name, t.pod.Name)
		}
	}
}

func (w *world) judgeStart(t *kubeletPod) {
	if data := t.storage.data; data != "" && data != t.claim && !t.storage.wasGivenTo(t.pod) {
		w.broken("P3", "pod %s of claim %s reads the data of claim %s on %s", t.pod.Name, t.claim, data, t.storage.name)
	}
}
