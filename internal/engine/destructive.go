package engine

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"moorage.dev/moorage/internal/cache"
)

// Harm is what a destructive step does that cannot be undone.
type Harm string

// Irreversible is a Request that the engine sends only in a destructive step.
type Irreversible interface{ Irreversible() }

// Destructive marks a step that cannot be undone, and names the objects that it rests on. The engine takes it only if
// all have been read live since the key's last write or call. Otherwise it reads them, in this order, and decides
// again.
func (s Step) Destructive(harm Harm, restsOn ...cache.Ref) Step {
	s.Harm, s.RestsOn = harm, restsOn
	return s
}

// Confirm returns the step to take: this one, or the live reads that a destructive one still lacks. It refuses a step
// that is destructive by nature and not marked so, and one that no read and no resourceVersion guards.
func (s Step) Confirm(live cache.Live) (Step, error) {
	guarded := s.Verb == VerbPatch || s.Verb == VerbPatchStatus || s.Verb == VerbDelete
	unread := func(ref cache.Ref) bool {
		_, read := live[ref]
		return !read
	}
	switch {
	case s.Harm == "" && (s.Verb == VerbForceDelete || s.call.irreversible):
		return Step{}, fmt.Errorf("refusing to %s: it is not marked as destructive", s)
	case s.Harm != "" && len(s.RestsOn) == 0 && !guarded:
		return Step{}, fmt.Errorf("refusing to %s: it is destructive, and rests on no live read", s)
	case slices.ContainsFunc(s.RestsOn, unread):
		return Read(s.RestsOn...), nil
	default:
		return s, nil
	}
}

// Gate is the engine's one hook for destructive steps. Its methods are called by many workers at once.
type Gate interface {
	// Admit is called after the step's live reads, and straight before the step is taken. It returns the step itself, or a
	// read or a wait to take instead. After an error, the step is not taken and its key backs off.
	Admit(context.Context, Proposal) (Step, error)
	// Taken is called for a step that has taken effect, or with unclear, for a step that may have. It must not block.
	Taken(proposal Proposal, unclear bool)
	// PassEnded is called with the last step of every pass, whether or not the pass proposed a destructive step.
	PassEnded(Key, Step)
}

// Key identifies a key of any controller.
type Key struct {
	Controller string
	key        any
}

// Proposal is a destructive step that a controller has decided on.
type Proposal struct {
	Step Step
	Key  Key
	At   time.Time
	// Live has the live reads that were made for the step.
	Live cache.Live
	// Wake has the key decided again.
	Wake func()
}

// propose returns nil unless the step must pass a Gate.
func (p *pass[K, S]) propose(step Step) *Proposal {
	if step.Harm == "" || p.env.Gate == nil {
		return nil
	}
	return &Proposal{
		Step: step, Key: Key{p.spec.Name, p.key}, At: time.Now(), Live: maps.Clone(p.Live),
		Wake: func() { p.Wake(p.key) },
	}
}

// askGate returns the step, or what the Gate puts in its place.
func (p *pass[K, S]) askGate(ctx context.Context, step Step) (admitted Step, err error) {
	proposal := p.propose(step)
	if proposal == nil {
		return step, nil
	}
	err = withinLease(ctx, func(ctx context.Context) error {
		admitted, err = p.env.Gate.Admit(ctx, *proposal)
		return err
	})
	if err != nil {
		return Step{}, fmt.Errorf("waiting to %s: %w", step, err)
	}
	return admitted, nil
}

// tellGate reports a destructive step that has taken effect, or may have.
func (p *pass[K, S]) tellGate(proposal *Proposal, done, unclear bool) {
	if proposal != nil && (done || unclear) {
		p.env.Gate.Taken(*proposal, unclear)
	}
}
