package operation

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/savedclaim"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/rebind"
)

// finished is a finished move that can still be undone.
type finished struct {
	moving.Left
	// old is the PV that the move took from its claim. claim and current are what the move ended with.
	old, current *corev1.PersistentVolume
	claim        *corev1.PersistentVolumeClaim
}

// findFinished returns the finished moves, the latest first. It also says why one of a selected claim has ended.
func (p *planner) findFinished() (all []finished, ended error) {
	for _, old := range p.volumes() {
		left, _ := moving.LeftOn(old) // A record that cannot be read cannot be undone.
		if left == nil || left.Cause == moving.Undo {
			continue
		}
		f := finished{Left: *left, old: old, current: p.volume(left.Successor)}
		f.Operation, f.Group = cmp.Or(f.Operation, old.Name), cmp.Or(f.Group, old.Name)
		now := rebind.ClaimRefOf(f.current)
		if p.wasPrunedHalfWay(f) {
			all = append(all, f)
			continue
		}
		if now.Name == "" || p.Namespace != "" && now.Namespace != p.Namespace && f.Owner.Claim.Namespace != p.Namespace &&
			!p.sharesOperation(f) {
			continue
		}
		f.claim = p.claimFor(*left, now.Key())
		switch {
		case left.Holds(p.Own, old, f.current, f.claim) || p.isPartlyUndone(f):
			all = append(all, f)
		case p.selects(f.Owner.Claim.Key(), f.Owner.Claim.Labels) || p.selects(now.Key(), nil):
			ended = fmt.Errorf("the move of claim %q from volume %q cannot be undone: the claim that it ended with is gone, "+
				"or another claim has used the volume since. To see who has the volume now, run: moorage explain pv/%[2]s",
				f.Owner.Claim.Key(), old.Name)
		}
	}
	slices.SortStableFunc(all, func(a, b finished) int { return b.endedAt().Compare(a.endedAt()) })
	return all, ended
}

// claimFor returns a claim as Left.Holds needs it. A record without UIDs is checked against the claim's managedFields,
// which the cache drops.
func (p *planner) claimFor(left moving.Left, name types.NamespacedName) *corev1.PersistentVolumeClaim {
	claim := p.claim(name)
	if claim == nil || left.SuccessorClaim != "" || p.err != nil {
		return claim
	}
	whole := &corev1.PersistentVolumeClaim{}
	p.err = p.API.Client.Get(p.ctx, name, whole)
	return whole
}

// sharesOperation reports whether a volume was displaced in another namespace, by a move out of the selected one.
func (p *planner) sharesOperation(f finished) bool {
	own, _ := moving.LeftOn(f.current)
	return f.Displaced && (p.planned[f.current.Name] != nil ||
		own != nil && own.Operation == f.Operation && own.Owner.Claim.Namespace == p.Namespace ||
		slices.ContainsFunc(p.earlier[f.SuccessorClaim], func(name string) bool {
			other, _ := moving.LeftOn(p.volume(name))
			return other.Operation == f.Operation && other.Owner.Claim.Namespace == p.Namespace
		}))
}

// wasPrunedHalfWay reports whether a claim was deleted after its copy was finished, and before that of another claim of
// its pod. An undo of the other claim must bring this one back too, or the pod would start on a mix.
func (p *planner) wasPrunedHalfWay(f finished) bool {
	if f.Displaced || f.old == f.current || rebind.ClaimRefOf(f.old).UID != f.LastClaim || !volume.Retained(f.old) ||
		!p.resumedGroups.Has(f.Group) {
		return false
	}
	claim := p.claim(f.Owner.Claim.Key())
	return claim == nil || claim.UID != f.SuccessorClaim
}

// isPartlyUndone reports whether a displaced volume is still as its unfinished operation left it. That operation's
// claim may have been deleted or recreated since.
func (p *planner) isPartlyUndone(f finished) bool {
	if !f.Displaced || rebind.ClaimRefOf(f.old).UID != f.LastClaim || !volume.Retained(f.old) {
		return false
	}
	name := f.Owner.Claim.Key()
	return slices.ContainsFunc(p.entries, func(e *entry) bool {
		// The record for this name may have ended, while that of another claim of the group has not.
		isOfGroup := e.Reverses && e.Record.Group == f.Group && rebind.ClaimRefOf(f.current).Key() == name
		return e.Seen != nil && e.Seen.Operation == f.Operation && (e.Seen.Concerns(name) || isOfGroup)
	})
}

// endedAt orders an older record by when its PV was Released. A PV that is its own successor has moved last.
func (f finished) endedAt() time.Time {
	switch {
	case !f.Ended.IsZero():
		return f.Ended.Time
	case f.old == f.current:
		return f.claim.CreationTimestamp.Add(time.Second)
	default:
		return ptr.Deref(f.old.Status.LastPhaseTransitionTime, metav1.Time{}).Time
	}
}

// selectsFinished accepts the name that the claim had before the move, and the one that it has now.
func (p *planner) selectsFinished(f finished) bool {
	return (p.Goal.FromZone == "" || p.isInSourceZone(f.old)) &&
		(p.selects(f.Owner.Claim.Key(), f.Owner.Claim.Labels) || f.claim != nil && p.selects(keyOf(f.claim), f.claim.Labels))
}

// lastOperations returns the last operation of each claim that was named, and the last of all other claims together.
// Undoing an older move of one replica would take that replica far back in time.
func (p *planner) lastOperations(latestFirst []finished) sets.Set[string] {
	operations, seen := sets.New[string](), sets.New[string]()
	for _, f := range latestFirst {
		name := ""
		for _, candidate := range []string{f.Owner.Claim.Name, f.claim.Name} {
			if p.named[candidate] {
				name = candidate
			}
		}
		if !seen.Has(name) {
			seen.Insert(name)
			operations.Insert(f.Operation)
		}
	}
	return operations
}

// displacedWithoutRecord returns the PVs that an unfinished operation of release 38b33f7 has taken from their claims.
// That release set them to Retain, but stored no record on them. For an undelete, it saved their claims and policies.
func (p *planner) displacedWithoutRecord() (all []finished) {
	for _, e := range p.entries {
		for _, id := range e.Record.Leaving {
			for _, pv := range p.cluster.VolumesNaming(id.Namespace, id.Name) {
				left, _ := moving.LeftOn(pv)
				saved := left != nil && left.Cause == "" && left.Successor == e.Checked.Name
				if !e.Reverses || p.planned[pv.Name] != nil || pv.Spec.ClaimRef.UID != id.UID || !volume.Retained(pv) ||
					!saved && e.Seen.Run.Number > 0 {
					continue
				}
				owner := moving.OwnerOf(savedclaim.Of(volume.ClaimFor(pv, id.Namespace, id.Name)), id.UID, pv)
				if claim := p.claim(id.Key()); volume.Paired(claim, pv) {
					owner = rebind.OwnerOf(claim, pv)
				}
				if saved {
					owner = left.Owner
				}
				all = append(all, finished{
					Left: moving.Left{Owner: owner, Displaced: true, Operation: e.Record.Operation, Group: e.Record.Group},
					old:  pv, current: e.Checked,
				})
			}
		}
	}
	return all
}
