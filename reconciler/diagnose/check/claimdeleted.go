package check

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/internal/volumesnapshot"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

// deletedClaimChecks are for a claim that is Terminating.
var deletedClaimChecks = []check[claimSubject]{
	{name: "deleted while in use", when: claimSubject.isDeleted, find: claimDeletedInUse},
	{name: "kept by a finished pod", when: claimSubject.isDeleted, find: claimKeptByFinishedPod},
	{name: "kept by a stopping pod", when: claimSubject.isDeleted, find: claimKeptByStoppingPod},
	{name: "kept by Moorage", when: claimSubject.isDeleted, find: claimKeptOnlyByMoorage},
	{
		name: "kept for a snapshot", when: claimSubject.isSnapshotProtected, needs: needs{facts.NeedSnapshots},
		find: claimKeptBySnapshot,
	},
	{name: "kept for a clone", when: claimSubject.isDeleted, find: claimKeptByClone},
	{name: "kept by a finalizer", when: claimSubject.isDeleted, find: claimKeptByFinalizer},
}

func (s claimSubject) isDeleted() bool { return s.claim.DeletionTimestamp != nil }

func (s claimSubject) isSnapshotProtected() bool {
	return s.isDeleted() && slices.Contains(s.claim.Finalizers, volume.SnapshotProtection)
}

