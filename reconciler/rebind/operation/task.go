package operation

import (
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/reconciler/diagnose/facts"
	"moorage.dev/moorage/reconciler/rebind"
)

// task is a group that is being carried out.
type task struct {
	rebind.Group
	entries []*entry
	label   string
	// waitsFor is the reason of the last wait, and since is when that wait began.
	waitsFor reason.Reason
	since    time.Time
	said     string
	wrote    bool
	// errors counts the passes that have failed in a row.
	errors int

	ended   bool
	failure error
}

func (r *runner) newTask(w *workload, g *group, run moving.Run) *task {
	t := &task{entries: g.entries, label: g.name, Group: rebind.Group{
		Permissions: r.Permissions, Settings: r.settings, Own: r.Own, Run: run, Finished: map[string]bool{},
		// A later replica must not stop while this one is still down.
		SkipPods: r.NoWait && w.turn == r.workloads[len(r.workloads)-1].turn,
	}}
	for _, e := range g.entries {
		part := rebind.Part{Volume: e.Checked.Name, Leaving: len(e.Record.Leaving)}
		if e.gives() && e.Record.Kind != moving.Move {
			part.Earlier = r.earlier[e.Record.To.UID]
		}
		if set := r.replicaOf(e.names()[0]).set; set != nil {
			part.StatefulSet = set.Name
		}
		t.Parts = append(t.Parts, part)
	}
	return t
}

// advance takes steps until a task ends or has to wait. It reports whether the task wrote anything, or ended.
func (r *runner) advance(t *task) (progress bool) {
	t.wrote = false
	last, err := r.engine.Pass(r.ctx, t)
	var failed *engine.Failure
	if errors.As(err, &failed) {
		t.ObserveFailure(*failed) // A second failure ends the pass, so no gather has seen it.
	}
	switch code := last.Why.Code; {
	case r.ctx.Err() != nil:
		t.failure = errors.New("interrupted")
	case errors.Is(err, engine.ErrUnsettled):
	case apierrors.IsTooManyRequests(err) && failed != nil && failed.Step.Verb == engine.VerbEvict:
		r.awaitBudget(t, err)
	case isPassing(err):
		r.wait(t, engine.Wait(reason.Moving.Withf("waiting, because the API server answered: %v", err)))
	case err != nil && last.Verb == "":
		// With a last step, only a reply was lost.
		if t.errors++; t.errors >= mostErrors || apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
			t.failure = err
		}
	case code == rebind.Refused:
		t.failure = errors.New(last.Why.Message)
	case code == reason.Paused:
		t.failure = fmt.Errorf("%s\nThe claims have their data, and only this clean-up is left. "+
			"End the pause with moorage resume, and then carry on", last.Why.Message)
	case last.Verb == engine.VerbDone:
		t.ended, t.failure = true, r.confirmOutcome(t)
	default:
		r.wait(t, last)
	}
	if err == nil {
		t.errors = 0
	}
	t.ended = t.ended || t.failure != nil
	return t.wrote || t.ended
}

// awaitBudget gives up in the end. The budget may be waiting for a pod that this very operation keeps down.
func (r *runner) awaitBudget(t *task, refusal error) {
	r.wait(t, engine.Wait(reason.Moving.Withf("waiting for a disruption budget to allow an eviction. "+
		"To go ahead regardless, stop this command and run it again with %s", flagDisableEviction)))
	if time.Since(t.since) > r.Timeout {
		r.budgetRefused = true
		t.failure = fmt.Errorf("gave up after %s, because a disruption budget does not allow an eviction: %w",
			r.Timeout, refusal)
	}
}

// isPassing reports whether a write may succeed later. The quota's usage lags behind the deletion of the old claim.
func isPassing(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsTooManyRequests(err) ||
		isOverQuota(err)
}

func (r *runner) wait(t *task, step engine.Step) {
	if t.waitsFor != step.Why {
		t.waitsFor, t.since = step.Why, time.Now()
	}
	if step.Why.Code == rebind.AwaitsTurn || step.Why.Code == rebind.AwaitsWorkload {
		return
	}
	text := step.Why.Message
	if len(step.Events) > 0 && time.Since(t.since) >= min(warnAfter, r.Timeout) {
		text += r.lastWarning(step.Events[0].On)
	}
	r.report(t, text)
	if step.Why.Code == rebind.AwaitsPods && time.Since(t.since) > r.Timeout {
		claim := t.entries[0].names()[0]
		t.failure = fmt.Errorf("the claims of %s have their data, but this command gave up after %s of %s\n"+
			"To see why, run: moorage explain pvc/%s -n %s", t.label, r.Timeout, text, claim.Name, claim.Namespace)
	}
}

func (r *runner) afterStep(t *task, step engine.Step) {
	for _, ref := range step.Reads {
		r.fresh[ref] = ""
	}
	if !step.Ends() && step.Verb != engine.VerbRead {
		t.Observe(step)
		t.wrote = true
		r.report(t, step.Why.Message)
	}
}

func (r *runner) report(t *task, text string) {
	if text != t.said {
		t.said = text
		r.say("  %s: %s", t.label, text)
	}
}

func (r *runner) lastWarning(obj cache.Object) string {
	var events corev1.EventList
	err := r.API.Client.List(r.ctx, &events, client.InNamespace(obj.GetNamespace()),
		client.MatchingFields{"involvedObject.uid": string(obj.GetUID()), "type": corev1.EventTypeWarning})
	if err != nil || len(events.Items) == 0 {
		return ""
	}
	return ", whose last warning is: " + slices.MaxFunc(events.Items,
		func(a, b corev1.Event) int { return facts.RaisedAt(&a).Compare(facts.RaisedAt(&b)) }).Message
}
