package undelete

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

// inUseFinalizers are the finalizers of the controllers that still need the claim to keep its PV.
var inUseFinalizers = []string{volume.ClaimProtection, volume.SnapshotProtection, volume.CloneProtection}

func decide(s snapshot, now time.Time) engine.Step {
	switch {
	case s.keepsDeleted && hasFinalizer(s.claim) && slices.Contains(s.claim.Finalizers, moving.Finalizer):
		// moorage move or undelete has set the PV to Retain, and needs the finalizer in place when it restores the policy.
		return engine.Wait(reason.Moving.Withf("a move or an undelete of claim %q is in progress", s.key))
	case hasFinalizer(s.claim) && s.claim.DeletionTimestamp != nil:
		return s.handOverVolume()
	case s.deleted.Holding != nil:
		return s.manageHoldingClaim(now)
	case s.claim == nil || s.claim.DeletionTimestamp != nil:
		return engine.Done(reason.Settled.Withf("claim %q is not kept", s.key))
	default:
		return s.syncFinalizer()
	}
}

// syncFinalizer keeps the undelete finalizer on exactly those claims whose deletion would erase a volume.
func (s snapshot) syncFinalizer() engine.Step {
	switch wanted := s.addsFinalizers && s.window > 0; {
	case wanted && !hasFinalizer(s.claim):
		why := reason.FinalizerUpdated.Withf("claim %q can be undeleted for %s", s.key, s.window)
		step := engine.Patch(s.claim, why, func(claim *corev1.PersistentVolumeClaim) {
			controllerutil.AddFinalizer(claim, holding.Finalizer)
		})
		if s.badWindow == nil {
			return step
		}
		return step.WithEvents(engine.Event{On: s.claim, Why: reason.UndeleteMisconfigured.Withf(
			"annotation %s of class %q is ignored, and the window is %s: %v",
			holding.AnnWindow, s.class.Name, s.window, s.badWindow)})
	case !wanted && hasFinalizer(s.claim):
		// Read the PV live first. Only the claim's resourceVersion guards the write, and the cached PV may date from before
		// its binding.
		if read, unread := s.readLive(s.volumeRef()); unread && s.addsFinalizers {
			return read
		}
		return s.removeFinalizer(reason.FinalizerUpdated.Withf("claim %q is not to be kept when it is deleted", s.key))
	default:
		return engine.Done(reason.Settled.Withf("claim %q has the finalizers that it needs", s.key))
	}
}

// handOverVolume gives a deleted claim's PV to a holding claim, and only then removes the claim's finalizer (P11). It
// never changes the reclaim policy: with Retain, deleting the PV would leak the disk.
func (s snapshot) handOverVolume() engine.Step {
	held := s.deleted.Holding
	if !s.keepsDeleted {
		return s.removeFinalizer(reason.FinalizerUpdated.Withf("claim %q is not kept, as the duty undelete is off", s.key))
	}
	marksInUse := func(finalizer string) bool { return slices.Contains(inUseFinalizers, finalizer) }
	if s.window > 0 && (s.inUse || slices.ContainsFunc(s.claim.Finalizers, marksInUse)) {
		return engine.Wait(reason.Settled.Withf("claim %q is still in use", s.key))
	}
	if read, unread := s.readLive(s.volumeRef()); unread {
		return read
	}
	switch {
	case volume.Paired(held, s.pv):
		why := reason.FinalizerUpdated.Withf("holding claim %q has the volume of claim %q", held.Name, s.key)
		return s.removeFinalizer(why)
	case s.window == 0:
		return s.removeFinalizer(reason.FinalizerUpdated.Withf("claim %q has no volume that is to be kept", s.key))
	case s.claim.Status.Phase == corev1.ClaimPending || s.claim.Status.Phase == corev1.ClaimLost:
		// P1: wait for the binder's last write. Only the claim's resourceVersion guards that write, so it could mark the
		// claim Bound after the PV has moved to the holding claim.
		return engine.Wait(reason.Binding.Withf(
			"claim %q was deleted before it was Bound. Its volume is kept, and the claim stays until the binder marks it Bound",
			s.name)).
			WithEvent(s.claim)
	case held == nil:
		holdingClaim := holding.New(s.own, s.claim, s.pv, s.window, s.peers)
		why := reason.Settled.Withf("keeping the volume of claim %q", s.key)
		notice := reason.DataKept.Withf("claim %q is deleted, and its volume %q is about to be kept", s.name, s.pv.Name)
		return engine.Create(holdingClaim, why).WithEvents(engine.Event{On: s.claim, Why: notice})
	case !holding.Holds(held):
		return engine.Wait(reason.Retrying.Withf("holding claim %s/%s is being deleted, and is then recreated",
			s.own, held.Name)).WithEvent(s.claim)
	}
	if read, unread := s.readLive(s.volumeRef(), cache.RefOf(held)); unread {
		return read // Confirm that the holding claim exists: a PV whose claim is gone gets deleted.
	}
	why := reason.DataKept.Withf("claim %q was deleted, and its data is kept until %s. To bring it back: %s",
		s.name, s.until(), s.deleted.Command())
	return engine.Patch(s.pv, why, func(pv *corev1.PersistentVolume) { volume.PointAt(pv, held) }).WithEvent(s.claim, s.pv)
}