// findKeeper returns a pod for which Kubernetes keeps the claim, or nil.
func (s claimSubject) findKeeper(matches func(*corev1.Pod) bool) *corev1.Pod {
	if !slices.Contains(s.claim.Finalizers, volume.ClaimProtection) {
		return nil
	}
	return findFirst(SortedByName(s.pods()), func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" && matches(pod) })
}

// keepsData reports whether the claim can go with no loss.
func (s claimSubject) keepsData() bool {
	return s.claim.Spec.VolumeName == "" || s.pv != nil && volume.Retained(s.pv)
}

// offerDeletion offers the command that lets a deleted claim go. It is safe only if the data stays.
func (s claimSubject) offerDeletion(f *finding, line, step string) *finding {
	if s.keepsData() {
		return f.fix("%s. The deletion then finishes, and erases no data", step).run(line)
	}
	if s.pv == nil {
		return f.fix("%s only if the data of claim %q may be erased. %s", step, s.claim.Name, askAdministrator(s.object)).
			lastResort(line, "This lets the deletion finish. Volume %q is then erased, unless its policy is Retain",
				s.claim.Spec.VolumeName)
	}
	outcome := "is then erased"
	if window := s.undeleteWindow(); window > 0 {
		outcome = "is then kept for " + duration.HumanDuration(window) + ", and erased after that"
	}
	return f.fix("The volume of claim %q does not have the policy Retain. %s, but to keep the data, "+
		"set the volume to Retain first: %s && %s", s.claim.Name, step, retainCommand(s.pv), line).
		lastResort(line, "This finishes the deletion without Retain. Volume %q %s", s.pv.Name, outcome)
}

func claimDeletedInUse(s claimSubject) *finding {
	pod := s.findKeeper(func(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil && !volume.Ended(pod) })
	if pod == nil {
		return nil
	}
	restore := volume.HowToReserve(s.claim.Spec.VolumeName)
	if hasController(pod) {
		restore = "To undo the deletion, and restart the pod on its data, run this before the pod stops: " +
			command("moorage undelete", s.object) + " --evict"
	}
	cause := fmt.Sprintf("claim %q was deleted while pod %q uses it, and goes when that pod stops", s.claim.Name, pod.Name)
	finish := fmt.Sprintf("If the deletion is intended, stop pod %q", pod.Name)
	switch window := s.undeleteWindow(); {
	case s.keepsData():
		return s.because(reason.ClaimInUse.Withf("%s. Its volume keeps the data", cause)).fix("%s. %s", finish, restore)
	case window > 0:
		return s.stuck(reason.ClaimInUse.Withf("%s. Moorage then keeps its data for %s", cause,
			duration.HumanDuration(window))).
			fix("%s. Within that time, this restores the claim: %s. %s", finish, command("moorage undelete", s.object), restore)
	case s.pv == nil:
		return s.stuck(reason.DataGoesWithPod.Withf(
			"%s. Its data is erased as soon as that pod goes, unless the volume's policy is Retain", cause)).
			fix("Keep pod %q running, and give this advice to a cluster administrator. %s", pod.Name, restore)
	default:
		return s.stuck(reason.DataGoesWithPod.Withf("%s. Its data is erased as soon as that pod goes", cause)).
			fix("Do not stop pod %q yet. First run the command under Run, which sets the volume to Retain, so that its data "+
				"stays. %s", pod.Name, restore).
			run(retainCommand(s.pv))
	}
}

func claimKeptByFinishedPod(s claimSubject) *finding {
	pod := s.findKeeper(func(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil })
	if pod == nil {
		return nil
	}
	why := reason.HeldByFinishedPod.Withf("claim %q cannot be deleted while pod %q exists, although that pod has finished",
		s.claim.Name, pod.Name)
	return s.offerDeletion(s.because(why), deletePodCommand(pod), fmt.Sprintf("Delete pod %q", pod.Name))
}

func claimKeptByStoppingPod(s claimSubject) *finding {
	pod := s.findKeeper(func(*corev1.Pod) bool { return true })
	if pod == nil {
		return nil
	}
	return s.waiting(reason.ClaimInUse.Withf("claim %q was deleted, and goes when pod %q has stopped",
		s.claim.Name, pod.Name))
}

// claimKeptBySnapshot is for the finalizer that stays while any snapshot of the claim is not ready, even one that never
// will be (kubernetes-csi/external-snapshotter#1305).
func claimKeptBySnapshot(s claimSubject) *finding {
	why := s.whyKept(volume.SnapshotProtection)
	remove := removeFinalizersCommand(s.object, s.claim, volume.SnapshotProtection)
	for _, snapshot := range s.snapshotsByClaim(s.claim.Namespace)[s.claim.Name] {
		if volumesnapshot.Ready(&snapshot) {
			continue
		}
		why = why.Withf("%s. The finalizer stays while VolumeSnapshot %q is not ready", why.Message, snapshot.Name)
		if volumesnapshot.ContentName(&snapshot) != "" && s.isSnapshotUnderWay(&snapshot) {
			return s.waiting(why)
		}
		return s.offerDeletion(s.because(why).quoting(volumesnapshot.LastError(&snapshot)),
			command("kubectl delete", diagnosis.ObjectOf(diagnosis.Snapshot, &snapshot))+" && "+remove,
			fmt.Sprintf("Delete the failed VolumeSnapshot %q and remove the finalizer", snapshot.Name))
	}
	return s.offerDeletion(s.because(why.Withf("%s. No snapshot of the claim is being taken", why.Message)), remove,
		"Remove the finalizer")
}

func claimKeptByClone(s claimSubject) *finding {
	if !slices.Contains(s.claim.Finalizers, volume.CloneProtection) {
		return nil
	}
	clone := findFirst(s.ClaimsWithSource(s.claim.Namespace, s.claim.Name),
		func(other *corev1.PersistentVolumeClaim) bool { return volume.ClonedClaim(other) == s.claim.Name })
	if clone == nil {
		return nil
	}
	why := s.whyKept(volume.CloneProtection)
	why = why.Withf("%s. The finalizer stays until claim %q has been cloned from it", why.Message, clone.Name)
	return s.offerDeletion(s.stuckAfter(slowFactor*s.Patience, why), command("kubectl delete", claimObject(clone)),
		fmt.Sprintf("Let the clone finish. If the copy is not wanted, delete claim %q", clone.Name))
}

func claimKeptByFinalizer(s claimSubject) *finding {
	return s.keptByFinalizer(s.claim, "The claim then goes, and its data is erased unless the volume's policy is Retain")
}
