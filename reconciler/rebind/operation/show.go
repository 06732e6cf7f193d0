package operation

import (
	"fmt"
	"slices"

	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/terminal"
)

func (p *planner) showPlan() {
	if slices.ContainsFunc(p.entries, func(e *entry) bool { return e.Seen != nil && !e.Reverses }) {
		p.say("This was begun earlier, and is carried on.")
	}
	lastTurn := p.workloads[len(p.workloads)-1].turn
	if lastTurn == p.workloads[0].turn {
		p.say("Plan:")
	} else {
		p.say("Plan, one after another. Each waits until the pods before it are Ready:")
	}
	for i, w := range p.workloads {
		p.say("  %d. %s", i+1, w.name)
		for _, e := range w.entries() {
			p.say("     %s", p.describe(e))
		}
		var pods []string
		for _, pod := range w.stopping {
			pods = append(pods, pod.Name)
		}
		switch {
		case len(pods) == 0:
		case p.DisableEviction:
			p.say("     Each of these pods is deleted, regardless of its budget: %s.", terminal.AbbreviateList(pods))
		default:
			p.say("     Each of these pods is evicted, and is down until its claims are back: %s.",
				terminal.AbbreviateList(pods))
		}
	}
	for _, note := range p.notes {
		p.say("Warning: %s", note)
	}
	p.showChangeInPlace()
}

func (p *planner) describe(e *entry) string {
	r, pv := e.Record, e.Checked.Name
	switch to := r.To.Claim.Key(); {
	case r.Role == moving.Displaced && r.Kind == moving.Undo:
		return fmt.Sprintf("Claim %q loses volume %q. That volume is kept, with what was written to it.",
			r.From.Claim.Key(), pv)
	case r.Role == moving.Displaced:
		return fmt.Sprintf("Claim %q loses its present volume %q, which is kept.", r.From.Claim.Key(), pv)
	case r.Role == moving.StaysDeleted:
		return fmt.Sprintf("Volume %q is kept for the deleted claim %q again.", pv, r.Deleted.Claim.Key())
	case e.copies():
		where := "a zone that is chosen when the copy is created"
		if r.Copy.Zone != "" {
			where = "zone " + string(r.Copy.Zone)
		}
		return fmt.Sprintf("Claim %q gets a copy of volume %q: %s of class %q, in %s. The old disk is kept.",
			to, pv, r.Copy.Size.Storage(), r.Copy.Class, where)
	case r.Kind == moving.Move && r.Converted != "":
		return fmt.Sprintf("Claim %q gets the CSI volume %q in place of volume %q, on the same disk.", to, r.Converted, pv)
	case r.Kind == moving.Move:
		return fmt.Sprintf("Claim %q is deleted, and claim %q gets its volume %q.", r.From.Claim.Key(), to, pv)
	default:
		return fmt.Sprintf("Claim %q gets volume %q back.", to, pv)
	}
}

// outcome says what a claim has after the operation. pv is its volume.
func outcome(r moving.Record, source, pv string) string {
	switch to := r.To.Claim.Key(); {
	case r.Kind == moving.Move && r.Copy != nil:
		return fmt.Sprintf("claim %q has moved, with its data, from volume %q to volume %q", to, source, pv)
	case r.Kind == moving.Move && r.Converted != "":
		return fmt.Sprintf("claim %q has the CSI volume %q, on the disk that it had before", to, pv)
	case r.Kind == moving.Move:
		return fmt.Sprintf("claim %q has volume %q, with the data of claim %q", to, pv, r.From.Claim.Key())
	default:
		return fmt.Sprintf("claim %q has volume %q again, with its data", to, pv)
	}
}
