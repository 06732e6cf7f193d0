package reconcile

import (
	"fmt"
	"slices"

	"moorage.dev/moorage/internal/state"
)

// Harm is what a destructive step does that cannot be undone.
type Harm string

// The kinds of destructive step.
const (
	DeletesDisk     Harm = "delete-disk"
	StartsScrub     Harm = "start-scrub"
	ForcesDetach    Harm = "force-detach"
	DeletesPod      Harm = "delete-pod"
	DropsDiskRecord Harm = "drop-disk-record"
)

// Irreversible is a Request that the engine sends only in a destructive step.
type Irreversible interface{ Irreversible() }

// Destructive marks a step that cannot be undone, and names the objects that it rests on. The engine takes it only if all
// have been read live since the key's last write or call. Otherwise it reads them, in this order, and decides again.
func (s Step) Destructive(harm Harm, restsOn ...state.Ref) Step {
	s.Harm, s.RestsOn = harm, restsOn
	return s
}

// Confirm returns the step to take: this one, or the live reads that a destructive one still lacks. It refuses a step
// that is destructive by nature and not marked so, and one that no read and no resourceVersion guards.
func (s Step) Confirm(live state.Live) (Step, error) {
	guarded := s.Verb == VerbPatch || s.Verb == VerbPatchStatus || s.Verb == VerbDelete
	unread := func(ref state.Ref) bool {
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
