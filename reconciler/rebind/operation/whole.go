package operation

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/rebind"
)

// An undo takes back all claims of a workload or none, so that no pod runs on a mix of old and new volumes.

// addNotYetDisplaced completes an undelete that had recorded only some of the volumes that it was to displace. If their
// claims are deleted during the undo, all of them then come back, and not just some.
func (p *planner) addNotYetDisplaced() {
	begun := sets.New[string]()
	for _, e := range p.entries {
		if e.Reverses && e.Seen.Kind == moving.Undelete && e.Seen.Role == moving.Displaced {
			begun.Insert(e.Seen.Group)
		}
	}
	for _, e := range slices.Clone(p.entries) {
		for _, id := range e.Record.Leaving {
			claim := p.claim(id.Key())
			if pv := p.volumeOf(claim); begun.Has(e.Record.Group) && pv != nil && claim.UID == id.UID &&
				p.planned[pv.Name] == nil && p.records[pv.Name] == nil {
				p.addEntry(rebind.Entry{Checked: pv, Record: rebind.Reverse(rebind.DisplacedBy(e.Record, claim, pv), pv)})
			}
		}
	}
}

// addPrunedAfterUndo restores a claim that an unfinished undo had finished with, and that somebody has deleted since.
// The undo would otherwise give the pod's other claims their data again, and leave this one empty.
func (p *planner) addPrunedAfterUndo() {
	undelivered := map[string]*entry{}
	for _, e := range p.entries {
		if !e.gives() || e.Reverses {
			continue
		}
		if claim := p.claim(e.Record.To.Claim.Key()); !volume.Paired(claim, e.result) || claim.DeletionTimestamp != nil {
			undelivered[e.Record.Group] = e
		}
	}
	for _, displaced := range p.volumes() {
		left, _ := moving.LeftOn(displaced)
		if left == nil || left.Cause != moving.Undo || undelivered[left.Group] == nil ||
			p.planned[left.Successor] != nil {
			continue
		}
		p.read(remainingReads(p.cluster, p.Own, left.Owner.Claim.Namespace)...)
		pv := p.volume(left.Successor)
		if pv == nil {
			continue
		}
		deleted, found := deletedOn(p.cluster, p.Own, pv)
		if !found || deleted.UID != left.SuccessorClaim || p.isGiven(deleted.Claim.Key()) {
			continue
		}
		e, cause := p.add(pv, deleted.Owner, deleted.Owner), undelivered[left.Group].Record
		e.Record.Operation, e.Record.Group = cause.Operation, cause.Group
		if deleted.holdingClaim != nil {
			e.Record.Holding = new(moving.IDOf(deleted.holdingClaim))
		}
	}
}

// withoutHalves keeps an undo from giving a pod only some of its later volumes back. An undelete may have replaced one
// of the pod's claims without displacing a volume, if that claim was being deleted or had no volume yet.
func (p *planner) withoutHalves(moves []finished) []finished {
	returned, lacking := p.returnedNames(moves), sets.New[string]()
	for _, e := range p.entries {
		name := e.Record.From.Claim.Key()
		if e.Reverses && e.Record.Role == moving.StaysDeleted && len(e.Record.Leaving) > 0 && !returned.Has(name) {
			lacking.Insert(p.usersOf(name)...)
		}
	}
	isHalf := func(owner moving.Owner) bool {
		claim := p.claim(owner.Claim.Key())
		isUntouched := claim != nil && claim.UID == owner.UID && claim.DeletionTimestamp == nil
		return !isUntouched && lacking.HasAny(p.usersOf(owner.Claim.Key())...)
	}
	for _, e := range p.entries {
		if e.Reverses && e.Record.WasDisplaced && isHalf(e.Record.To) {
			e.Record.Role, e.Record.To, e.Record.Pods = moving.Displaced, moving.Owner{}, 0
		}
	}
	return slices.DeleteFunc(moves, func(f finished) bool { return f.Displaced && isHalf(f.Owner) })
}

// returnedNames returns the claims that have a volume to go back to.
func (p *planner) returnedNames(moves []finished) sets.Set[types.NamespacedName] {
	returned := sets.New[types.NamespacedName]()
	for _, f := range moves {
		returned.Insert(f.Owner.Claim.Key())
	}
	for _, e := range p.entries {
		returned.Insert(e.Record.To.Claim.Key())
	}
	return returned
}

// groupsNotWhollyReturned returns the groups in which an undelete had no volume to displace for some claim.
func (p *planner) groupsNotWhollyReturned(moves []finished) sets.Set[string] {
	returned, groups := p.returnedNames(moves), sets.New[string]()
	for _, e := range p.entries {
		if e.Record.Role == moving.StaysDeleted && !returned.Has(e.Record.From.Claim.Key()) {
			groups.Insert(e.Record.Group)
		}
	}
	return groups
}

