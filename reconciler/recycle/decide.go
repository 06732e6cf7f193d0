package recycle

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// Decide returns the next step of a volume's recycling. The numbers are those of the steps in
// docs/concepts/recycling.md.
func Decide(s Snapshot, now time.Time) engine.Step {
	switch {
	case s.damaged != nil:
		return s.wait(reason.RecycleRefused, "cannot be recycled: %v. Once no scrub pod of it runs, remove that annotation",
			s.damaged)
	case len(s.leftovers) > 0:
		return engine.Delete(s.leftovers[0],
			reason.Recycling.Withf("%s is left from a recycling that is over", cache.RefOf(s.leftovers[0])))
	case s.scrub.Name == "":
		return s.idle()
	case s.claim != nil && !isScrubClaimOf(s.claim, s.pv.Name):
		return s.wait(reason.RecycleRefused,
			"cannot be recycled: claim %q has the name of its scrub claim, but is not for this volume. Delete that claim",
			s.scrub)
	case !volume.ScrubInProgress(s.pv):
		return s.begin(now)
	case s.pod != nil:
		return s.followPod(now)
	case s.pv.Annotations[annPod] != "":
		return s.missingPod(now)
	case s.scrubbed() || s.cancelReason() != "":
		return s.finish()
	default:
		return s.attempt(now)
	}
}

func (s Snapshot) idle() engine.Step {
	if s.pv == nil || !annotated(s.pv) {
		return engine.Done(reason.Settled.Withf("there is nothing to recycle"))
	}
	return s.patch(s.describe(reason.RecycleCancelled, "is no longer to be recycled. Nothing was erased"),
		clearAnnotations).WithEvent(s.pv)
}

// begin refuses what cannot be scrubbed, and starts the delay. That runs from when the volume is first seen to be due,
// so one that is annotated long after its release gets the whole of it too.
func (s Snapshot) begin(now time.Time) engine.Step {
	if refusal := s.refusal(); refusal != "" {
		return s.block(s.describe(reason.RecycleRefused, "cannot be recycled: %s. "+
			"Empty it by hand, set its policy to Retain with no annotation %s, and run: moorage release pv/%s --to-any",
			refusal, volume.AnnReclaim, s.pv.Name))
	}
	var releasedAt time.Time
	if at := s.pv.Status.LastPhaseTransitionTime; at != nil {
		releasedAt = at.Time
	}
	if s.settings.Delay > 0 && !notBefore(s.pv).After(releasedAt) {
		if releasedAt.After(now) {
			now = releasedAt // The API server's clock is ahead.
		}
		return s.patch(s.describe(reason.RecycleDelayed, "keeps its data for %s", s.settings.Delay),
			func(pv *corev1.PersistentVolume) {
				clearAnnotations(pv)
				annotate(pv, annAfter, stamp(now.Add(s.settings.Delay)))
			})
	}
	return s.attempt(now)
}

// attempt takes the volume from step 0 to the creation of the pod. It starts over if somebody deletes the scrub claim.
func (s Snapshot) attempt(now time.Time) engine.Step {
	if after := notBefore(s.pv); now.Before(after) {
		return s.waitUntil(after)
	}
	pointed := s.claim != nil && s.pv.Spec.ClaimRef.UID == s.claim.UID
	wait, held := s.held()
	switch limit := s.settings.Concurrency; {
	case held && s.claim != nil && !pointed && s.claim.DeletionTimestamp == nil:
		// A holder can stay for months, and the claim would keep another volume from its turn.
		return engine.Delete(s.claim, s.describe(reason.Recycling, "is held again, and gives up its scrub claim for now"))
	case held:
		return wait
	case s.claim != nil && s.claim.DeletionTimestamp != nil:
		return s.wait(reason.RecycleWaiting, "waits for its deleted scrub claim %q to go, to make a new one", s.scrub)
	case s.claim == nil && s.otherClaims >= limit, (s.claim == nil || pointed) && s.otherPods >= limit:
		return s.wait(reason.RecycleWaiting, "waits for its turn to be scrubbed: --scrub-concurrency is %d", limit)
	case !pointed && len(s.unreadHolders) > 0:
		return engine.Read(s.unreadHolders...) // Step 0 (P2).
	case s.claim == nil:
		return s.create(s.newClaim(), now) // Step 1.
	case !pointed:
		// Step 2. From here on no other claim can get the volume, and a hand-back that raced this write fails.
		return s.patch(s.describe(reason.Recycling, "goes to its scrub claim %q", s.scrub),
			func(pv *corev1.PersistentVolume) {
				clearAnnotations(pv)
				s.record.store(pv)
				pv.Spec.ClaimRef = volume.ClaimRef(s.claim.Namespace, s.claim.Name, s.claim.UID)
			}).WithEvent(s.pv)
	case !s.bound():
		return s.wait(reason.Recycling, "waits to be bound to its scrub claim %q", s.scrub)
	default:
		return s.create(s.newPod(), now) // Step 3.
	}
}

