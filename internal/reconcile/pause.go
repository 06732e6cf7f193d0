package reconcile

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"moorage.dev/moorage/internal/history"
	"moorage.dev/moorage/internal/pause"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/state"
)

// Pause is how the controllers of one term heed a pause, and which of their keys it holds.
type Pause struct {
	ref state.Ref
	// changed is called when the list of held steps has.
	changed func()

	mu   sync.Mutex
	held map[heldKey]*heldStep
}

// heldKey has a key of whichever controller. Two keys may print alike.
type heldKey struct {
	controller string
	key        any
}

type heldStep struct {
	// entry is zero until the key is known to be held.
	entry history.Entry
	wake  func()
}

// NewPause heeds the ConfigMap in Moorage's namespace.
func NewPause(namespace string, changed func()) *Pause {
	return &Pause{ref: state.Ref{Kind: state.ConfigMap, Namespace: namespace, Name: pause.ConfigMapName}, changed: changed, held: map[heldKey]*heldStep{}}
}

// Held returns the steps that wait, the oldest first.
func (p *Pause) Held() (steps []history.Entry) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, step := range p.held {
		if step.entry.Kind != "" {
			steps = append(steps, step.entry)
		}
	}
	slices.SortFunc(steps, func(a, b history.Entry) int { return cmp.Or(a.At.Compare(b.At), cmp.Compare(a.Step, b.Step)) })
	return steps
}

// WakeHeld has every key that waits decided again.
func (p *Pause) WakeHeld() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, step := range p.held {
		step.wake()
	}
}

func (p *Pause) note(key heldKey, entry history.Entry, wake func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	step := cmp.Or(p.held[key], &heldStep{wake: wake})
	if p.held[key] = step; entry.Kind != "" && entry.Step != step.entry.Step {
		step.entry = entry
		p.changed()
	}
}

func (p *Pause) forget(key heldKey) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if step := p.held[key]; step != nil {
		if delete(p.held, key); step.entry.Kind != "" {
			p.changed()
		}
	}
}

// erases reports whether a step loses data if the cluster's objects are out of date. Failover's steps rest on the cloud's
// word or an operator's instead, so they go on after a restore of etcd.
func (h Harm) erases() bool {
	return h != "" && h != ForcesDetach && h != DeletesPod && h != StopsMachine
}

// unlessPaused returns a destructive step if a live read has just found no pause, or else that read or the wait. The cache
// is proof enough of a pause.
func (p *pass[K, S]) unlessPaused(step Step) Step {
	paused, key, wake := p.env.Pause, heldKey{p.spec.Name, p.key}, func() { p.Wake(p.key) }
	paused.note(key, history.Entry{}, wake) // Before the cache is read, so that the end of a pause is not missed.
	stored, confirmed := p.env.API.ConfigMaps.Confirmed(p.Live, paused.ref.Namespace, paused.ref.Name)
	found := pause.Of(stored)
	if !step.Harm.erases() {
		found = found.Requested()
	}
	switch {
	case found.Holds(time.Now()):
		entry := p.entryFor(step)
		entry.Evidence = nil
		paused.note(key, entry, wake)
		wait := WaitUntil(found.Until, reason.Paused.Withf("Moorage is paused %s, and holds this step: %s", found.End(), step.Why.Message))
		for _, event := range step.Events {
			wait = wait.WithEvent(event.On)
		}
		if step.Old != nil {
			wait = wait.WithEvent(step.Old)
		}
		return wait
	case !confirmed:
		return Read(paused.ref)
	default:
		return step
	}
}
