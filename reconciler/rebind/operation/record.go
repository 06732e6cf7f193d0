package operation

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/reconciler/rebind"
)

// recordAll stores the operation on every PV, before any claim changes. If another command gets in the way, it takes
// its own records back.
//
// The PVs with the data go first: their windows stop sooner, and a killed run leaves no claim displaced for nothing.
// An undo begins with the records that it reverses, whose own command may be about to finish.
// Beyond that, all commands record in the order of the PVs' names, so that two which overlap do not both lose.
func (r *runner) recordAll() error {
	var entries []*entry
	for _, w := range r.workloads {
		entries = append(entries, w.entries()...)
	}
	slices.SortFunc(entries, func(a, b *entry) int {
		return cmp.Or(cmp.Compare(a.Record.Role, b.Record.Role), byName(a.Checked, b.Checked))
	})
	isReversed := func(e *entry) bool { return e.Reverses }
	entries = append(slices.DeleteFunc(slices.Clone(entries), func(e *entry) bool { return !isReversed(e) }),
		slices.DeleteFunc(entries, isReversed)...)
	r.say("Recording the %s on %d volume(s). Their data is kept from here on.", r.Kind, len(entries))
	for i, e := range entries {
		refusal, err := r.record(e.Entry)
		if err != nil {
			return r.explainFailure(err, entries)
		}
		if pv := r.volume(e.Checked.Name); refusal != nil && i > 0 && r.Kind == moving.Undelete &&
			(pv == nil || rebind.BeingErased(pv)) {
			return r.explainFailure(refusal, entries[:i+1]) // Its window has just ended. The others must not end too.
		}
		if refusal != nil && e.Reverses {
			return r.withdraw(refusal, entries[:i])
		}
		if refusal != nil {
			return r.takeBack(refusal, entries[:i])
		}
	}
	// A claim's name has no object to lock. Each command writes first and reads then, so one of two sees the other.
	r.read(cache.Ref{Kind: cache.Volume})
	r.indexRecords()
	r.busyOwners = nil
	for _, namespace := range slices.Sorted(maps.Keys(r.namespaces)) {
		r.read(cache.Ref{Kind: cache.Claim, Namespace: namespace})
	}
	for _, e := range entries {
		if conflict := cmp.Or(r.findConflict(e), r.findNewOwner(e)); conflict != nil && r.err == nil {
			return r.takeBack(conflict, entries)
		}
	}
	if r.err != nil {
		return r.explainFailure(r.err, entries)
	}
	return nil
}

func (r *runner) record(e rebind.Entry) (refusal, err error) {
	spec := engine.Spec[string, rebind.Snapshot]{
		Name: "rebind", Decide: rebind.Next,
		Gather: func(string, engine.Pass) rebind.Snapshot {
			stored, _ := moving.Of(cmp.Or(r.volume(e.Checked.Name), e.Checked))
			if stored != nil && stored.Run != e.Record.Run {
				r.others[e.Checked.Name] = stored
			}
			return rebind.GatherEntry(r.cluster, r.Own, e)
		},
	}
	last, err := engine.Once(r.ctx, r.API, spec, e.Checked.Name)
	switch {
	case last.Verb == engine.VerbDone: // After an error, only the reply was lost.
		return nil, nil
	case err == nil:
		return errors.New(last.Why.Message), nil
	default:
		return nil, err
	}
}

// withdraw puts back the records that an undo has reversed. If it kept only some, a later run would undo only those.
func (r *runner) withdraw(refusal error, reversed []*entry) error {
	for _, e := range reversed {
		back := rebind.Entry{Checked: e.Checked, Seen: r.others[e.Checked.Name], Record: e.Record, Withdraws: true}
		if _, err := r.record(back); err != nil {
			return r.explainFailure(errors.Join(refusal, err), reversed)
		}
	}
	return fmt.Errorf("%w\nThis command has changed no claim", refusal)
}

// takeBack undoes the records of an operation that has lost to another command.
func (r *runner) takeBack(refusal error, recorded []*entry) error {
	// Another run of the same operation has made the records, or is carrying on with them.
	isShared := func(e *entry) bool {
		other := r.others[e.Checked.Name]
		return e.Seen != nil || other != nil && other.Operation == e.Record.Operation
	}
	if len(recorded) == 0 || slices.ContainsFunc(r.entries, isShared) {
		return fmt.Errorf("%w\nThis command has changed no claim", refusal)
	}
	run := r.template.Run
	run.Number++
	quiet := r.Out
	r.Out = io.Discard
	defer func() { r.Out = quiet }()
	t := r.newTask(&workload{}, &group{}, run)
	t.Stage, t.Permissions = rebind.Deliver, rebind.Permissions{}
	for _, e := range recorded {
		pv := r.volume(e.Checked.Name)
		if stored, _ := moving.Of(cmp.Or(pv, e.Checked)); stored == nil || stored.Run != r.template.Run {
			continue
		}
		back := rebind.Entry{Checked: pv, Seen: &e.Record, Record: rebind.Reverse(e.Record, pv), Reverses: true}
		back.Record.Run, back.Unstarted = run, true
		if lost, err := r.record(back); err != nil {
			return r.explainFailure(errors.Join(refusal, err), recorded)
		} else if lost == nil {
			t.Parts = append(t.Parts, rebind.Part{Volume: pv.Name, Leaving: len(back.Record.Leaving)})
		}
	}
	for !t.ended {
		r.fresh = cache.Live{}
		if progress := r.advance(t); !progress && !t.ended {
			r.sleep(lookEvery)
		}
	}
	if t.failure != nil {
		return r.explainFailure(errors.Join(refusal, t.failure), recorded)
	}
	return fmt.Errorf("%w\nThis command has changed no claim", refusal)
}
