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

const (
	// lookEvery is the pause between two rounds. It grows to slowestLook while nothing happens.
	lookEvery, slowestLook = 250 * time.Millisecond, 2 * time.Second
	// mostErrors is how many passes of a group may fail in a row. Giving up can leave its pods down.
	mostErrors = 4
	// warnAfter is how long a wait lasts before its object's last warning is shown.
	warnAfter = 15 * time.Second
)

// runner carries a plan out. It works in rounds: each reads what it needs once, and takes every group as far as it can.
type runner struct {
	*planner
	engine engine.Command[*task, rebind.Snapshot]
	// fresh has the reads of this round.
	fresh cache.Live
	// budgetRefused says that the run can be carried on only with --disable-eviction.
	budgetRefused bool
	jobs          []*job
}

// job is a workload that is being carried out.
type job struct {
	*workload
	tasks []*task
	// blockedSince is when a disruption budget first kept the job from starting.
	blockedSince time.Time
}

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
	// errors counts the passes that have failed in a row, and tried is the verb of the last write that failed.
	errors int
	tried  engine.Verb

	ended   bool
	failure error
}

func newRunner(p *planner) *runner {
	r := &runner{planner: p}
	r.engine = engine.NewCommand(p.API, p.Gate, engine.Spec[*task, rebind.Snapshot]{
		Name: "rebind", Decide: rebind.Next, AfterStep: r.afterStep,
		Gather: func(t *task, pass engine.Pass) rebind.Snapshot {
			if pass.Failed != nil {
				t.Observe(pass.Failed.Step) // It may have taken effect.
				t.tried = pass.Failed.Step.Verb
			}
			return rebind.GatherGroup(p.cluster, r.fresh, &t.Group, pass)
		},
	})
	for i, w := range p.workloads {
		j := &job{workload: w}
		for _, g := range w.groups {
			t := r.newTask(w, g, p.template.Run)
			if len(p.workloads) > 1 {
				t.label = fmt.Sprintf("%s (%d/%d)", g.name, i+1, len(p.workloads))
			}
			j.tasks = append(j.tasks, t)
		}
		r.jobs = append(r.jobs, j)
	}
	return r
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

func (r *runner) carryOut() error {
	if err := r.recordAll(); err != nil {
		return err
	}
	for idle := time.Duration(0); slices.ContainsFunc(r.jobs, (*job).runs); {
		began := time.Now()
		if progress := r.runRound(); progress {
			idle = 0
			continue
		}
		// Spend at most a fifth of the time on reads.
		pause := max(min(max(lookEvery, idle/10), slowestLook), 4*time.Since(began))
		r.sleep(pause)
		idle += pause
	}
	var (
		failures []error
		left     []*entry
	)
	for _, j := range r.jobs {
		for _, t := range j.tasks {
			if t.failure != nil {
				failures, left = append(failures, t.failure), append(left, t.entries...)
			}
		}
	}
	if len(failures) == 0 {
		return nil
	}
	return r.explainFailure(summarize(failures), left)
}

func (r *runner) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-r.ctx.Done():
	}
}

func (j *job) runs() bool {
	return slices.ContainsFunc(j.tasks, func(t *task) bool { return !t.ended })
}

func (j *job) failed() bool {
	return slices.ContainsFunc(j.tasks, func(t *task) bool { return t.failure != nil })
}

// allWaitFor reports whether every task has reached a barrier.
func (j *job) allWaitFor(code reason.Code) bool {
	return !slices.ContainsFunc(j.tasks, func(t *task) bool { return t.waitsFor.Code != code || t.ended })
}

func (j *job) fail(err error) {
	for _, t := range j.tasks {
		if !t.ended {
			t.ended, t.failure = true, err
		}
	}
}

// runRound reports whether anything has changed. The job after the present turn is prepared, so that its first
// snapshots are ready in time.
func (r *runner) runRound() (progress bool) {
	r.fresh = cache.Live{}
	// present is the turn that runs now. It passes over a job that is stuck, except for that job's own replicas.
	present, prepared := -1, false
	stuck, failed := map[string]int{}, map[string]*job{}
	for _, j := range r.jobs {
		if before := failed[j.owner]; before != nil && before.turn < j.turn && j.runs() &&
			j.tasks[0].Stage == rebind.Prepare {
			j.fail(fmt.Errorf("%s was not started, because %s did not finish", j.name, before.name))
		}
		if j.runs() {
			turn, behindStuck := stuck[j.owner]
			mayStart := (present < 0 || present == j.turn) && (!behindStuck || turn == j.turn)
			started := j.tasks[0].Stage > rebind.Prepare
			if mayStart || started || !prepared {
				progress = r.advanceJob(j, mayStart) || progress
				prepared = prepared || !mayStart && !started
			}
			switch {
			case !j.runs() || behindStuck && turn < j.turn:
			case r.isStuck(j):
				stuck[j.owner] = j.turn
			case present < 0:
				present = j.turn
			}
		}
		if j.failed() && failed[j.owner] == nil {
			failed[j.owner] = j
		}
	}
	return progress
}

// isStuck reports whether a job has waited for longer than the timeout. It goes on waiting, since giving up would leave
// its pods down.
func (r *runner) isStuck(j *job) bool {
	return slices.ContainsFunc(j.tasks, func(t *task) bool {
		return !t.ended && t.waitsFor.Code == reason.Moving && time.Since(t.since) > r.Timeout
	})
}

func (r *runner) advanceJob(j *job, mayStart bool) (progress bool) {
	for _, t := range j.tasks {
		if !t.ended {
			progress = r.advance(t) || progress
		}
	}
	next := j.tasks[0].Stage
	switch {
	case j.failed() && next < rebind.Deliver:
		j.fail(fmt.Errorf("the claims of %s must change together, so the work on all of them has stopped. "+
			"Pods that were evicted stay down until you carry on or go back", j.name))
	case j.allWaitFor(rebind.AwaitsWorkload):
		next = rebind.Deliver
	case j.allWaitFor(rebind.AwaitsTurn) && mayStart && r.clearToStop(j):
		next = rebind.Stop
	}
	for _, t := range j.tasks {
		if t.Stage != next {
			t.Stage, t.waitsFor, progress = next, reason.Reason{}, true
		}
	}
	return progress
}

// clearToStop checks a job's pods again if time has passed since the plan. It ends a job that cannot start.
func (r *runner) clearToStop(j *job) bool {
	if len(j.stopping) == 0 && j.turn == 0 && !slices.ContainsFunc(j.entries(), (*entry).copies) ||
		r.Kind == moving.Undelete {
		return true
	}
	wait, err := r.recheck(j.workload)
	if j.blockedSince.IsZero() {
		j.blockedSince = time.Now()
	}
	switch {
	case err != nil:
		j.fail(err)
	case wait != "" && time.Since(j.blockedSince) > r.Timeout:
		j.fail(fmt.Errorf("gave up after %s: %s", r.Timeout, wait))
	case wait != "":
		r.report(j.tasks[0], "waiting, because "+wait)
	}
	return err == nil && wait == ""
}

// advance takes steps until a task ends or has to wait. It reports whether the task wrote anything, or ended.
func (r *runner) advance(t *task) (progress bool) {
	t.wrote = false
	last, err := r.engine.Pass(r.ctx, t)
	switch code := last.Why.Code; {
	case r.ctx.Err() != nil:
		t.failure = errors.New("interrupted")
	case errors.Is(err, engine.ErrUnsettled):
	case apierrors.IsTooManyRequests(err) && t.tried == engine.VerbEvict:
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
