package diagnose

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/bind"
	"moorage.dev/moorage/reconciler/deletion"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/provision"
	"moorage.dev/moorage/reconciler/rebind"
	"moorage.dev/moorage/reconciler/recycle"
)

func (w *Explainer) volumeFinding(pv *corev1.PersistentVolume) diagnosis.Finding {
	about, since := named(diagnosis.Volume, pv), lastLifecycleChange(pv)
	if at := pv.Status.LastPhaseTransitionTime; at != nil {
		since = engine.Latest(since, at.Time)
	}
	if pv.Name == volume.ProbeName {
		if why, stopped := w.stopped(); stopped {
			return w.because(about, why, since)
		}
		return idle(about, "it has no storage, and is there for Moorage to notice kube-controller-manager's binder")
	}
	if f, drifted := w.drifted(pv); drifted {
		return f
	}
	if f, moves := w.unfinishedMove(about, pv); moves {
		return f
	}
	if f, held := w.heldByPause(about, pv); held && (volume.Released(pv) || volume.ScrubInProgress(pv)) {
		return f
	}
	ref := pv.Spec.ClaimRef
	if ref != nil && ref.Namespace == w.Own {
		if held := w.Claims.Get(w.Own, ref.Name); volume.Paired(held, pv) && holding.Is(w.Own, held) {
			return w.holdingFinding(about, held)
		}
	}
	switch {
	case volume.ScrubInProgress(pv) || volume.Released(pv) && volume.BeingRecycled(pv):
		return w.recycling(pv, since)
	case volume.Released(pv) && pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete:
		return w.rejoining(w.deleting(pv, since), pv)
	case pv.DeletionTimestamp != nil:
		return w.volumeTerminating(pv)
	case volume.Released(pv):
		if f, moved := w.leftByMove(about, pv); moved {
			return f
		}
		f := idle(about,
			"its claim is gone, and its policy is Retain: it keeps its data, and binds to no claim until it is handed over")
		f.Next = command("moorage release", about) + " --dry-run"
		last := rebind.ClaimRefOf(pv)
		if claim := w.Claims.Get(last.Namespace, last.Name); claim != nil && w.retainedBefore(claim) != nil {
			f.Next = fmt.Sprintf("%s --volume %s --replace --evict --dry-run",
				command("moorage undelete", named(diagnosis.Claim, claim)), pv.Name)
		}
		return f
	case pv.Status.Phase == corev1.VolumeAvailable && (ref == nil || ref.UID == ""):
		return idle(about, "it waits for a claim")
	case ref != nil && pv.Status.Phase == corev1.VolumeBound && volume.Paired(w.Claims.Get(ref.Namespace, ref.Name), pv):
		if !slices.ContainsFunc(w.podsOf(pv), unfinished) {
			return idle(about, "no pod uses its claim %q, so it is rightly attached to no node", ref.Name)
		}
		return fine(about, "it is bound, and in use")
	case ref != nil && !w.Sees(ref.Namespace):
		return fine(about, "its claim is in a namespace that could not be read")
	default:
		return w.rejoining(w.decided(about, w.binderStep(pv), since), pv)
	}
}

// rejoining mends a volume and a claim that name each other, but for the claim's UID.
func (w *Explainer) rejoining(f diagnosis.Finding, pv *corev1.PersistentVolume) diagnosis.Finding {
	for _, claim := range w.ClaimsNaming(pv.Name) {
		if volume.StaleClaimRef(pv, claim) && !volume.BeingRecycled(pv) {
			return mendedBy(f, volume.RejoinCommand(pv, claim))
		}
	}
	return f
}

// binderStep is what any binder, stock's too, has left to do for a volume.
func (w *Explainer) binderStep(pv *corev1.PersistentVolume) engine.Step {
	key := cache.RefOf(pv)
	if ref := pv.Spec.ClaimRef; ref != nil {
		key = cache.Ref{Kind: cache.Claim, Namespace: ref.Namespace, Name: ref.Name}
	}
	s := w.binder.Gather(key, engine.Pass{})
	s.Mode, s.ClaimConfirmed, s.NamedConfirmed = config.Replace, true, true
	return bind.Decide(s, w.Now)
}

func (w *Explainer) recycling(pv *corev1.PersistentVolume, since time.Time) diagnosis.Finding {
	about := named(diagnosis.Volume, pv)
	stocks := !w.replaces() && !volume.ScrubInProgress(pv) && !volume.AsksForRecycling(pv)
	switch {
	case stocks && pv.Status.Phase == corev1.VolumeFailed:
		return w.because(about, reason.ScrubFailed.Withf("kube-controller-manager could not recycle volume %q: %s",
			pv.Name, pv.Status.Message), since)
	case stocks && len(w.HoldersOf(pv)) > 0:
		return w.because(about,
			reason.RecycleWaiting.Withf("volume %q cannot safely be scrubbed while %s", pv.Name, w.HoldersOf(pv)), since)
	case stocks:
		f := w.because(about, reason.RecycleWaiting.Withf("volume %q waits for kube-controller-manager's recycler", pv.Name),
			since)
		return toDo(f, admin+"sees why pod recycler-for-"+pv.Name+" in namespace default does not finish")
	case !w.Settings.Does(config.Recycle):
		return w.because(about,
			reason.RecycleRefused.Withf("volume %q is to be recycled, and no Moorage runs with the duty recycle", pv.Name),
			since)
	default:
		return w.decided(about, recycle.Explain(w.Cluster, w.Settings, pv.Name, w.Now), since)
	}
}

func (w *Explainer) deleting(pv *corev1.PersistentVolume, since time.Time) diagnosis.Finding {
	about := named(diagnosis.Volume, pv)
	why := reason.DeletingDisk.Withf("volume %q waits for its provisioner to delete it", pv.Name)
	failure, failed := w.reported(pv, since, reason.VolumeFailedDelete.Name)
	switch holders := w.HoldersOf(pv); {
	case len(holders) > 0:
		return w.because(about, reason.DeletionWaits.Withf("volume %q is not deleted while %s", pv.Name, holders), since)
	case pv.Status.Phase == corev1.VolumeFailed:
		return w.because(about, reason.VolumeFailedDelete.Withf("%s", pv.Status.Message), since)
	case failed:
		f := w.because(about, failure.Withf("%s, and that has failed", why.Message), since)
		f.CloudError = failure.Message
		return f
	case w.does(config.Provision, volume.DiskOf(pv).Driver):
		if own := deletion.Explain(w.Cluster, pv, provision.Clones(w.Cluster), w.Now); own.Code != reason.Settled &&
			own.Code != reason.Confirming {
			why = own
		}
	}
	return w.because(about, why, since)
}

func (w *Explainer) drifted(pv *corev1.PersistentVolume) (diagnosis.Finding, bool) {
	if w.Drift == nil {
		return diagnosis.Finding{}, false
	}
	for _, found := range w.Drift.Findings {
		if why, known := found.Why(); known && found.Volume == pv.Name {
			return w.because(named(diagnosis.Volume, pv), why, found.Since), true
		}
	}
	return diagnosis.Finding{}, false
}
