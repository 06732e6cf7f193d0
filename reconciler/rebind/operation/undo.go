package operation

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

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
	p.addNotYetDisplaced()
	p.addPrunedAfterUndo()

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
					p.isTakenCareOf(claim) || p.isGiven(keyOf(claim)) || claim == leaver {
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

// isTakenCareOf reports whether a record decides what becomes of a deleted claim. A record of this undo may have the
// claim's name only for an earlier claim that stays deleted.
func (p *planner) isTakenCareOf(claim *corev1.PersistentVolumeClaim) bool {
	return slices.ContainsFunc(p.busy[keyOf(claim)], func(pv string) bool {
		e := p.planned[pv]
		return e == nil || e.Record.Role != moving.StaysDeleted || slices.Contains(e.Record.Leaving, moving.IDOf(claim))
	})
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
