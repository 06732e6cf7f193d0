package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/lease"
	"moorage.dev/moorage/internal/reason"
)

const (
	// maxConflicts is how many writes in a row may find their object changed before the key backs off.
	maxConflicts = 5
	// maxSteps keeps a key whose decisions never settle from holding a worker.
	maxSteps = 200
	// stepTimeout bounds a step when no Lease does.
	stepTimeout = time.Minute
	// drainTimeout is how long a change that is on the wire may hold up a clean stop.
	drainTimeout = 15 * time.Second
)

// Pass is what a gather knows beyond the cache. The zero value is a pass that has done nothing yet.
type Pass struct {
	// Live has the reads since the last write or call, and that write's own result. A proof is used at once or not at all.
	Live cache.Live
	// ReadUIDs is that of the last step, if that was a read.
	ReadUIDs []types.UID
	// Failed is the write that failed in this pass, other than by a conflict. The controller may record that. If it
	// decides on the same step again, the key backs off instead. An event still wakes it sooner, so a controller that
	// writes each failure down also stores the time of its next try.
	Failed *Failure

	Record *Record
	// Readings is nil without a cloud.
	Readings Readings
}

// Failure is a step that did not succeed, or whose result is unclear.
type Failure struct {
	Step Step
	Err  error
}

func (p Pass) err() error {
	if p.Failed == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", p.Failed.Step, p.Failed.Err)
}

// pass takes one key from its wake-up to its next wait.
type pass[K comparable, S any] struct {
	Pass
	*Controller[K, S]
	key         K
	leaveWorker func()
	// conflicts counts those in a row, and acted says that a write or a call was made.
	conflicts int
	acted     bool
}

func (c *Controller[K, S]) newPass(key K, leaveWorker func()) *pass[K, S] {
	p := &pass[K, S]{
		Pass: Pass{Live: cache.Live{}, Record: c.recordOf(key)}, Controller: c, key: key, leaveWorker: leaveWorker,
	}
	if c.env.Poller != nil {
		p.Readings = c.env.Poller
	}
	return p
}

// run decides and applies until the controller says wait or done. It never replays a write.
func (p *pass[K, S]) run(ctx context.Context) (Step, error) {
	for range maxSteps {
		step, err := p.decide(ctx)
		switch {
		case err != nil:
			return Step{}, err
		case step.Ends():
			p.afterStep(step)
			return step, p.err()
		case p.Failed != nil && p.Failed.Step.String() == step.String():
			return Step{}, p.err()
		case step.Verb == VerbRead:
			err = p.read(ctx, step)
		case step.Verb == VerbCall:
			err = p.call(ctx, step)
		default:
			err = p.write(ctx, step)
		}
		if err != nil {
			return Step{}, err
		}
		p.ReadUIDs = step.ReadUIDs
	}
	return Step{}, errors.New("the decisions did not settle")
}

// decide returns the controller's step, or what the engine puts before it.
func (p *pass[K, S]) decide(ctx context.Context) (Step, error) {
	if err := ctx.Err(); err != nil {
		return Step{}, err
	}
	// A write that failed may have taken effect, so nothing is decided until its object has been read.
	if target := p.Record.readBack; target != nil {
		if err := p.readLive(ctx, *target); err != nil {
			return Step{}, err
		}
		p.Record.readBack = nil
	}
	snapshot := p.spec.Gather(p.key, p.Pass)
	p.Record.EndGather()
	step := p.spec.Decide(snapshot, time.Now())
	if i := p.Record.indexOfLast(step.call.name); i >= 0 && time.Now().Before(p.Record.results[i].RetryAt) {
		last := p.Record.results[i]
		return WaitUntil(last.RetryAt,
			reason.Retrying.Withf("could not %s, and will try again: %v", last.Request, last.Err)), nil
	}
	step, err := step.Confirm(p.Live)
	if err != nil {
		return Step{}, err
	}
	step, err = p.askGate(ctx, step)
	if err != nil {
		return Step{}, err
	}
	if name := step.call.exclusive; name != "" && !p.lock(name, p.key) {
		return Wait(step.Why), nil
	}
	return step, nil
}

func (p *pass[K, S]) readLive(ctx context.Context, refs ...cache.Ref) error {
	return withinLease(ctx, func(ctx context.Context) error { return p.env.API.Read(ctx, p.Live, refs...) })
}

func (p *pass[K, S]) read(ctx context.Context, step Step) error {
	if err := p.readLive(ctx, step.Reads...); err != nil {
		p.count(step, resultError)
		return err
	}
	p.succeeded(ctx, step)
	return nil
}

