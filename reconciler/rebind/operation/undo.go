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

	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/rebind"
)

// planUndo takes back the operation that is under way, with the parts of it that have finished. If none is under way,
// it takes back the last move.
func (p *planner) planUndo() error {
	if err := p.checkWorkloadsExist(); err != nil {
		return err
	}
	underWay := slices.DeleteFunc(p.underWay(false),
		func(pv string) bool { return p.UndeleteOnly && p.records[pv].Kind == moving.Move })
	operations, groups := sets.New[string](), sets.New[string]()
	for _, name := range underWay {
		r, pv := p.records[name], p.volume(name)
		if r.Converted != "" && pv.DeletionTimestamp != nil {
			return fmt.Errorf("the conversion of claim %q is nearly finished, and cannot be undone. To finish it, run: %s",
				r.From.Claim.Key(), r.Command())
		}
		operations.Insert(r.Operation)
		groups.Insert(r.Group)
	}
	p.resume(underWay)

	all, ended := p.findFinished()
	selected := slices.DeleteFunc(slices.Clone(all), func(f finished) bool { return !p.selectsFinished(f) })
	if len(underWay) == 0 && !p.UndeleteOnly {
		operations = p.lastOperations(selected)
	}
	for _, f := range selected {
		if operations.Has(f.Operation) && !p.KeepFinished {
			groups.Insert(f.Group)
		}
	}
	all = slices.DeleteFunc(all, func(f finished) bool { return !groups.Has(f.Group) || p.planned[f.old.Name] != nil })
	all = p.withoutHalves(all)
	p.addUndos(append(all, p.displacedWithoutRecord()...))
	switch {
	case len(p.entries) > 0:
		return p.checkWholeGroups(all)
	case ended != nil && !p.UndeleteOnly && !p.KeepFinished:
		return ended
	case p.UndeleteOnly:
		p.say("No undelete of %s is under way. Nothing was changed. "+
			"To swap back the volumes of a finished undelete, use moorage move --undo.", p.objects())
	case len(p.Claims) == 1:
		p.say("Claim \"%s/%s\" has no move to undo. Nothing was changed.", p.Namespace, p.Claims[0])
	default:
		p.say("There is no move to undo for %s. Nothing was changed.", p.objects())
	}
	return nil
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

// addUndos adds the finished moves to the records that were reversed. If several volumes were taken from one name, the
// name gets the volume that was moved, or else the oldest. The others stay displaced.
func (p *planner) addUndos(moves []finished) {
	taken := sets.New[types.NamespacedName]()
	wasDisplaced := func(e *entry) bool { return e.gives() && e.Record.WasDisplaced }
	for _, e := range p.entries {
		if e.gives() && !wasDisplaced(e) && !e.isErased() {
			taken.Insert(e.Record.To.Claim.Key())
		}
	}
	displaced := map[string]finished{}
	for _, f := range moves {
		if name := f.Owner.Claim.Key(); f.Displaced {
			displaced[f.old.Name] = f
		} else if !taken.Has(name) {
			taken.Insert(name)
			p.addUndo(f)
		}
	}
	// A later claim stays if its pod has another claim that gets no volume back. The pod would otherwise run on a mix.
	partial := p.groupsNotWhollyReturned(moves)
	stays := func(group string, name types.NamespacedName, known ...*corev1.PersistentVolume) bool {
		return taken.Has(name) || partial.Has(group) && p.hasStranger(name, known...)
	}
	oldestFirst := slices.SortedStableFunc(slices.Values(p.volumes()),
		func(a, b *corev1.PersistentVolume) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	for _, pv := range oldestFirst {
		e := p.planned[pv.Name]
		switch f, isFinished := displaced[pv.Name]; {
		case isFinished && !stays(f.Group, f.Owner.Claim.Key(), f.old, f.current):
			taken.Insert(f.Owner.Claim.Key())
			p.addUndo(f)
		case e == nil || !wasDisplaced(e):
		case stays(e.Record.Group, e.Record.To.Claim.Key(), pv):
			e.Record.Role, e.Record.To, e.Record.Pods = moving.Displaced, moving.Owner{}, 0
		default:
			taken.Insert(e.Record.To.Claim.Key())
		}
	}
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
		g.recorded = true
	}
	for _, id := range slices.Sorted(maps.Keys(groups)) {
		switch g := groups[id]; {
		case g.found.Len() >= g.wanted || g.undone || !g.recorded:
		case g.underWay != nil:
			return fmt.Errorf("the %s of claim %q is nearly finished. Undoing the rest would leave its workload on a mix "+
				"of old and new volumes. To finish it, run: %s", g.underWay.Kind, g.underWay.To.Claim.Key(), g.underWay.Command())
		default:
			return errors.New("this cannot be undone: some of the claims that changed together have no earlier volume to go " +
				"back to, so the workload would run on a mix of old and new volumes. The other earlier volumes are still kept. " +
				"To read one, give it another claim with moorage release --to")
		}
	}
	return nil
}

// canGoBack reports whether an undo would find all claims of a group that is being resumed.
func (p *planner) canGoBack(group string) bool {
	moves, _ := p.findFinished()
	return p.checkWholeGroups(slices.DeleteFunc(moves, func(f finished) bool { return f.Group != group })) == nil
}

func (p *planner) addUndo(f finished) {
	from := f.Owner
	// A holding claim only keeps the present volume for a deleted claim, and is not in the way.
	inUse := volume.Paired(f.claim, f.current) && !holding.Is(p.Own, f.claim)
	if inUse {
		from = rebind.OwnerOf(f.claim, f.current)
	}
	e := p.add(f.old, from, f.Owner)
	e.Record.Operation, e.Record.Group, e.Record.Undoes = f.Operation, f.Group, f.Cause
	if f.old.DeletionTimestamp != nil || rebind.BeingErased(f.old) {
		e.refusal = fmt.Errorf("the old volume, %q, is being deleted", f.old.Name)
	}
	if inUse {
		e.Record.Leaving = []moving.ClaimID{moving.IDOf(f.claim)}
	}
}

// addPrunedBeside restores the other claims of the pods that an undo stops, if somebody has deleted them. They would
// otherwise go with those pods.
func (p *planner) addPrunedBeside() {
	for i := 0; i < len(p.entries); i++ {
		cause := p.entries[i]
		for _, leaver := range p.leaversOf(cause) {
			for _, claim := range p.claimsOfPodsOn(leaver) {
				pv := p.volumeOf(claim)
				if pv == nil || claim.DeletionTimestamp == nil || isEphemeral(claim) || p.planned[pv.Name] != nil ||
					len(p.busy[keyOf(claim)]) > 0 || p.isGiven(keyOf(claim)) || claim == leaver {
					continue
				}
				deleted, _ := deletedOn(p.cluster, p.Own, pv)
				e := p.add(pv, deleted.Owner, deleted.Owner)
				e.Record.Operation, e.Record.Group = cause.Record.Operation, cause.Record.Group
				e.Record.Leaving = []moving.ClaimID{moving.IDOf(claim)}
			}
		}
	}
}

// claimsOfPodsOn returns all claims of the pods that run on a claim.
func (p *planner) claimsOfPodsOn(claim *corev1.PersistentVolumeClaim) (claims []*corev1.PersistentVolumeClaim) {
	for _, pod := range p.podsOf(keyOf(claim)) {
		for _, name := range volume.ClaimNames(pod) {
			if other := p.claim(types.NamespacedName{Namespace: pod.Namespace, Name: name}); other != nil &&
				pod.Spec.NodeName != "" {
				claims = append(claims, other)
			}
		}
	}
	return claims
}
