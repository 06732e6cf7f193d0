package recycle

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
)

// Decide returns the next step of a PV's recycling. Step numbers in comments refer to docs/concepts/recycling.md.
func Decide(s Snapshot, now time.Time) engine.Step {
	switch {
	case s.damaged != nil:
		return s.waitFor(s.describe(reason.RecycleRefused, "cannot be recycled: %v", s.damaged).
			WithFix("Make sure that no scrub pod of this volume is running. Then remove the annotation: "+
				"kubectl annotate pv %s %s-", terminal.ShellWord(s.pv.Name), volume.AnnRecycling))
	case len(s.leftovers) > 0:
		return engine.Delete(s.leftovers[0],
			reason.Recycling.Withf("%s is left from a recycling that is over", cache.RefOf(s.leftovers[0])))
	case s.scrub.Name == "":
		return s.decideIdle()
	case s.claim != nil && !isScrubClaimOf(s.claim, s.pv.Name):
		return s.waitFor(s.describe(reason.RecycleRefused,
			"cannot be recycled: claim %q has the name of its scrub claim, but is not for this volume", s.scrub).
			WithFix("If nobody needs that claim, delete it: kubectl delete pvc %s -n %s",
				terminal.ShellWord(s.scrub.Name), terminal.ShellWord(s.scrub.Namespace)))
	case !volume.ScrubInProgress(s.pv):
		return s.beginRecycling(now)
	case s.pod != nil:
		return s.followPod(now)
	case s.pv.Annotations[annPod] != "":
		return s.handleMissingPod(now)
	case s.scrubbed() || s.cancelReason() != "":
		return s.finishRecycling()
	default:
		return s.attemptScrub(now)
	}
}

func (s Snapshot) decideIdle() engine.Step {
	if s.pv == nil || !annotated(s.pv) {
		return engine.Done(reason.Settled.Withf("there is nothing to recycle"))
	}
	why := s.describe(reason.RecycleCancelled, "is no longer to be recycled. Nothing was erased")
	return s.patchVolume(why, clearAnnotations).WithEvent(s.pv)
}

// beginRecycling refuses a PV that cannot be scrubbed, and starts the delay. The delay starts when the PV is first seen
// to be due for recycling, so a PV that is annotated long after its release still gets the full delay.
func (s Snapshot) beginRecycling(now time.Time) engine.Step {
	if refusal := s.refusal(); refusal != "" {
		return s.waitForOperator(s.describe(reason.RecycleRefused, "cannot be recycled: %s", refusal).
			WithFix("Empty the volume by hand, set its reclaim policy to Retain, and remove its annotation %s if it has one. "+
				"Then offer it to new claims: moorage release %s --to-any", volume.AnnReclaim, terminal.ShellWord("pv/"+s.pv.Name)))
	}
	var releasedAt time.Time
	if at := s.pv.Status.LastPhaseTransitionTime; at != nil {
		releasedAt = at.Time
	}
	if s.settings.Delay > 0 && !notBefore(s.pv).After(releasedAt) {
		if releasedAt.After(now) {
			now = releasedAt // The API server's clock is ahead.
		}
		why := s.describe(reason.RecycleDelayed, "keeps its data for %s", s.settings.Delay)
		return s.patchVolume(why, func(pv *corev1.PersistentVolume) {
			clearAnnotations(pv)
			annotate(pv, annAfter, formatTime(now.Add(s.settings.Delay)))
		})
	}
	return s.attemptScrub(now)
}

// attemptScrub takes the PV from step 0 to the creation of the scrub pod. It starts over if somebody deletes the scrub
// claim.
func (s Snapshot) attemptScrub(now time.Time) engine.Step {
	if after := notBefore(s.pv); now.Before(after) {
		return s.waitUntil(after)
	}
	reservedForScrub := s.claim != nil && s.pv.Spec.ClaimRef.UID == s.claim.UID
	wait, held := s.waitIfHeld()
	switch limit := s.settings.Concurrency; {
	case held && s.claim != nil && !reservedForScrub && s.claim.DeletionTimestamp == nil:
		// The PV may stay in use for months, and its scrub claim would use up a --scrub-concurrency slot all that time.
		return engine.Delete(s.claim, s.describe(reason.Recycling, "is held again, and gives up its scrub claim for now"))
	case held:
		return wait
	case s.claim != nil && s.claim.DeletionTimestamp != nil:
		return s.wait(reason.RecycleWaiting, "waits for its old scrub claim %q to be deleted", s.scrub)
	case s.claim == nil && s.otherClaims >= limit, (s.claim == nil || reservedForScrub) && s.otherPods >= limit:
		return s.wait(reason.RecycleWaiting, "waits for its turn to be scrubbed: --scrub-concurrency is %d", limit)
	case !reservedForScrub && len(s.unreadHolders) > 0:
		return engine.Read(s.unreadHolders...) // Step 0 (P2).
	case s.claim == nil:
		return s.createScrubObject(s.newClaim(), now) // Step 1.
	case !reservedForScrub:
		// Step 2. From here on no other claim can get the PV, and a concurrent attempt to hand the PV to a claim fails.
		why := s.describe(reason.Recycling, "goes to its scrub claim %q", s.scrub)
		return s.patchVolume(why, func(pv *corev1.PersistentVolume) {
			clearAnnotations(pv)
			s.record.store(pv)
			pv.Spec.ClaimRef = volume.ClaimRef(s.claim.Namespace, s.claim.Name, s.claim.UID)
		}).WithEvent(s.pv)
	case !s.bound():
		return s.wait(reason.Recycling, "waits to be bound to its scrub claim %q", s.scrub)
	default:
		return s.createScrubObject(s.newPod(), now) // Step 3.
	}
}