// manageHoldingClaim keeps a holding claim until its window ends, and then removes it. The PV's own provisioner then
// deletes the volume.
func (s snapshot) manageHoldingClaim(now time.Time) engine.Step {
	held := s.deleted.Holding
	switch {
	case !holding.Holds(held):
		return engine.Done(reason.Settled.Withf("holding claim %q is being deleted", held.Name))
	case !volume.Paired(held, s.pv):
		// Read the claim before the PV. While the claim has the finalizer, the PV may be about to name the holding claim.
		claimRef := cache.Ref{Kind: cache.Claim, Namespace: s.namespace, Name: s.name}
		if read, unread := s.readLive(claimRef, s.volumeRef()); unread {
			return read
		}
		if isReservedFor(s.pv, held) {
			// Both were restored from a backup. If the binder bound them while the claim was removed, the PV would be erased.
			return engine.Wait(reason.Binding.Withf("holding claim %q waits to be bound to volume %q", held.Name, s.pv.Name))
		}
		return s.removeHoldingClaim(reason.Settled.Withf("holding claim %q has no volume", held.Name))
	case !slices.Contains(held.Finalizers, holding.KeptFinalizer):
		why := reason.FinalizerUpdated.Withf("holding claim %q is to outlast its namespace", held.Name)
		return engine.Patch(held, why, holding.Protect)
	case s.damaged != nil:
		return engine.Wait(WhyDamaged(held, s.damaged)).WithEvent(held)
	case metav1.HasAnnotation(s.pv.ObjectMeta, moving.AnnMove):
		return engine.Wait(reason.Moving.Withf("claim %q is being brought back", s.key))
	case !now.Before(s.deleted.Until()):
		why := reason.WindowEnded.Withf(
			"the undelete window of claim %q has ended, so volume %q is now deleted or recycled according to its policy",
			s.key, s.pv.Name)
		return s.endWindow(why, s.volumeRef())
	case s.surplus:
		why := reason.KeptTooMany.Withf("namespace %q has more deleted claims than --undelete-limit allows. "+
			"Claim %q was in use for the shortest time, so its volume %q is being erased", s.namespace, s.name, s.pv.Name)
		return s.endWindow(why, cache.Ref{Kind: cache.Claim, Namespace: s.own}, s.volumeRef())
	}
	step := engine.WaitUntil(s.deleted.Until(),
		reason.DataKept.Withf("the data of claim %q is kept until %s", s.key, s.until()))
	if held.DeletionTimestamp != nil {
		step = step.WithEvents(engine.Event{On: held, Why: WhyStillHolding(s.deleted)})
	}
	if s.successor == nil || s.successor.DeletionTimestamp != nil || s.successor.Spec.VolumeName == s.pv.Name {
		return step
	}
	return step.WithEvents(engine.Event{On: s.successor, Why: WhyEarlierDataKept(s.deleted)})
}