// hasStranger reports whether a later claim has a name, with a volume that is neither one of these nor in the plan.
func (p *planner) hasStranger(name types.NamespacedName, known ...*corev1.PersistentVolume) bool {
	claim := p.claim(name)
	if claim == nil || slices.Contains(known, p.volume(claim.Spec.VolumeName)) {
		return false
	}
	if claim.Spec.VolumeName == "" {
		// It is no stranger if it is about to get a volume that the operation has reserved.
		reserved := rebind.RivalFor(p.cluster, name, claim)
		return reserved == nil || p.planned[reserved.Name] == nil && !slices.Contains(known, reserved)
	}
	return !slices.ContainsFunc(p.entries, func(e *entry) bool {
		r := e.Record
		return slices.Contains([]string{e.Checked.Name, r.Converted, ptr.Deref(r.Copy, moving.Copy{}).Volume},
			claim.Spec.VolumeName)
	})
}

// checkWholeGroups refuses to take back only some claims of a workload. Somebody may have deleted one of the old PVs,
// and a restored claim that replaced no other leaves no trace once it is finished.
func (p *planner) checkWholeGroups(moves []finished) error {
	type progress struct {
		found  sets.Set[types.NamespacedName]
		wanted int
		// underWay is a record of the operation. recorded says that it had stored all its records.
		underWay         *moving.Record
		recorded, undone bool
		// kept are the earlier volumes that still exist.
		kept []*corev1.PersistentVolume
	}
	groups := map[string]*progress{}
	of := func(id string, changes int) *progress {
		if groups[id] == nil {
			groups[id] = &progress{found: sets.New[types.NamespacedName]()}
		}
		groups[id].wanted = max(groups[id].wanted, changes)
		return groups[id]
	}
	for _, e := range p.entries {
		switch r := e.Seen; {
		case r == nil:
		case r.Kind == moving.Undo:
			of(r.Group, 0).undone = true
		case r.Role == moving.Displaced:
			// This name has a volume to go back to, even if an earlier undo has ended the record of its successor.
			of(r.Group, 0).found.Insert(r.From.Claim.Key())
		case r.Role == moving.Gives:
			g, claim := of(r.Group, r.Changes), p.claim(r.To.Claim.Key())
			g.underWay = r
			g.found.Insert(r.To.Claim.Key())
			g.recorded = g.recorded || claim != nil && (slices.Contains(claim.Finalizers, moving.Finalizer) ||
				claim.Spec.VolumeName == e.Checked.Name && claim.UID != r.From.UID)
		}
	}
	for _, f := range moves {
		g := of(f.Group, f.Changes)
		g.found.Insert(f.Owner.Claim.Key())
		g.recorded, g.kept = true, append(g.kept, f.old)
	}
	for _, id := range slices.Sorted(maps.Keys(groups)) {
		switch g := groups[id]; {
		case g.found.Len() >= g.wanted || g.undone || !g.recorded:
		case g.underWay != nil:
			return fmt.Errorf("the %s of claim %q is nearly finished. Undoing the rest would leave its workload on a mix "+
				"of old and new volumes. To finish it, run: %s", g.underWay.Kind, g.underWay.To.Claim.Key(), g.underWay.Command())
		default:
			return errors.New(
				"Moorage refuses to undo this: some of the claims that changed together have no earlier volume to go " +
					"back to, so the workload would run on a mix of old and new volumes" + howToReadKept(g.kept))
		}
	}
	return nil
}

// howToReadKept returns the sentences, to append to a refusal, that name the earlier volumes that still exist.
func howToReadKept(kept []*corev1.PersistentVolume) string {
	var names []string
	for _, pv := range kept {
		names = append(names, pv.Name)
	}
	if len(names) == 0 {
		return ""
	}
	last := rebind.ClaimRefOf(kept[0]).Key()
	return fmt.Sprintf(". The other earlier volumes (%s) are still kept. "+
		"To read one, reserve it for a new claim, and then create that claim. For example: moorage release %s --to %s",
		terminal.AbbreviateList(names), terminal.ShellWord("pv/"+names[0]), terminal.ShellWord(last.String()+"-earlier"))
}

// canGoBack reports whether an undo would find all claims of a group that is being resumed.
func (p *planner) canGoBack(group string) bool {
	moves, _ := p.findFinished()
	return p.checkWholeGroups(slices.DeleteFunc(moves, func(f finished) bool { return f.Group != group })) == nil
}

// checkNoHalfIsPruned refuses to give a claim its copy again, if another claim of its pod has finished its move and
// has lost its copy since.
func (p *planner) checkNoHalfIsPruned() error {
	if len(p.entries) == 0 {
		return nil
	}
	moves, _ := p.findFinished()
	for _, f := range moves {
		name := f.Owner.Claim.Key()
		if !p.wasPrunedHalfWay(f) || volume.Paired(p.claim(name), f.current) {
			continue
		}
		for _, e := range p.entries {
			if e.gives() && e.Record.Group == f.Group && !volume.Paired(p.claim(e.Record.To.Claim.Key()), e.result) {
				return fmt.Errorf("somebody has deleted claim %q after its move had finished. Carrying on with claim %q would "+
					"start their pod on a mix of copied and empty volumes. An undo returns both claims to their original "+
					"volumes, which lack the data written after the move", name, e.Record.To.Claim.Key())
			}
		}
	}
	return nil
}
