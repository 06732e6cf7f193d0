package check

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/undelete"
)

// This file is about the data of deleted claims, which undelete keeps.

// Kept returns the deleted claims of one name whose data is kept, the oldest first.
func (c *Checker) Kept(namespace, name string) []holding.Deleted {
	return c.keptByName(namespace)[name]
}

func deadlineOf(d holding.Deleted) string { return d.Until().UTC().Format(time.RFC3339) }

func describeKept(d holding.Deleted) string {
	return fmt.Sprintf("claim %q was deleted, and its data is kept until %s", d.Claim.Key(), deadlineOf(d))
}

// dataKept is for a deleted claim, its holding claim or their volume.
func (s subject) dataKept(d holding.Deleted) *finding {
	return s.newFinding(diagnosis.Idle, reason.DataKept.Withf("%s", describeKept(d))).
		fix("To restore the claim, run the command below. Otherwise its volume is erased at that time").run(d.Command())
}

func (s claimSubject) isHolding() bool { return holding.Is(s.Own, s.claim) && holding.Holds(s.claim) }

func claimHoldsVolume(s claimSubject) *finding {
	if !s.Limited && !volume.Paired(s.claim, s.pv) {
		return nil
	}
	return s.heldBy(s.claim)
}

// heldBy is the finding for a holding claim, or for its volume.
func (s subject) heldBy(held *corev1.PersistentVolumeClaim) *finding {
	d, err := holding.Of(held)
	deleted := s.from(lastLifecycleChange(held))
	switch {
	case err != nil && held.DeletionTimestamp != nil:
		return s.offerRemoval(deleted.stuck(undelete.WhyDamaged(held, err)), held)
	case err != nil:
		return deleted.stuck(undelete.WhyDamaged(held, err))
	case held.DeletionTimestamp != nil && !s.MoorageMayRun():
		// No leader is left to end the window, as when Moorage's namespace is being deleted.
		f := s.offerRemoval(deleted.stuck(undelete.WhyStillHolding(d)), held)
		return f.fix("Choose one of three. To restore the deleted claim, run: %s. To erase its data, run: %s. "+
			"To keep only the volume, remove the finalizer %s from the holding claim. %s",
			d.Command(), d.PurgeCommand(), holding.KeptFinalizer, f.Action)
	case s.Now.Sub(d.Until()) > s.Patience && !s.Pause().Holds(s.Now):
		return s.from(d.Until()).because(reason.ControllerBehind.Withf(
			"the undelete window of deleted claim %q has ended, but its volume is still kept", d.Claim.Key())).
			orCheckRunning(s.moorage())
	default:
		return s.dataKept(d)
	}
}

// claimHoldsNothing is patient, because a holding claim is bound a moment after it is created.
func claimHoldsNothing(s claimSubject) *finding {
	why := reason.ControllerBehind.Withf("holding claim %q keeps no volume, because no volume is bound to it",
		s.claim.Name)
	f := s.offerRemoval(s.because(why), s.claim).lastResort("", "")
	if f.Next == "" {
		return f
	}
	return f.fix("Delete the holding claim. That erases no data").
		run(f.Next + " && " + command("kubectl delete", s.object) + " --ignore-not-found")
}

// annEarlierDataDismissed is set by an operator on a claim that replaces a deleted claim, to confirm that the earlier
// data is not needed. The value lists the kept volumes, separated by commas. It ends the alert, and erases nothing.
const annEarlierDataDismissed = volume.Prefix + "earlier-data-dismissed"