// call returns no error of the call's own: the controller finds that in the Record, and decides on it.
func (p *pass[K, S]) call(ctx context.Context, step Step) error {
	if name := step.call.exclusive; name != "" {
		defer p.unlock(name)
	}
	if p.spec.CallsLeaveWorker {
		p.leaveWorker()
	}
	var answer error
	send := func(ctx context.Context) error {
		p.sending.Add(1)
		defer p.sending.Add(-1)
		answer = p.Record.Send(ctx, Clients{Cloud: p.env.Cloud, API: p.env.API.Client}, step)
		return nil
	}
	proposal := p.propose(step)
	if err := p.change(ctx, step, send); err != nil {
		return err
	}
	p.tellGate(proposal, answer == nil, cloud.KindOf(answer) == cloud.Unclear)
	log := logr.FromContextOrDiscard(ctx)
	switch kind := cloud.KindOf(answer); kind {
	case "":
		p.succeeded(ctx, step)
		return nil
	case cloud.NotAttached, cloud.DiskNotFound: // Often the very answer that was hoped for.
		p.count(step, resultOK)
		log = log.V(1)
	case cloud.Throttled:
		p.count(step, resultError)
		p.Record.results[len(p.Record.results)-1].RetryAt = p.nextTurn()
		log = log.V(1)
	default:
		p.count(step, resultError)
	}
	log.Info("a call was not accepted", "step", step.String(), "answer", answer.Error())
	return nil
}

func (p *pass[K, S]) write(ctx context.Context, step Step) error {
	proposal := p.propose(step)
	err := p.change(ctx, step, func(ctx context.Context) error { return write(ctx, p.env.API, step, p.Live) })
	p.tellGate(proposal, err == nil, err != nil && !outdated(step, err) && !refused(err))
	if err == nil {
		p.Record.noteChange("", false)
		p.succeeded(ctx, step)
		return nil
	}
	var attempt Write
	attempt.Target, _ = step.Target()
	if step.Old != nil {
		attempt.Version = step.Old.GetResourceVersion()
	}
	p.Record.readBack = &attempt.Target
	p.Record.noteChange(attempt.String(), !outdated(step, err) && !refused(err))
	if outdated(step, err) {
		p.count(step, resultConflict)
		p.conflicts++
		if p.conflicts >= maxConflicts {
			return fmt.Errorf("%s: %w", step, err)
		}
		return nil
	}

	p.count(step, resultError)
	if refused(err) {
		why := reason.WriteRefused.Withf("Moorage could not %s, and will try again: %v", step, err)
		var events []Event
		for _, event := range step.Events {
			events = append(events, Event{On: event.On, Why: why})
		}
		p.env.Events.announce(p.Record, events)
	}
	again := p.Failed != nil
	p.Failed = (&Failure{Step: step, Err: err})
	if again {
		return p.err()
	}
	return nil
}

// change sends a write or a call. One that changes something outlives a clean stop, so that it has finished or timed
// out before the Lease passes to the next leader.
func (p *pass[K, S]) change(ctx context.Context, step Step, send func(context.Context) error) error {
	p.acted = true
	clear(p.Live)
	if step.Verb == VerbCall && !step.call.changes {
		return withinLease(ctx, send)
	}
	draining, cancel := lease.Drain(ctx, drainTimeout)
	defer cancel()
	return withinLease(draining, send)
}

func withinLease(ctx context.Context, send func(context.Context) error) error {
	ctx, cancel := lease.Bound(ctx, stepTimeout)
	defer cancel()
	if err := ctx.Err(); err != nil {
		return err
	}
	return send(ctx)
}

func (p *pass[K, S]) afterStep(step Step) {
	p.env.Events.announce(p.Record, step.Events)
	if p.spec.AfterStep != nil {
		p.spec.AfterStep(p.key, step)
	}
}

func (p *pass[K, S]) succeeded(ctx context.Context, step Step) {
	p.count(step, resultOK)
	p.afterStep(step)
	log := logr.FromContextOrDiscard(ctx)
	if step.Verb == VerbRead {
		log = log.V(1)
	} else {
		p.conflicts = 0
	}
	if step.Harm != "" {
		log = log.WithValues("destructive", string(step.Harm))
	}
	logStep(log, step)
}

func logStep(log logr.Logger, step Step) {
	if log.Enabled() {
		log.Info(step.Why.Message, "step", step.String(), "reason", step.Why.Name)
	}
}
