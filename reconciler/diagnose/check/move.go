package check

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

// This file is about what moorage move and moorage undelete leave on volumes.

func volumeInMove(s volumeSubject) *finding { return s.unfinishedMove(s.pv) }

// claimInMove adds the way out for a deleted claim whose move or undelete is never going to be finished.
func claimInMove(s claimSubject) *finding {
	f := s.findMoveOfClaim()
	switch {
	case f == nil || !s.isDeleted() || len(MoorageFinalizers(s.claim)) == 0:
		return f
	case !s.MoorageMayRun() && s.IsTerminating(s.claim.Namespace):
		// The operation cannot finish, because no claim can be created in that namespace.
		return s.keptByMooragesFinalizer()
	}
	return f.lastResort(s.offerRemoval(&finding{}, s.claim).Next, "This ends the operation half-way. The claim goes and "+
		"its volume keeps the data, but a StatefulSet or a GitOps tool can then create an empty claim")
}

// findMoveOfClaim finds the move that a claim, or the lack of one, is part of.
func (s subject) findMoveOfClaim() *finding {
	pv := s.moves().byClaim[s.object.Key()]
	if id, isTemporary := moving.IDInTemporaryName(s.object.Name); isTemporary && s.object.Namespace == s.Own {
		pv = cmp.Or(pv, s.moves().byID[id])
	}
	if pv == nil {
		return nil
	}
	return s.on(volumeObject(pv)).unfinishedMove(pv)
}

// unfinishedMove is for a PV with a move's record. Nothing tells whether the move's command still runs. While the
// user's claim is untouched, a first snapshot may take hours.
func (s subject) unfinishedMove(pv *corev1.PersistentVolume) *finding {
	record, err := moving.Of(pv)
	if err != nil {
		return s.from(lastLifecycleChange(pv)).stuck(reason.Moving.Withf("%v", err)).
			fix("If a newer Moorage wrote the record, finish the move with that version. Otherwise leave the volume's "+
				"policy at Retain, and read which claim the record names: %s -o yaml", command("kubectl get", s.object))
	}
	if record == nil {
		return nil
	}
	patience, claim := s.Patience, s.Claims.Get(record.From.Claim.Namespace, record.From.Claim.Name)
	if record.IsRestored(pv, claim) {
		return s.restoredMove(pv, claim, record)
	}
	if record.Kind == moving.Move && volume.Paired(claim, pv) && claim.DeletionTimestamp == nil {
		patience = longWait
	}
	return s.from(record.Began.Time).stuckAfter(patience, whyUnfinished(record, pv)).
		fix("Unless the command is still running somewhere, run it again. It continues where it stopped, and may restart " +
			"the claim's pods").
		run(record.Command())
}

func (s subject) restoredMove(
	pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim, record *moving.Record,
) *finding {
	why := reason.Moving.Withf("volume %q has the record of a move that began with an earlier claim %q, "+
		"as after a restore from a backup. That move cannot be finished", pv.Name, record.From.Claim.Key())
	return s.from(lastLifecycleChange(claim)).stuck(why).
		fix("The command below removes the move's finalizer and record, and erases no data. The volume keeps the policy "+
			"Retain. Before the move, its policy was %s", record.From.Policy).run(moving.ForgetCommand(pv, claim))
}

func whyUnfinished(record *moving.Record, pv *corev1.PersistentVolume) reason.Reason {
	operation, claim := "a move", record.From.Claim.Key()
	if record.Kind != moving.Move {
		operation = "an " + string(record.Kind)
	}
	switch record.Role {
	case moving.Displaced:
		return reason.Moving.Withf("%s is giving claim %q another volume, and has not finished. Volume %q will be kept",
			operation, claim, pv.Name)
	case moving.StaysDeleted:
		return reason.Moving.Withf("the undelete of claim %q is being undone, and that has not finished. "+
			"Volume %q will be kept for the deleted claim again", claim, pv.Name)
	default:
		return reason.Moving.Withf("%s of claim %q has begun, and has not finished", operation, claim)
	}
}

func volumeLeftByMove(s volumeSubject) *finding {
	left, _ := moving.LeftOn(s.pv)
	if left == nil {
		return nil
	}
	successor := s.Volumes.Get("", left.Successor)
	stillHolds := func(claim *corev1.PersistentVolumeClaim) bool { return left.Holds(s.Own, s.pv, successor, claim) }
	if findFirst(s.ClaimsNaming(left.Successor), stillHolds) == nil {
		return nil
	}
	claim := left.Owner.Claim
	if left.Cause == moving.Undo {
		return s.idle("volume %q has the data that claim %q had before an undo gave that claim volume %q back",
			s.pv.Name, claim.Key(), left.Successor).
			lastResort(volume.DeleteCommand(s.pv), "This erases the disk, with all that was written to it before the undo")
	}
	return s.idle("volume %q has the data that claim %q had before it got volume %q",
		s.pv.Name, claim.Key(), left.Successor).
		fix("Nothing needs to be done. An undo restarts the claim's pods on this older data, without the later writes. "+
			"To see its plan, run: %s --undo --evict --dry-run",
			command("moorage move", diagnosis.Object{Kind: diagnosis.Claim, Namespace: claim.Namespace, Name: claim.Name})).
		lastResort(volume.DeleteCommand(s.pv), "This erases the disk. The move can then no longer be undone")
}