// waitIfHeld returns a wait step and true if something else may be using the PV (P2).
func (s Snapshot) waitIfHeld() (engine.Step, bool) {
	switch {
	case len(s.holders) > 0:
		why := s.describe(reason.RecycleWaiting, "is not scrubbed while %s", s.holders.Cause())
		return s.waitFor(why.WithFix("%s", s.holders.Fix())), true
	case s.stockPod != nil:
		return s.waitForStock(), true
	default:
		return engine.Step{}, false
	}
}

// createScrubObject creates the scrub claim or pod. If that creation has just failed, it records the error instead.
func (s Snapshot) createScrubObject(obj cache.Object, now time.Time) engine.Step {
	step := engine.Create(obj, s.describe(reason.Recycling, "gets %s", cache.RefOf(obj)))
	if s.failed == nil || s.failed.Step.String() != step.String() {
		return step
	}
	return s.failAttempt(fmt.Sprintf("%s could not be created: %v", cache.RefOf(obj), s.failed.Err), now)
}

// failAttempt records a failed attempt. The attempt's pod, if there was one, must have stopped.
func (s Snapshot) failAttempt(message string, now time.Time) engine.Step {
	return s.patchVolume(s.whyFailed(message), func(pv *corev1.PersistentVolume) {
		delete(pv.Annotations, annPod)
		noteFailure(pv, message, now)
	}).WithEvent(s.pv)
}

// finishRecycling runs once no scrub pod is left. It deletes the scrub claim before changing the PV's claimRef.
// Otherwise the binder would bind the PV to the scrub claim again.
func (s Snapshot) finishRecycling() engine.Step {
	cause := s.cancelReason()
	switch {
	case len(s.unreadOwn) > 0:
		return engine.Read(s.unreadOwn...) // P3.
	case s.claim != nil && s.claim.DeletionTimestamp == nil:
		return engine.Delete(s.claim, s.describe(reason.Recycling, "needs its scrub claim no more")) // Step 5.
	case s.claim != nil:
		return s.wait(reason.Recycling, "waits for its scrub claim %q to be deleted", s.scrub)
	case cause != "":
		return s.cancelRecycling(cause)
	case s.stockPod != nil:
		return s.waitForStock()
	default:
		// Step 6.
		why := s.describe(reason.Recycled, "is empty and available again: the data of claim %q (%s) is erased",
			s.record.Namespace+"/"+s.record.Claim, s.record.UID)
		return s.patchVolume(why, func(pv *corev1.PersistentVolume) { s.record.restoreClaimRef(pv, true) }).WithEvent(s.pv)
	}
}

func (s Snapshot) cancelRecycling(cause string) engine.Step {
	why := s.describe(reason.RecycleCancelled, "is not recycled, because %s. Nothing was erased", cause)
	if s.record.Started {
		why = s.describe(reason.RecycleInterrupted,
			"is not recycled, because %s. Its scrub had been started, so some or all of its data may be gone", cause).
			WithFix("Check the files on volume %q before you use it again", s.pv.Name)
	}
	if s.claimRefChanged() {
		return s.patchVolume(why, clearAnnotations).WithEvent(s.pv)
	}
	return s.patchVolume(why, func(pv *corev1.PersistentVolume) { s.record.restoreClaimRef(pv, false) }).WithEvent(s.pv)
}

// cancelReason says why a recycling that is in progress must not go on, or is "".
func (s Snapshot) cancelReason() string {
	switch {
	case s.claimRefChanged():
		return "somebody changed its claimRef"
	case s.pv.DeletionTimestamp != nil:
		return "it is being deleted"
	case !s.shouldRecycle():
		return "its policy or its annotation " + volume.AnnReclaim + " has changed"
	case s.scrubbed() || s.pod != nil && !gated(s.pod):
		return "" // The pod is pinned to its node, so changes to other nodes no longer matter.
	default:
		return s.refusal()
	}
}

func (s Snapshot) claimRefChanged() bool {
	ref := s.pv.Spec.ClaimRef
	return ref == nil || ref.Namespace != s.scrub.Namespace || ref.Name != s.scrub.Name
}

func (s Snapshot) bound() bool {
	return volume.Paired(s.claim, s.pv) && s.claim.Status.Phase == corev1.ClaimBound && s.claim.DeletionTimestamp == nil
}

func (s Snapshot) scrubbed() bool {
	return !s.claimRefChanged() && s.pv.Spec.ClaimRef.UID != "" &&
		s.pv.Annotations[annScrubbed] == string(s.pv.Spec.ClaimRef.UID)
}
