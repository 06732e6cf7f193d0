package operation

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/reconciler/rebind"
)

const (
	// lookEvery is the pause between two rounds. It grows to slowestLook while nothing happens.
	lookEvery, slowestLook = 250 * time.Millisecond, 2 * time.Second
	// longestRest limits the pause after a slow round, since the pods may be down meanwhile.
	longestRest = 10 * time.Second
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
	// others has the last record of another run that this one has found on each PV, as it went to store its own.
	others map[string]*moving.Record
}

// job is a workload that is being carried out.
type job struct {
	*workload
	tasks []*task
	// blockedSince is when a disruption budget first kept the job from starting.
	blockedSince time.Time
}

func newRunner(p *planner) *runner {
	r := &runner{planner: p, others: map[string]*moving.Record{}}
	r.engine = engine.NewCommand(p.API, p.Gate, engine.Spec[*task, rebind.Snapshot]{
		Name: "rebind", Decide: rebind.Next, AfterStep: r.afterStep,
		Gather: func(t *task, pass engine.Pass) rebind.Snapshot {
			if pass.Failed != nil {
				t.ObserveFailure(*pass.Failed)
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

func (r *runner) carryOut() error {
	if err := r.recordAll(); err != nil {
		return err
	}
	r.promoteStopped()
	for idle := time.Duration(0); slices.ContainsFunc(r.jobs, (*job).runs); {
		began := time.Now()
		if progress := r.runRound(); progress {
			idle = 0
			continue
		}
		// Spend a fifth of the time on reads, unless they are very slow.
		pause := max(min(max(lookEvery, idle/10), slowestLook), min(4*time.Since(began), longestRest))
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
	return r.explainFailure(Summarize(failures), left)
}

// promoteStopped gives the first turn to a replica that the run which was taken over has begun to stop since the plan.
// Otherwise a second replica would go down beside it.
func (r *runner) promoteStopped() {
	isStopped := func(e *entry) bool {
		return e.Seen != nil && slices.ContainsFunc(e.Seen.Leaving, func(id moving.ClaimID) bool {
			claim := r.cluster.Claims.Get(id.Namespace, id.Name)
			return claim != nil && claim.DeletionTimestamp != nil && slices.Contains(claim.Finalizers, moving.Finalizer)
		})
	}
	for _, j := range r.jobs {
		if j.turn > 1 && !j.begun && slices.ContainsFunc(j.entries(), isStopped) {
			j.turn = 0
			for _, t := range j.tasks {
				t.SkipPods = false
				for i, e := range t.entries {
					t.Parts[i].Pods = min(1, len(r.podsOf(e.names()[0])))
				}
			}
		}
	}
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
	slices.SortStableFunc(r.jobs, func(a, b *job) int { return cmp.Compare(a.turn, b.turn) })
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
	present, wait, err := r.recheck(j.workload)
	if err == nil && j.turn == 0 && r.isUp(present) && r.sharesTurn(j) {
		r.postpone(j)
		return false
	}
	if j.blockedSince.IsZero() {
		j.blockedSince = time.Now()
	}
	switch {
	case err != nil:
		j.fail(err)
	case wait != "" && time.Since(j.blockedSince) > r.Timeout:
		r.budgetRefused = true
		j.fail(fmt.Errorf("gave up after %s: %s", r.Timeout, wait))
	case wait != "":
		r.report(j.tasks[0], "waiting, because "+wait)
	}
	return err == nil && wait == ""
}

// sharesTurn reports whether another replica of a job's owner has the same turn, and has not finished it.
func (r *runner) sharesTurn(j *job) bool {
	return slices.ContainsFunc(r.jobs, func(other *job) bool {
		return other != j && other.owner == j.owner && other.turn == j.turn && (other.runs() || other.failed())
	})
}

// postpone gives the last turn to a replica that was down at the plan, and has become Ready since. It must not stop
// together with the replicas that are still down.
func (r *runner) postpone(j *job) {
	for _, other := range r.jobs {
		if other != j {
			j.turn = max(j.turn, other.turn+1)
		}
		for _, t := range other.tasks {
			t.SkipPods = r.NoWait && other == j
		}
	}
}