// held returns a wait if something else may use the volume (P2).
func (s Snapshot) held() (engine.Step, bool) {
	switch {
	case len(s.holders) > 0:
		return s.wait(reason.RecycleWaiting, "is not scrubbed while %s", s.holders), true
	case s.stockPod != nil:
		return s.waitForStock(), true
	default:
		return engine.Step{}, false
	}
}

// create makes the scrub claim or pod. If that has just failed, it writes the error down instead.
func (s Snapshot) create(obj cache.Object, now time.Time) engine.Step {
	step := engine.Create(obj, s.describe(reason.Recycling, "gets %s", cache.RefOf(obj)))
	if s.failed == nil || s.failed.Step.String() != step.String() {
		return step
	}
	return s.fail(fmt.Sprintf("%s could not be created: %v", cache.RefOf(obj), s.failed.Err), now)
}

// fail ends an attempt whose pod, if it had one, has stopped.
func (s Snapshot) fail(message string, now time.Time) engine.Step {
	return s.patch(s.failure(message), func(pv *corev1.PersistentVolume) {
		delete(pv.Annotations, annPod)
		noteFailure(pv, message, now)
	}).WithEvent(s.pv)
}

// finish is reached once no pod is left. The claim must go before claimRef changes, or the binder would bind it again.
func (s Snapshot) finish() engine.Step {
	cause := s.cancelReason()
	switch {
	case len(s.unreadOwn) > 0:
		return engine.Read(s.unreadOwn...) // P3.
	case s.claim != nil && s.claim.DeletionTimestamp == nil:
		return engine.Delete(s.claim, s.describe(reason.Recycling, "needs its scrub claim no more")) // Step 5.
	case s.claim != nil:
		return s.wait(reason.Recycling, "waits for its scrub claim %q to go", s.scrub)
	case cause != "":
		return s.cancel(cause)
	case s.stockPod != nil:
		return s.waitForStock()
	default:
		// Step 6.
		why := s.describe(reason.Recycled, "is empty and on offer again: the data of claim %q (%s) is erased",
			s.record.Namespace+"/"+s.record.Claim, s.record.UID)
		return s.patch(why, func(pv *corev1.PersistentVolume) { s.record.restoreClaimRef(pv, true) }).WithEvent(s.pv)
	}
}

func (s Snapshot) cancel(cause string) engine.Step {
	why := s.describe(reason.RecycleCancelled, "is not recycled, because %s. Nothing was erased", cause)
	if s.record.Started {
		why = s.describe(reason.RecycleInterrupted,
			"is not recycled, because %s. Its scrub had been started, so some or all of its data may be gone", cause)
	}
	if s.taken() {
		return s.patch(why, clearAnnotations).WithEvent(s.pv)
	}
	return s.patch(why, func(pv *corev1.PersistentVolume) { s.record.restoreClaimRef(pv, false) }).WithEvent(s.pv)
}

// cancelReason says why a recycling that is in progress must not go on, or is "".
func (s Snapshot) cancelReason() string {
	switch {
	case s.taken():
		return "somebody changed its claimRef"
	case s.pv.DeletionTimestamp != nil:
		return "it is being deleted"
	case !s.wanted():
		return "its policy or its annotation " + volume.AnnReclaim + " has changed"
	case s.scrubbed() || s.pod != nil && !gated(s.pod):
		return "" // The pod is pinned to its node, so other nodes may come and go.
	default:
		return s.refusal()
	}
}

func (s Snapshot) taken() bool {
	ref := s.pv.Spec.ClaimRef
	return ref == nil || ref.Namespace != s.scrub.Namespace || ref.Name != s.scrub.Name
}

func (s Snapshot) bound() bool {
	return volume.Paired(s.claim, s.pv) && s.claim.Status.Phase == corev1.ClaimBound && s.claim.DeletionTimestamp == nil
}

func (s Snapshot) scrubbed() bool {
	return !s.taken() && s.pv.Spec.ClaimRef.UID != "" && s.pv.Annotations[annScrubbed] == string(s.pv.Spec.ClaimRef.UID)
}
