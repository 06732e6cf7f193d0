package bind

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// annWoken names the PV, and its resourceVersion, for which Moorage last updated a claim to wake the stock binder. The
// stock binder checks a claim when the claim changes, and otherwise only every 15 s.
const annWoken = volume.Prefix + "volume-available"

// annDefaultClass names the default StorageClass for which Moorage updated a claim without a class, to wake the stock
// binder.
const annDefaultClass = volume.Prefix + "default-class-available"

// decideBesideStock leaves binding to the stock binder. It only wakes that binder, rejoins an exported PV and its
// claim, and reports what the stock binder's events leave out.
func decideBesideStock(s Snapshot) engine.Step {
	if step, due := rejoinExport(s, s.Named); due {
		return step
	}
	claim, boundVolume := s.Claim, s.boundVolume()
	switch {
	case claim == nil:
		return engine.Done(reason.Settled.Withf("%s needs nothing", s.Key))
	case bindCompleted(claim) && boundVolume == nil && claim.Status.Phase == corev1.ClaimLost:
		if volume.StaleClaimRef(s.Named, claim) {
			return engine.Wait(decideLostClaim(s).Why).WithEvent(claim) // The stock event does not give the fix.
		}
		return engine.Wait(decideLostClaim(s).Why)
	case bindCompleted(claim) || claim.DeletionTimestamp != nil:
		why := reason.Bound.Withf("claim %q is bound to volume %q", claim.Name, claim.Spec.VolumeName)
		return withHints(s, engine.Done(why))
	case boundVolume != nil:
		return wakeStockBinder(claim, boundVolume, s.Match.Late)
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
			"claim %q waits for the scheduler, which never sees pod %q because the pod has spec.nodeName",
			claim.Name, s.PodWithNode.Name).
			WithFix("Recreate pod %q without spec.nodeName. To keep it on node %q, use a nodeSelector for the label %s",
				s.PodWithNode.Name, s.PodWithNode.Spec.NodeName, corev1.LabelHostname)).WithEvent(claim)
	case s.awaitsNode() || hasProvisioner(s.Class):
		return withHints(s, engine.Wait(s.whyPending())) // The stock binder's event says the same.
	default:
		return withHints(s, engine.Wait(s.whyPending()).WithEvent(claim))
	}
}

// wakeStockBinder annotates a claim so that the stock binder checks it now, and not at its next resync.
func wakeStockBinder(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume, late bool) engine.Step {
	mark := pv.Name + "@" + pv.ResourceVersion
	// If the claim was created after the PV became Available, the stock binder has already checked the pair.
	seen := !late && pv.Status.LastPhaseTransitionTime.Before(&claim.CreationTimestamp)
	taken := volume.WasBound(pv)
	if seen || taken || pv.Status.Phase != corev1.VolumeAvailable || claim.Annotations[annWoken] == mark {
		return engine.Wait(reason.Binding.Withf("claim %q waits for kube-controller-manager to bind it to volume %q",
			claim.Name, pv.Name))
	}
	why := reason.BinderWoken.Withf("volume %q fits claim %q", pv.Name, claim.Name)
	return engine.Patch(claim, why, func(c *corev1.PersistentVolumeClaim) {
		metav1.SetMetaDataAnnotation(&c.ObjectMeta, annWoken, mark)
	})
}
