package resize

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"moorage.dev/moorage/internal/growth"
)

// plan is the result of the checks. Nothing is changed unless it has no refusals.
type plan struct {
	entries []entry
	// sizes is the StatefulSet's annotation after the resize. It is nil if the request names claims.
	sizes    growth.TemplateSizes
	refusals []error
	notes    []string
	// manifests says what the user must change in git.
	manifests []string
}

// entry is a claim that has passed the checks.
type entry struct {
	subject
	action action
}

// makePlan makes every check that needs no request to the API server.
func makePlan(r request, s scene, now time.Time) *plan {
	p, subjects := &plan{}, s.subjects
	if s.set != nil {
		subjects = p.selectReplicas(r, s)
		p.planAnnotation(r, s.set)
	} else {
		p.checkNamedClaims(r, s)
	}
	for _, c := range subjects {
		if err := p.addClaim(r, s, c, now); err != nil {
			p.refusals = append(p.refusals, err)
		}
	}
	// The gate would hold only the first raise, after the StatefulSet had been annotated.
	if held := s.pause.Requested(); held.Holds(now) && p.setsRequests() {
		p.refuse("Moorage is paused %s. A pause holds a resize, because a disk cannot shrink again. "+
			"To end the pause, run: moorage resume", held.End())
	}
	return p
}

func (p *plan) addClaim(r request, s scene, c subject, now time.Time) error {
	action, err := c.chooseAction(r.size)
	if err != nil {
		return err
	}
	owner := growth.OwnerOf(c.claim, s.set != nil || findReplica(s.sets, c).set != nil)
	switch action {
	case leave:
	case await:
		err = c.checkClass()
	case setRequest:
		err = c.checkRaise(owner, s.allowance, r.size, now)
		p.note("%s", c.describeCloudLimit(now))
	}
	if err != nil {
		return err
	}
	if _, malformed := growth.PolicyOf(c.claim, c.class); malformed != nil {
		p.note("Moorage grows nothing automatically while %v.", malformed)
	}
	if action == setRequest || c.claim.Annotations[growth.AnnResizedFrom] != "" && c.requested() == r.size {
		p.adviseOnClaim(c, owner, r.size)
	}
	p.entries = append(p.entries, entry{c, action})
	return nil
}

func (s subject) checkRaise(owner growth.Owner, allowance growth.Allowance, size int64, now time.Time) error {
	if err := s.checkClass(); err != nil {
		return err
	}
	return cmp.Or(s.checkDiskType(size), s.checkOwner(owner, size), s.checkChangesPerDay(now),
		s.spendAllowance(allowance, size))
}

func (p *plan) checkNamedClaims(r request, s scene) {
	for _, name := range r.claims {
		if !slices.ContainsFunc(s.subjects, func(c subject) bool { return c.claim.Name == name }) {
			p.refuse("there is no claim %q in namespace %q", name, r.namespace)
		}
	}
	for _, c := range s.subjects {
		if of := findReplica(s.sets, c); of.set != nil {
			p.noteNewReplicas(r, of)
		}
	}
}

func (p *plan) setsRequests() bool {
	return slices.ContainsFunc(p.entries, func(e entry) bool { return e.action == setRequest })
}

func (p *plan) refuse(format string, args ...any) {
	p.refusals = append(p.refusals, fmt.Errorf(format, args...))
}

// note drops an empty note, and one that the plan has already.
func (p *plan) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); note != "" && !slices.Contains(p.notes, note) {
		p.notes = append(p.notes, note)
	}
}

func (e entry) describe(size int64) string {
	name, has, wanted := e.claim.Name, growth.Quantity(e.capacity()), growth.Quantity(size)
	switch {
	case e.action == leave:
		return fmt.Sprintf("Claim %q already has %s.", name, has)
	case e.action == await:
		return fmt.Sprintf("Claim %q is already being resized from %s to %s.", name, has, wanted)
	case e.requested() > size:
		return fmt.Sprintf("Claim %q grows from %s to %s, in place of its failed request for %s.",
			name, has, wanted, growth.Quantity(e.requested()))
	default:
		return fmt.Sprintf("Claim %q grows from %s to %s.", name, has, wanted)
	}
}
