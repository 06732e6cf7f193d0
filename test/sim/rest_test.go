package sim_test

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
)

const (
	// All must be at rest within restWithin, which outlasts Moorage's longest waits, and then stay so for quietFor.
	restWithin, quietFor = 20 * time.Minute, 70 * time.Second
	lookEvery            = 10 * time.Second
)

// stopFaults ends the faults. A machine that is off stays off.
func (w *world) stopFaults() {
	if w.cloud.inOtherAccount() {
		w.runUntil(w.cloud.otherUntil)
	}
	w.note("the faults stop")
	w.trouble = 0
	w.addMachine("n3").boot()
}

// actAsOperator is what is left to an operator: the manual asks for each of these.
func (w *world) actAsOperator() {
	w.rejoin()
	for _, m := range w.machines {
		if m.cutOff {
			m.set("is reached again", func() { m.cutOff = false })
		}
		m.registerPlugin(m.id)
		if m.booted && m.registered && one[*corev1.Node](w, "", m.name) == nil {
			m.boot()
		}
	}
	for _, pod := range filter(w.pods(), func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" }) {
		pv, m := w.volumeOf(pod), w.machineNamed(pod.Spec.NodeName)
		switch {
		case m.power.now() != cloud.Running && w.dead(m.name) &&
			(pv == nil || pv.Spec.CSI == nil || ended(pod) || deleting(pod) && pod.Status.Phase == corev1.PodPending):
			w.forceRemove("operator", pod) // Failover takes only the pods that hold disks.
		case pv != nil && pv.Spec.CSI != nil:
			if va := w.attachmentOf(w.storageOf(pv).disk, m.name); va != nil && w.outOfTurn[va.UID] {
				w.remove("operator", pod) // P5 holds that detach for as long as the pod may have the disk mounted.
			}
		}
	}
	for _, m := range w.machines {
		for _, t := range m.tenants {
			if pod := w.current(t); pod != nil && (w.volumeOf(pod) == nil || ownerOf(w.volumeOf(pod)) != t.claim) {
				w.remove("operator", pod) // Its claim or its volume was taken from under it.
			}
		}
	}
	for _, pv := range w.volumes() {
		const annPod = "moorage.dev/scrub-pod"
		uid := pv.Annotations[annPod]
		if uid != "" && pv.Annotations["moorage.dev/recycle-error"] != "" && len(w.podsMounting(w.storageOf(pv))) == 0 &&
			!slices.ContainsFunc(w.pods(), func(pod *corev1.Pod) bool { return string(pod.UID) == uid }) {
			edit(w, "operator", pv, func(pv *corev1.PersistentVolume) { delete(pv.Annotations, annPod) })
		}
	}
}

func (w *world) dead(node string) bool {
	return !slices.ContainsFunc(w.machines,
		func(m *machine) bool { return m.name == node && m.power.now() == cloud.Running })
}

// awaitRest judges P8 and P9.
func (w *world) awaitRest(actAsOperator func()) {
	for deadline := time.Now().Add(restWithin); w.failure == ""; {
		actAsOperator()
		w.runUntil(time.Now().Add(lookEvery))
		switch left := w.leftToDo(); {
		case left == nil && time.Since(w.lastWrite) >= quietFor && time.Until(deadline) <= restWithin-quietFor:
			w.judgeEvents()
			return
		case time.Now().Before(deadline):
		case left != nil:
			w.broken("P8", "%v", left)
		default:
			w.broken("P8", "Moorage goes on writing, though all is done")
		}
	}
}

// leftToDo returns the first thing that could converge and has not.
func (w *world) leftToDo() error {
	for _, m := range w.machines {
		if m.power.now() == cloud.Unsettled {
			return fmt.Errorf("machine %s is still stopping", m.id)
		}
	}
	for _, obj := range filter(slices.Concat(w.api.objects[cache.ConfigMap], w.api.objects[cache.Pod],
		w.api.objects[cache.Claim]), isOwn) {
		if obj.GetName() == "moorage-fence" || obj.GetName() == "moorage-settings" {
			continue
		}
		if claim := w.claimWith(types.UID(strings.TrimPrefix(obj.GetName(), "provision-"))); claim == nil ||
			claim.Spec.VolumeName != "" {
			return fmt.Errorf("%s is left", title(obj))
		}
	}
	for _, check := range []func() error{
		w.claimsAtRest, w.volumesAtRest, w.podsAtRest, w.disksAtRest, w.finalizersAtRest, w.workloadAtRest,
	} {
		if err := check(); err != nil {
			return err
		}
	}
	for _, node := range w.nodes() {
		if len(node.Spec.Taints) > 0 || node.Annotations["moorage.dev/stopping-machine"] != "" {
			return fmt.Errorf("node %s is still tainted, or has an intent", node.Name)
		}
	}
	return nil
}