func isReservedFor(pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) bool {
	if pv == nil || pv.Spec.ClaimRef == nil {
		return false
	}
	ref := pv.Spec.ClaimRef
	return ref.Namespace == claim.Namespace && ref.Name == claim.Name && ref.UID == ""
}

// WhyEarlierDataKept returns the reason to show on a new claim that has the same name as a deleted claim whose data is
// kept.
func WhyEarlierDataKept(d holding.Deleted) reason.Reason {
	return reason.EarlierDataKept.Withf("an earlier claim %q was deleted, and this one does not have its data. "+
		"The earlier data is kept until %s", d.Claim.Name, d.Until().UTC().Format(time.RFC3339)).
		WithFix("To swap it back in, and keep the present volume too: %s --replace", d.Command())
}

// WhyStillHolding returns the reason to show on a holding claim that was deleted before the end of its window.
func WhyStillHolding(d holding.Deleted) reason.Reason {
	return reason.HoldingClaimDeleted.Withf(
		"holding claim %q was deleted, but it stays because it keeps the data of deleted claim %q",
		d.Holding.Name, d.Claim.Key()).
		WithFix("To restore that claim, run: %s. To erase its data instead, run: %s", d.Command(), d.PurgeCommand())
}

// WhyDamaged returns the reason to show on a holding claim whose record cannot be read.
func WhyDamaged(held *corev1.PersistentVolumeClaim, cause error) reason.Reason {
	return reason.UndeleteMisconfigured.Withf("holding claim %q keeps volume %q indefinitely, because %v",
		held.Name, held.Spec.VolumeName, cause).
		WithFix("To keep the data, first set the reclaim policy of volume %q to Retain. "+
			"Then delete holding claim %q, and remove its finalizer %s. Without Retain, removing that finalizer erases the data",
			held.Spec.VolumeName, held.Namespace+"/"+held.Name, holding.KeptFinalizer)
}

// endWindow first deletes the holding claim, which is harmless. Only removing its finalizer afterwards releases the PV.
func (s snapshot) endWindow(why reason.Reason, restsOn ...cache.Ref) engine.Step {
	if s.deleted.Holding.DeletionTimestamp == nil {
		return s.removeHoldingClaim(reason.Settled.Withf("the window of deleted claim %q is about to end", s.key))
	}
	return s.removeHoldingClaim(why).WithEvent(s.pv).Destructive(duty.EndsUndeleteWindow, restsOn...)
}

// removeHoldingClaim returns the next of two writes: deleting the holding claim, and then removing its finalizer.
func (s snapshot) removeHoldingClaim(why reason.Reason) engine.Step {
	held := s.deleted.Holding
	if held.DeletionTimestamp == nil {
		return engine.Delete(held, why)
	}
	return engine.Patch(held, why, func(held *corev1.PersistentVolumeClaim) {
		controllerutil.RemoveFinalizer(held, holding.KeptFinalizer)
	})
}

func (s snapshot) until() string { return s.deleted.Until().UTC().Format(time.RFC3339) }

func (s snapshot) volumeRef() cache.Ref {
	return cache.Ref{Kind: cache.Volume, Name: cmp.Or(s.deleted.Holding, s.claim).Spec.VolumeName}
}

// readLive returns a step that reads all refs live, in order, and whether any of them still needs that read. It skips
// refs without a name.
func (s snapshot) readLive(refs ...cache.Ref) (engine.Step, bool) {
	refs = slices.DeleteFunc(refs, func(ref cache.Ref) bool { return ref.Name == "" })
	return engine.Read(refs...), slices.ContainsFunc(refs, func(ref cache.Ref) bool {
		_, read := s.live[ref]
		return !read
	})
}

func (s snapshot) removeFinalizer(why reason.Reason) engine.Step {
	return engine.Patch(s.claim, why, func(claim *corev1.PersistentVolumeClaim) {
		controllerutil.RemoveFinalizer(claim, holding.Finalizer)
	})
}