// claimReplacesDeleted finds a pod on a new, empty disk while the disk with its data counts down to erasure.
func claimReplacesDeleted(s claimSubject) *finding {
	kept := s.Kept(s.claim.Namespace, s.claim.Name)
	if len(kept) == 0 || s.pv == nil {
		return nil
	}
	pod := findFirst(SortedByName(s.pods()), isUnfinished)
	i := slices.IndexFunc(kept, func(d holding.Deleted) bool { return s.Supersedes(s.pv, d) && !s.hasDismissed(d) })
	if pod == nil || i < 0 {
		return nil
	}
	d := kept[i]
	f := s.from(d.Holding.CreationTimestamp.Time).stuck(reason.EarlierDataKept.Withf(
		"pod %q uses a new claim %q that does not have the data of the deleted claim of that name. "+
			"That data is on volume %q, which is erased at %s",
		pod.Name, s.claim.Name, d.Holding.Spec.VolumeName, deadlineOf(d)))
	var volumes []string
	for _, d := range kept {
		volumes = append(volumes, d.Holding.Spec.VolumeName)
	}
	dismiss := "If the earlier data may be erased at that time, dismiss this finding: " +
		command("kubectl annotate", s.object) +
		" --overwrite " + terminal.ShellWord(annEarlierDataDismissed+"="+strings.Join(volumes, ","))
	restore := command("moorage undelete", s.undeleteTarget(pod)) + " --replace"
	if len(kept) > 1 {
		restore += " --volume " + d.Holding.Spec.VolumeName
	}
	if !hasController(pod) {
		return f.fix("The new volume is kept, and nothing is merged. To get the earlier data back, delete pod %q, and then "+
			"run: %s. %s", pod.Name, restore, dismiss)
	}
	const effect = "The command under Run restarts the workload's pods on the earlier data. " +
		"What they wrote to the new volume stays on that volume, and is not merged"
	if budget := s.Details.BudgetAgainstStoppingAll(pod); budget != "" {
		return f.fix("%s. It stops all those pods at once, although PodDisruptionBudget %q forbids that. %s",
			effect, budget, dismiss).run(restore + " --evict --disable-eviction")
	}
	return f.fix("%s. %s", effect, dismiss).run(restore + " --evict")
}

// Supersedes is false for the volume of a claim that has already been restored, which is older than the kept volume.
func (c *Checker) Supersedes(pv *corev1.PersistentVolume, d holding.Deleted) bool {
	kept := c.Volumes.Get("", d.Holding.Spec.VolumeName)
	return kept.CreationTimestamp.Before(&pv.CreationTimestamp) ||
		!pv.CreationTimestamp.Before(&d.Holding.CreationTimestamp)
}

func (s claimSubject) hasDismissed(d holding.Deleted) bool {
	names := strings.FieldsFunc(s.claim.Annotations[annEarlierDataDismissed], func(r rune) bool {
		return r == ',' || r <= ' '
	})
	return slices.Contains(names, d.Holding.Spec.VolumeName)
}

// undeleteTarget is the pod's workload, because undelete restores all the claims of a workload together.
func (s claimSubject) undeleteTarget(pod *corev1.Pod) diagnosis.Object {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == "StatefulSet" {
		return diagnosis.Object{Kind: diagnosis.StatefulSet, Namespace: pod.Namespace, Name: owner.Name}
	}
	if workload, _ := s.WorkloadsIn(pod.Namespace).Owner(pod); workload.Kind == diagnosis.Deployment {
		return workload.Object
	}
	return s.object
}

// RetainedBefore returns a Released PV with the data of an earlier claim of the same name, or nil.
func (c *Checker) RetainedBefore(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolume {
	return findFirst(c.VolumesNaming(claim.Namespace, claim.Name), func(pv *corev1.PersistentVolume) bool {
		return isRetainedForItsClaim(pv) && pv.Spec.ClaimRef.UID != claim.UID &&
			claim.Spec.VolumeName != "" && pv.Name != claim.Spec.VolumeName
	})
}

// isRetainedForItsClaim is false for a PV that a move or an undelete has set aside.
func isRetainedForItsClaim(pv *corev1.PersistentVolume) bool {
	return volume.Released(pv) && volume.Retained(pv) &&
		pv.Annotations[moving.AnnMovedFrom] == "" && pv.Annotations[moving.AnnMove] == ""
}
