package resize

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/reconciler/rebind/operation"
)

const (
	// lookEvery is the pause between two rounds. It grows to slowestLook as the wait goes on.
	lookEvery, slowestLook = 250 * time.Millisecond, 2 * time.Second
	// longestRest limits the pause after a slow round.
	longestRest = 10 * time.Second
	// mostErrors is how many rounds may fail in a row.
	mostErrors = 4
)

// task is a claim that the command waits for, with the progress that it last printed.
type task struct {
	name string
	uid  types.UID
	progress
}

// awaitGrowth reads the claims in rounds until each has an outcome.
func (r *resizer) awaitGrowth(ctx context.Context) error {
	started, failedRounds := time.Now(), 0
	for {
		began := time.Now()
		warnings, err := r.readRound(ctx)
		if err != nil {
			failedRounds++
			if failedRounds >= mostErrors || engine.IsRefusal(err) {
				return err
			}
		} else {
			failedRounds = 0
			unbound, err := r.addNewClaims(ctx)
			if err != nil {
				return err
			}
			r.updateTasks(warnings)
			isOver := r.noWait || len(r.findTasks(unfinished)) == 0
			if began.After(r.lookUntil) && (isOver && len(unbound) == 0 || began.Sub(started) > r.timeout) {
				return r.collectFailures(unbound)
			}
		}
		// Spend a fifth of the time on reads, unless they are very slow.
		rest := max(min(max(lookEvery, time.Since(started)/10), slowestLook), min(4*time.Since(began), longestRest))
		select {
		case <-time.After(rest):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// readRound updates the cache, and returns the namespace's warnings if a claim may need them.
func (r *resizer) readRound(ctx context.Context) ([]corev1.Event, error) {
	if err := r.readNamespace(ctx); err != nil || len(r.findTasks(unfinished)) == 0 {
		return nil, err
	}
	for _, t := range r.tasks {
		if c := r.subjectOf(t); t.outcome == unfinished && c.claim != nil && c.isKubeletsTurn() && c.diskSize() < r.size {
			if err := r.readVolume(ctx, c.claim); err != nil {
				return nil, err
			}
		}
	}
	var events corev1.EventList
	err := r.api.Client.List(ctx, &events, client.InNamespace(r.namespace),
		client.MatchingFields{"type": corev1.EventTypeWarning})
	return events.Items, err
}

func (r *resizer) subjectOf(t *task) subject {
	return subjectOf(r.api.Cluster, r.api.Claims.Get(r.namespace, t.name))
}

// addNewClaims resizes the claims that the StatefulSet has created at the old size since the plan was made. It returns
// those that cannot be resized yet, because they are not bound.
func (r *resizer) addNewClaims(ctx context.Context) (unbound []string, _ error) {
	if r.set == "" {
		return nil, nil
	}
	var bound []string
	for _, name := range r.findReplicaClaims() {
		switch c := subjectOf(r.api.Cluster, r.api.Claims.Get(r.namespace, name)); {
		case r.checked[c.claim.UID] || c.requested() >= r.size || c.claim.DeletionTimestamp != nil:
		case c.claim.Status.Phase == corev1.ClaimBound:
			bound = append(bound, name)
		default:
			unbound = append(unbound, name)
		}
	}
	if text := terminal.AbbreviateList(unbound); text != r.saidUnbound {
		r.saidUnbound = text
		if text != "" {
			r.say("  These claims have just been created at a smaller size, and are resized once they are bound: %s", text)
		}
	}
	if len(bound) == 0 {
		return unbound, nil
	}
	s, err := r.readScene(ctx, bound)
	if err != nil {
		return nil, err
	}
	s.isPartial = true
	p, err := r.checkScene(ctx, s)
	if err != nil {
		return nil, err
	}
	for _, e := range p.entries {
		r.say("  %s It was created while this command ran.", e.describe(r.size))
	}
	r.showNotes(p)
	for _, advice := range p.manifests {
		if !slices.Contains(r.manifests, advice) {
			r.manifests = append(r.manifests, advice)
		}
	}
	return unbound, r.raiseRequests(ctx, p)
}

// updateTasks prints each claim's progress when it changes.
func (r *resizer) updateTasks(warnings []corev1.Event) {
	for _, t := range r.tasks {
		if t.outcome != unfinished {
			continue
		}
		now := progress{failed, "the claim has been deleted"}
		if c := r.subjectOf(t); c.claim != nil && c.claim.UID == t.uid {
			now = c.readProgress(r.size, warnings)
		}
		if now != t.progress {
			t.progress = now
			r.say("  %s: %s", t.name, terminal.Printable(t.text))
		}
	}
}

// collectFailures returns nil if the wait has ended well.
func (r *resizer) collectFailures(unbound []string) error {
	var (
		failures []error
		first    string
	)
	add := func(claim, format string, args ...any) {
		failures, first = append(failures, fmt.Errorf(format, args...)), cmp.Or(first, claim)
	}
	for _, t := range r.tasks {
		switch {
		case t.outcome == failed:
			add(t.name, "claim %q: %s", t.name, t.text)
		case t.outcome == unfinished && !r.noWait:
			add(t.name, "gave up on claim %q after %s: %s", t.name, r.timeout, t.text)
		}
	}
	for _, name := range unbound {
		add(name, "gave up on claim %q after %s: it has a smaller size, and cannot be resized until it is bound",
			name, r.timeout)
	}
	if len(failures) == 0 {
		return nil
	}
	return fmt.Errorf("%w\nFor the cause and the next step, run: moorage explain pvc/%s -n %s",
		operation.Summarize(failures), first, r.namespace)
}
