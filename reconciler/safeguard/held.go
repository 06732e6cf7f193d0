package safeguard

import (
	"cmp"
	"slices"
	"sync"

	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/records/history"
)

// heldSteps has the keys that have proposed a destructive step, and the steps that a pause is holding.
type heldSteps struct {
	// changed is called when the result of entries changes.
	changed func()

	mu    sync.Mutex
	byKey map[engine.Key]*heldStep
}

type heldStep struct {
	// entry is zero until the step is known to be held.
	entry history.Entry
	wake  func()
}

func newHeldSteps() *heldSteps {
	return &heldSteps{changed: func() {}, byKey: map[engine.Key]*heldStep{}}
}

// entries returns the held steps, the oldest first.
func (h *heldSteps) entries() (entries []history.Entry) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, step := range h.byKey {
		if step.entry.Kind != "" {
			entries = append(entries, step.entry)
		}
	}
	slices.SortFunc(entries,
		func(a, b history.Entry) int { return cmp.Or(a.At.Compare(b.At), cmp.Compare(a.Step, b.Step)) })
	return entries
}

// watch registers the key of a proposal, so that wakeAll wakes it.
func (h *heldSteps) watch(proposal engine.Proposal) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.byKey[proposal.Key] == nil {
		h.byKey[proposal.Key] = &heldStep{wake: proposal.Wake}
	}
}

// markHeld adds a watched proposal to the entries. A step that is already listed keeps its time.
func (h *heldSteps) markHeld(proposal engine.Proposal) {
	entry := entryFor(proposal)
	entry.Evidence = nil
	h.mu.Lock()
	defer h.mu.Unlock()
	if step := h.byKey[proposal.Key]; step != nil && step.entry.Step != entry.Step {
		step.entry = entry
		h.changed()
	}
}

func (h *heldSteps) remove(key engine.Key) {
	h.mu.Lock()
	defer h.mu.Unlock()
	step := h.byKey[key]
	delete(h.byKey, key)
	if step != nil && step.entry.Kind != "" {
		h.changed()
	}
}

func (h *heldSteps) wakeAll() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, step := range h.byKey {
		step.wake()
	}
}
