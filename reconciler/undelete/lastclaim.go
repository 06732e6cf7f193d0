package undelete

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/savedclaim"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

const lastClaimWorkers = 2

// volumeKey is a PV, with the namespace of its claimRef.
type volumeKey struct{ namespace, name string }

func (k volumeKey) String() string { return k.name }

type lastClaimSnapshot struct {
	pv *corev1.PersistentVolume
	// claim is nil unless it is paired with the PV.
	claim *corev1.PersistentVolumeClaim
	// stored is the PV's annotation, and wanted is what the annotation should be. Each may be "". describesClaim says that
	// the stored record is for this claim.
	stored, wanted string
	describesClaim bool
	// turn is the earliest time for an update of a record that describes the claim.
	turn time.Time
}

// saveLastClaims keeps moving.LastClaim current on each Retain PV until ctx ends. It has its own workers, so that it
// never delays the hand-over of a deleted claim's volume.
func saveLastClaims(ctx context.Context, env duty.Env) {
	api, turns := env.API, newUpdateTurns()
	controller := engine.New(env.Env, engine.Spec[volumeKey, lastClaimSnapshot]{
		Name: "last-claim", Workers: lastClaimWorkers, Decide: decideLastClaim,
		Tenant: func(k volumeKey) string { return k.namespace },
		Gather: func(k volumeKey, _ engine.Pass) lastClaimSnapshot {
			return gatherLastClaim(api.Cluster, env.Settings.Namespace, k, turns)
		},
		AfterStep: func(k volumeKey, step engine.Step) {
			if step.Verb != engine.VerbWait {
				turns.release(k)
			}
		},
	})
	wake := func(pv *corev1.PersistentVolume) {
		if pv != nil && volume.WasBound(pv) &&
			(volume.Retained(pv) || metav1.HasAnnotation(pv.ObjectMeta, moving.AnnLastClaim)) {
			controller.Wake(volumeKey{pv.Spec.ClaimRef.Namespace, pv.Name})
		}
	}
	api.Claims.Changes(ctx, func(claim *corev1.PersistentVolumeClaim) {
		if pv := api.Volumes.Get("", claim.Spec.VolumeName); volume.Paired(claim, pv) {
			wake(pv)
		}
	})
	api.Volumes.Each(ctx, wake)
	controller.Run(ctx)
}

func gatherLastClaim(c *cache.Cluster, own string, k volumeKey, turns *updateTurns) lastClaimSnapshot {
	s := lastClaimSnapshot{pv: c.Volumes.Get("", k.name)}
	if s.pv == nil || s.pv.Spec.ClaimRef == nil {
		return s
	}
	claim := c.Claims.Get(k.namespace, s.pv.Spec.ClaimRef.Name)
	if !volume.Paired(claim, s.pv) || holding.Is(own, claim) {
		return s // An abandoned undelete saves the user's claim on a PV that still has its holding claim.
	}
	s.claim, s.stored, s.describesClaim = claim, s.pv.Annotations[moving.AnnLastClaim], moving.LastClaimOf(s.pv) != nil
	if volume.Retained(s.pv) && isBoundAndLive(claim) && !isExempt(c, own, claim) {
		var blank corev1.PersistentVolume
		moving.LastClaim{Owner: moving.OwnerOf(savedclaim.Of(claim), claim.UID, s.pv), BoundTo: claim.UID}.Write(&blank)
		s.wanted = blank.Annotations[moving.AnnLastClaim]
	}
	if s.describesClaim && s.wanted != s.stored {
		s.turn = turns.reserve(k, time.Now())
	}
	return s
}

func isBoundAndLive(claim *corev1.PersistentVolumeClaim) bool {
	return claim.Status.Phase == corev1.ClaimBound && claim.DeletionTimestamp == nil
}

func decideLastClaim(s lastClaimSnapshot, now time.Time) engine.Step {
	switch {
	case s.claim == nil, s.describesClaim && !isBoundAndLive(s.claim):
		// This is when moorage undelete needs the record.
		return engine.Done(reason.Settled.Withf("the volume has no live claim"))
	case metav1.HasAnnotation(s.pv.ObjectMeta, moving.AnnMove):
		// The policy Retain may be the command's, and is then only temporary.
		return engine.Done(reason.Moving.Withf("a move or an undelete of volume %q is in progress", s.pv.Name))
	case s.wanted == s.stored:
		return engine.Done(reason.Settled.Withf("the saved claim of volume %q is current", s.pv.Name))
	case now.Before(s.turn):
		return engine.WaitUntil(s.turn, reason.Settled.Withf(
			"the saved claim of volume %q is updated later, because the claims of its namespace change often", s.pv.Name))
	case s.wanted == "":
		return engine.Patch(s.pv, reason.Settled.Withf("volume %q needs no saved claim", s.pv.Name),
			func(pv *corev1.PersistentVolume) { delete(pv.Annotations, moving.AnnLastClaim) })
	default:
		why := reason.Settled.Withf("saving claim %q on volume %q, for moorage undelete", s.claim.Name, s.pv.Name)
		save := engine.Patch(s.pv, why, func(pv *corev1.PersistentVolume) {
			metav1.SetMetaDataAnnotation(&pv.ObjectMeta, moving.AnnLastClaim, s.wanted)
		})
		if last := moving.LastClaimOf(s.pv); last != nil && last.Owner.Policy != s.pv.Spec.PersistentVolumeReclaimPolicy {
			// An undo has saved the policy to restore. It has deleted the claim too, which the cache may not show yet.
			return save.RestingOn(cache.RefOf(s.claim))
		}
		return save
	}
}
