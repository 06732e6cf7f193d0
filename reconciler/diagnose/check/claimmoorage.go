package check

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/undelete"
)

// This file is about deleted claims that Moorage's own finalizers keep.

func claimKeptOnlyByMoorage(s claimSubject) *finding {
	own := MoorageFinalizers(s.claim)
	if len(own) == 0 || len(own) < len(s.claim.Finalizers) && s.MoorageMayRun() {
		return nil
	}
	return s.keptByMooragesFinalizer()
}

func (s claimSubject) keptByMooragesFinalizer() *finding {
	var whyStays string
	inMove := slices.Contains(s.claim.Finalizers, moving.Finalizer)
	switch {
	case inMove:
		whyStays = "No move or undelete of this claim is under way, so the deletion cannot finish by itself"
	case slices.Contains(s.claim.Finalizers, holding.KeptFinalizer):
		whyStays = "This cluster's Moorage does not manage this claim, so it will not remove the finalizer"
	case !s.Settings.Does(config.Undelete):
		whyStays = "Moorage runs without the duty undelete, and should have removed the finalizer. " +
			"Check Moorage's log for an error"
	default:
		whyStays = "Moorage has not yet passed the volume to a holding claim in namespace " + s.Own
	}
	f := s.offerRemoval(s.keptByMoorage(s.claim, whyStays), s.claim)
	if refused := s.LastWarning(s.claim, time.Time{}, reason.WriteRefused.Name); refused != nil {
		f.quoting(refused.Message)
	}
	if s.undeleteWindow() > 0 && !inMove {
		f.Action += ". To keep the volume only for its undelete window instead, get Moorage running and let it " +
			"create claims in its namespace. " +
			"If you are removing Moorage, run moorage uninstall, which keeps the volume until you undelete or purge it"
	}
	return f
}

// offerRemoval offers the command that removes Moorage's finalizers from a claim, and says what happens to the data.
func (c *Checker) offerRemoval(f *finding, claim *corev1.PersistentVolumeClaim) *finding {
	const removes = "The command below removes only Moorage's finalizers. "
	pv := c.Volumes.Get("", claim.Spec.VolumeName)
	remove := removeFinalizersCommand(claimObject(claim), claim, MoorageFinalizers(claim)...)
	switch {
	case c.Limited && claim.Spec.VolumeName != "":
		return f.fix("To keep the data, ask a cluster administrator to run: %s",
			command("moorage explain", claimObject(claim))).
			lastResort(remove, "This lets the deletion finish. Volume %q is then erased unless its policy is Retain",
				claim.Spec.VolumeName)
	case pv == nil || !slices.Contains(c.VolumesNaming(claim.Namespace, claim.Name), pv):
		return f.fix(removes + "The claim has no volume, so no data is erased").run(remove)
	case volume.Retained(pv):
		return f.fix(removes+"Volume %q has the policy Retain, so it keeps the data", pv.Name).run(remove)
	}
	f.fix("The command below sets volume %q to Retain, and then removes only Moorage's finalizers. "+
		"The claim is then deleted. The volume keeps the data, and you pay for its storage until you delete it", pv.Name)
	// Retain must come first. Otherwise the volume is erased as soon as the claim is gone.
	return f.run(retainCommand(pv)+" && "+remove).
		lastResort(remove, "This lets the deletion finish without Retain. Volume %q is erased, with all its data", pv.Name)
}

// undeleteWindow returns how long the claim's volume is going to be kept after its deletion, or 0.
func (s claimSubject) undeleteWindow() time.Duration {
	if s.pv == nil || !slices.Contains(s.claim.Finalizers, holding.Finalizer) || !s.Settings.Does(config.Undelete) {
		return 0
	}
	// The claim's event has the error.
	window, _ := undelete.Window(s.Classes.Get("", storagehelpers.GetPersistentVolumeClass(s.pv)), s.Settings)
	return window
}
