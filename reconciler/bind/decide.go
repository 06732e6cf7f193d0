package bind

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
)

// siblingGrace is how long a new claim waits for the other claims of its pod, which tools create one after another.
const siblingGrace = 5 * time.Second

// Decide returns the next step for a key.
func Decide(s Snapshot, now time.Time) engine.Step {
	if s.Mode == config.Beside {
		return decideBesideStock(s)
	}
	boundVolume := s.boundVolume()
	for _, pv := range s.Volumes {
		if step, due := decideVolume(s, pv, boundVolume); due {
			return step
		}
	}
	if s.Claim == nil {
		return decideUnclaimed(s)
	}
	if step, due := migrateClaim(s.Claim); due {
		return step
	}
	step := decideClaim(s, boundVolume, now)
	if step.Ends() {
		return withHints(s, step)
	}
	return step
}

func decideClaim(s Snapshot, boundVolume *corev1.PersistentVolume, now time.Time) engine.Step {
	graceLeft := s.Claim.CreationTimestamp.Add(siblingGrace).Sub(now)
	decidesZoneEarly := boundVolume == s.Match.Volume && len(s.Match.Missing) > 0
	switch {
	case decidesZoneEarly && graceLeft > 0 && graceLeft <= siblingGrace:
		why := reason.Binding.Withf("claim %q waits a moment for its pod's other claims, to share a zone with them",
			s.Claim.Name)
		return engine.WaitUntil(now.Add(graceLeft), why)
	case decidesZoneEarly && !s.MissingConfirmed:
		// The cache may be missing a sibling that exists, and a binding cannot be undone.
		return engine.Read(s.Match.Missing...)
	case boundVolume != nil && boundVolume.Status.Phase == corev1.VolumePending &&
		bindCompleted(s.Claim) && !s.ClaimConfirmed:
		// P2: confirm the claim before the PV becomes Bound. Once a PV has been Bound, its deletion no longer waits for a
		// claim to appear.
		return engine.ReadByUID(s.Key, s.claimRefUIDs()...)
	case boundVolume != nil && boundVolume == s.Named && s.Claim.Status.Phase == corev1.ClaimLost && !s.NamedConfirmed:
		// P1: the cached PV may date from before the claim became Lost.
		return engine.Read(cache.Ref{Kind: cache.Volume, Name: boundVolume.Name})
	case boundVolume != nil:
		return bindClaim(s.Claim, boundVolume)
	case bindCompleted(s.Claim):
		return decideLostClaim(s)
	case s.Claim.Status.Phase != corev1.ClaimPending:
		return setUnbound(s.Claim, corev1.ClaimPending, reason.NoVolumeFits.Withf("claim %q has no volume", s.Claim.Name))
	case s.Claim.Spec.VolumeName != "":
		return waitForNamed(s)
	default:
		return decideUnmatched(s, now)
	}
}

// boundVolume returns the PV that the claim is bound to, or that it should be bound to now.
func (s Snapshot) boundVolume() *corev1.PersistentVolume {
	claim, named := s.Claim, s.Named
	switch {
	case claim == nil:
		return nil
	case claim.Spec.VolumeName == "" && bindCompleted(claim):
		return nil
	case claim.Spec.VolumeName == "":
		if pv := reservedFor(claim, s.Volumes); pv != nil {
			return pv
		}
		return s.Match.Volume
	case named == nil:
		return nil
	case named.Spec.ClaimRef == nil && s.NamedFor != nil && s.NamedFor.UID == claim.UID:
		return named
	case bindCompleted(claim) && !volume.Paired(claim, named):
		return nil // A claimRef with only the name may be meant for a later claim.
	case storagehelpers.IsVolumeBoundToClaim(named, claim):
		return named
	default:
		return nil
	}
}

// reservedFor picks one of the PVs whose claimRef names the claim: a PV that has the claim's UID, or else the smallest
// that fits.
func reservedFor(claim *corev1.PersistentVolumeClaim, volumes []*corev1.PersistentVolume) *corev1.PersistentVolume {
	var best *corev1.PersistentVolume
	for _, pv := range volumes {
		switch {
		case pv.Spec.ClaimRef.UID == claim.UID && deletedWhileBinding(pv):
			return pv
		case !volume.Fits(claim, pv):
		case pv.Spec.ClaimRef.UID == claim.UID:
			return pv
		case claim.DeletionTimestamp != nil:
		case best == nil || pv.Spec.Capacity.Storage().Cmp(*best.Spec.Capacity.Storage()) < 0:
			best = pv
		}
	}
	return best
}

