package bind

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// annWoken names the volume, and its version, for which a claim was last woken. Stock's binder looks at a claim when
// it changes, and otherwise only every 15 s.
const annWoken = volume.Prefix + "volume-available"

// annDefaultClass names the default class for which a claim without a class was woken.
const annDefaultClass = volume.Prefix + "default-class-available"

// besideStock leaves the binding to stock. It only wakes it, rejoins an export, and says what stock does not.
func besideStock(s Snapshot) engine.Step {
	if step, due := rejoinExport(s, s.Named); due {
		return step
	}
	claim, boundVolume := s.Claim, s.boundVolume()
	switch {
	case claim == nil:
		return engine.Done(reason.Settled.Withf("%s needs nothing", s.Key))
	case completed(claim) && boundVolume == nil && claim.Status.Phase == corev1.ClaimLost:
		if volume.StaleClaimRef(s.Named, claim) {
			return engine.Wait(lost(s).Why).WithEvent(claim) // Stock's event gives no way out.
		}
		return engine.Wait(lost(s).Why)
	case completed(claim) || claim.DeletionTimestamp != nil:
		return withHints(s,
			engine.Done(reason.Bound.Withf("claim %q is bound to volume %q", claim.Name, claim.Spec.VolumeName)))
	case boundVolume != nil:
		return wake(claim, boundVolume, s.Match.Late)
	case claim.Spec.VolumeName != "":
		return withHints(s, waitForNamed(s))
	case !storagehelpers.PersistentVolumeClaimHasClass(claim) && s.DefaultClass != nil &&
		claim.Annotations[annDefaultClass] != s.DefaultClass.Name:
		why := reason.BinderWoken.Withf("claim %q has no class, and %q is now the default", claim.Name, s.DefaultClass.Name)
		return engine.Patch(claim, why, func(c *corev1.PersistentVolumeClaim) {
			metav1.SetMetaDataAnnotation(&c.ObjectMeta, annDefaultClass, s.DefaultClass.Name)
		})
	case s.awaitsNode() && s.PodWithNode != nil:
		return engine.Wait(reason.SchedulerBypassed.Withf(
			"claim %q waits for the scheduler, which never sees pod %q as it has spec.nodeName. Use a nodeSelector instead",
			claim.Name, s.PodWithNode.Name)).WithEvent(claim)
	case s.awaitsNode() || provisions(s.Class):
		return withHints(s, engine.Wait(s.whyPending())) // Stock's own event says the same.
	default:
		return withHints(s, engine.Wait(s.whyPending()).WithEvent(claim))
	}
}

func wake(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume, late bool) engine.Step {
	mark := pv.Name + "@" + pv.ResourceVersion
	// Stock has looked at a claim that came after its volume.
	seen := !late && pv.Status.LastPhaseTransitionTime.Before(&claim.CreationTimestamp)
	taken := volume.WasBound(pv)
	if seen || taken || pv.Status.Phase != corev1.VolumeAvailable || claim.Annotations[annWoken] == mark {
		return engine.Wait(reason.Binding.Withf("claim %q waits for kube-controller-manager to bind it to volume %q",
			claim.Name, pv.Name))
	}
	why := reason.BinderWoken.Withf("volume %q fits claim %q", pv.Name, claim.Name)
	return engine.Patch(claim, why,
		func(c *corev1.PersistentVolumeClaim) { metav1.SetMetaDataAnnotation(&c.ObjectMeta, annWoken, mark) })
}