func (w *world) claimsAtRest() error {
	for _, claim := range w.claims() {
		class, name := *claim.Spec.StorageClassName, claim.Spec.VolumeName
		fits := func(pv *corev1.PersistentVolume) bool {
			return pv.Spec.StorageClassName == class && pv.Spec.ClaimRef == nil && !deleting(pv) &&
				(name == "" || name == pv.Name)
		}
		provisioned := w.bindingOf(class) == storagev1.VolumeBindingImmediate || claim.Annotations[annSelectedNode] != ""
		// Stock binds no volume that is being deleted, and that volume has the one name that a provisioner may use.
		if pv := one[*corev1.PersistentVolume](w, "", "pvc-"+string(claim.UID)); w.beside() && pv != nil && deleting(pv) {
			continue
		}
		if claim.Status.Phase == corev1.ClaimPending && !deleting(claim) && !isHostile(claim) &&
			(provisioned || slices.ContainsFunc(w.volumes(), fits)) {
			return fmt.Errorf("claim %s could be bound", claim.Name)
		}
	}
	return nil
}

func (w *world) volumesAtRest() error {
	for _, pv := range w.volumes() {
		switch ref, phase := pv.Spec.ClaimRef, pv.Status.Phase; {
		case ownerOf(pv) == "" && phase == corev1.VolumeAvailable:
		case ownerOf(pv) != "" && w.claimWith(ref.UID) != nil &&
			(phase == corev1.VolumeBound || deleting(w.claimWith(ref.UID)) || deleting(pv)):
		case ownerOf(pv) != "" && w.claimWith(ref.UID) != nil && isHostile(w.claimWith(ref.UID)):
			// It has spoiled its own claim.
		case ref != nil && phase == corev1.VolumeReleased &&
			(!deleting(pv) && !reclaimed(pv) || w.mayBeUsed(pv) || len(w.keptBy(pv)) > 0):
		default:
			return fmt.Errorf("volume %s stays %s", pv.Name, phase)
		}
	}
	return nil
}

func reclaimed(pv *corev1.PersistentVolume) bool {
	return pv.Spec.StorageClassName == staticClass ||
		pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
}

// mayBeUsed reports whether a pod names a released volume's claim, so that nothing but time tells that it never had it.
func (w *world) mayBeUsed(pv *corev1.PersistentVolume) bool {
	return slices.ContainsFunc(w.podsNaming(pv.Spec.ClaimRef.Namespace, pv.Spec.ClaimRef.Name),
		func(pod *corev1.Pod) bool { return !ended(pod) })
}

// wanting returns the pods that need a disk or a share.
func (w *world) wanting(storage *storage) []*corev1.Pod {
	return filter(w.pods(), func(pod *corev1.Pod) bool {
		return pod.Spec.NodeName != "" && !ended(pod) && slices.ContainsFunc(w.volumesOf(pod),
			func(pv *corev1.PersistentVolume) bool { return w.storageOf(pv) == storage })
	})
}

func (w *world) podsAtRest() error {
	for _, pod := range w.pods() {
		pv := w.volumeOf(pod)
		switch {
		case pod.Spec.NodeName == "" || ended(pod) || pv == nil || deleting(w.claimOf(pod)):
		case w.dead(pod.Spec.NodeName) && pod.Status.Phase == corev1.PodRunning && !w.onShare[pod.UID]:
			return fmt.Errorf("pod %s stays on a dead machine", pod.Name)
		case w.dead(pod.Spec.NodeName):
		case len(w.podsMounting(w.storageOf(pv))) == 0:
			return fmt.Errorf("pod %s could run", pod.Name)
		}
	}
	return nil
}

func (w *world) disksAtRest() error {
	for _, d := range filter(w.cloud.disks, (*disk).exists) {
		wanted := len(w.wanting(w.storages[string(d.id)])) > 0
		switch {
		case d.made && !d.named, d.releasedForDeletion &&
			!slices.ContainsFunc(w.volumes(), func(pv *corev1.PersistentVolume) bool { return w.storageOf(pv).disk == d }):
			return fmt.Errorf("disk %s has leaked, which breaks P7 too", d.id)
		case d.holder().Instance != "" && !wanted:
			return fmt.Errorf("disk %s stays on %s", d.id, d.holder().Instance)
		}
	}
	for _, va := range w.attachments() {
		needs := func(pod *corev1.Pod) bool { return pod.Spec.NodeName == va.Spec.NodeName }
		if deleting(va) || !slices.ContainsFunc(w.wanting(w.storages[string(w.diskOf(va).id)]), needs) {
			return fmt.Errorf("%s is left", title(va))
		}
	}
	return nil
}
