package bind

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/guard"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// annWoken names the volume, and its version, for which a claim was last woken. Stock's binder looks at a claim when
// it changes, and otherwise only every 15 s.
const annWoken = volume.Prefix + "volume-available"

// besideStock leaves the binding to stock. It only wakes it, and says what stock does not.
func besideStock(s Snapshot) guard.Step {
	claim, partner := s.Claim, s.partner()
	switch {
	case claim == nil:
		return guard.Done(reason.Settled.Sayf("%s needs nothing", s.Key))
	case completed(claim) && partner == nil && claim.Status.Phase == corev1.ClaimLost:
		return guard.Wait(lost(s).Why)
	case completed(claim) || claim.DeletionTimestamp != nil:
		return remark(s, guard.Done(reason.Bound.Sayf("claim %q is bound to volume %q", claim.Name, claim.Spec.VolumeName)))
	case partner != nil:
		return wake(claim, partner, s.Offer.Late)
	case claim.Spec.VolumeName != "":
		return remark(s, waitForNamed(s))
	case s.awaitsNode() && s.Pinned != nil:
		return guard.Wait(reason.SchedulerBypassed.Sayf(
			"claim %q waits for the scheduler, which never sees pod %q as it has spec.nodeName. Use a nodeSelector instead", claim.Name, s.Pinned.Name)).Tell(claim)
	case s.awaitsNode() || provisions(s.Class):
		return remark(s, guard.Wait(s.whyPending())) // Stock's own event says the same.
	default:
		return remark(s, guard.Wait(s.whyPending()).Tell(claim))
	}
}

func wake(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume, late bool) guard.Step {
	mark := pv.Name + "@" + pv.ResourceVersion
	// Stock has looked at a claim that came after its volume.
	seen := !late && pv.Status.LastPhaseTransitionTime.Before(&claim.CreationTimestamp)
	taken := pv.Spec.ClaimRef != nil && pv.Spec.ClaimRef.UID != ""
	if seen || taken || pv.Status.Phase != corev1.VolumeAvailable || claim.Annotations[annWoken] == mark {
		return guard.Wait(reason.Binding.Sayf("claim %q waits for kube-controller-manager to bind it to volume %q", claim.Name, pv.Name))
	}
	why := reason.BinderWoken.Sayf("volume %q fits claim %q", pv.Name, claim.Name)
	return guard.Patch(claim, why, func(c *corev1.PersistentVolumeClaim) { metav1.SetMetaDataAnnotation(&c.ObjectMeta, annWoken, mark) })
}