// deletedWhileBinding reports whether a PV was deleted halfway through binding, and its finalizer keeps it for its
// claim. The binding must finish, because the provisioner would not create another PV for that claim.
func deletedWhileBinding(pv *corev1.PersistentVolume) bool {
	return pv.DeletionTimestamp != nil && slices.Contains(pv.Finalizers, storagehelpers.PVDeletionProtectionFinalizer)
}

// decideLostClaim handles a claim that was bound, and whose PV is now gone or names another claim.
func decideLostClaim(s Snapshot) engine.Step {
	claim, name := s.Claim, s.Claim.Spec.VolumeName
	why := reason.ClaimLost.Withf("claim %q has lost its volume %q, which no longer exists", claim.Name, name).
		WithFix("Recreate PersistentVolume %q for the same disk, with reclaim policy Retain and a claimRef that has %s. "+
			"Without a claimRef, another claim could take the volume", name, describeClaimRef(claim))
	switch {
	case name == "":
		why = reason.ClaimLost.Withf("claim %q is marked as bound, but has no volumeName", claim.Name).
			WithFix("Remove the mark, so that the claim can bind to a volume: kubectl annotate pvc %s -n %s %s-",
				terminal.ShellWord(claim.Name), terminal.ShellWord(claim.Namespace), storagehelpers.AnnBindCompleted)
	case keptByUndelete(claim, s.Named):
		return engine.Done(reason.DataKept.Withf("claim %q is deleted, and its volume %q is kept", claim.Name, name))
	case s.InMove:
		why = reason.Moving.Withf("moorage undelete or moorage move has taken volume %q from claim %q", name, claim.Name)
	case volume.StaleClaimRef(s.Named, claim):
		why = whyStaleClaimRef(reason.ClaimMisbound, claim, s.Named)
	case s.Named != nil:
		why = reason.ClaimMisbound.Withf(
			"claim %q names volume %q, but the volume's claimRef does not name this claim", claim.Name, name).
			WithFix("Check whose data volume %q has. Only if the data belongs to this claim, put %s in the volume's claimRef. "+
				"Otherwise recreate claim %q for another volume", name, describeClaimRef(claim), claim.Name)
	}
	switch {
	case claim.Status.Phase == corev1.ClaimLost:
		return engine.Wait(why).WithEvent(claim)
	case name != "" && name != volume.ProbeName && !s.NamedConfirmed:
		return engine.Read(cache.Ref{Kind: cache.Volume, Name: name})
	default:
		return setUnbound(claim, corev1.ClaimLost, why).WithEvent(claim)
	}
}

// describeClaimRef lists the fields of a claimRef that names the claim.
func describeClaimRef(claim *corev1.PersistentVolumeClaim) string {
	return fmt.Sprintf("namespace %q, name %q and uid %q", claim.Namespace, claim.Name, claim.UID)
}

// keptByUndelete reports whether undelete has given a deleted claim's PV to its holding claim. The deleted claim is
// then about to disappear.
func keptByUndelete(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) bool {
	return claim.DeletionTimestamp != nil && pv != nil && pv.Spec.ClaimRef != nil &&
		pv.Spec.ClaimRef.Name == holding.Name(claim.UID)
}

func setUnbound(
	claim *corev1.PersistentVolumeClaim, phase corev1.PersistentVolumeClaimPhase, why reason.Reason,
) engine.Step {
	return engine.PatchStatus(claim, why, func(c *corev1.PersistentVolumeClaim) {
		c.Status.Phase = phase
		c.Status.AccessModes = nil
		c.Status.Capacity = nil
		c.Status.CurrentVolumeAttributesClassName = nil
	})
}

func bindCompleted(claim *corev1.PersistentVolumeClaim) bool {
	return metav1.HasAnnotation(claim.ObjectMeta, storagehelpers.AnnBindCompleted)
}
