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
	"moorage.dev/moorage/internal/cloud/ratelimit"
	"moorage.dev/moorage/internal/lease"
	"moorage.dev/moorage/internal/reason"
)

const (
	// maxConflicts is the number of consecutive write conflicts after which the key backs off.
	maxConflicts = 5
	// maxSteps limits one pass, so that a key whose decisions never settle cannot occupy a worker forever.
	maxSteps = 200
	// stepTimeout limits the duration of a step. A Lease can set an earlier deadline.
	stepTimeout = time.Minute
	// drainTimeout is how long a write or a call that is in flight may delay a graceful shutdown.
	drainTimeout = 15 * time.Second
)

// ErrUnsettled ends a pass that has taken maxSteps steps. The next pass carries on from there.
var ErrUnsettled = errors.New("the decisions did not settle")

// Pass holds the inputs of a gather other than the cache. The zero value is a pass that has done nothing yet.
type Pass struct {
	// Live holds the live reads made since the last write or call, and the result of that write. Every write or call
	// clears Live, so a live read is evidence only for the next change.
	Live cache.Live
	// ReadUIDs is the previous step's ReadUIDs, if that step was a read.
	ReadUIDs []types.UID
	// Failed is the write that failed in this pass with an error other than a conflict. The controller may record the
	// failure on an object. If the controller decides on the failed step again, the key backs off instead. A watch event
	// can wake the key before the back-off ends, so a controller that records every failure must also store the time of
	// its next attempt.
	Failed *Failure

	Record *Record
	// Readings is nil if no cloud is configured.
	Readings Readings
}

// Failure is a step that did not succeed, or whose result is unclear.
type Failure struct {
	Step Step
	Err  error
}

func (f *Failure) Error() string { return fmt.Sprintf("%s: %v", f.Step, f.Err) }

func (f *Failure) Unwrap() error { return f.Err }

func (p Pass) err() error {
	if p.Failed == nil {
		return nil
	}
	return p.Failed
}

// pass processes one key, from the moment it is woken until the controller returns Wait or Done.
type pass[K comparable, S any] struct {
	Pass
	*Controller[K, S]
	key         K
	leaveWorker func()
	// conflicts counts consecutive write conflicts. acted is true once the pass has attempted a write or a call.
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

// run decides and applies steps until the controller returns Wait or Done. It never replays a write.
func (p *pass[K, S]) run(ctx context.Context) (Step, error) {
	for range maxSteps {
		step, err := p.decide(ctx)
		switch {
		case err != nil:
			return Step{}, err
		case step.Ends():
			p.reportStep(step)
			return step, p.err()
		case p.Failed != nil && p.Failed.Step.String() == step.String():
			return Step{}, p.err()
		case step.Verb == VerbRead:
			err = p.applyRead(ctx, step)
		case step.Verb == VerbCall:
			err = p.applyCall(ctx, step)
		default:
			err = p.applyWrite(ctx, step)
		}
		if err != nil {
			return Step{}, err
		}
		p.ReadUIDs = step.ReadUIDs
	}
	return Step{}, ErrUnsettled
}

// decide returns the controller's next step, or a read or a wait that the engine requires first.
func (p *pass[K, S]) decide(ctx context.Context) (Step, error) {
	if err := ctx.Err(); err != nil {
		return Step{}, err
	}
	// A write that failed may still have taken effect, so read its object before deciding anything.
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
		why := reason.Retrying.Withf("could not %s, and will try again: %v", last.Request, last.Err)
		return WaitUntil(last.RetryAt, why), nil
	}
	step, err := step.Confirm(p.Live)
	if err != nil {
		return Step{}, err
	}
	step, err = p.askGate(ctx, step)
	if err != nil {
		return Step{}, err
	}
	step = step.Preparation()
	if name := step.call.exclusive; name != "" {
		locked := p.tryLockExclusive(name, p.key)
		if !locked {
			return Wait(step.Why), nil
		}
	}
	return step, nil
}

func (p *pass[K, S]) readLive(ctx context.Context, refs ...cache.Ref) error {
	return withinLease(ctx, func(ctx context.Context) error { return p.env.API.Read(ctx, p.Live, refs...) })
}

func (p *pass[K, S]) applyRead(ctx context.Context, step Step) error {
	if err := p.readLive(ctx, step.Reads...); err != nil {
		p.countStep(step, resultError)
		return err
	}
	p.recordSuccess(ctx, step)
	return nil
}

// applyCall sends a call. It does not return the call's own error: the controller finds that error in the Record, and
// decides what to do about it.
func (p *pass[K, S]) applyCall(ctx context.Context, step Step) error {
	if name := step.call.exclusive; name != "" {
		defer p.unlockExclusive(name)
	}
	if p.spec.CallsLeaveWorker {
		p.leaveWorker()
	}
	turn := ratelimit.Turn{Urgent: step.IsUrgent()}
	if p.spec.Tenant != nil {
		turn.Tenant = p.spec.Tenant(p.key)
	}
	var answer error
	send := func(ctx context.Context) error {
		p.throttle.addInFlight(turn, 1)
		defer p.throttle.addInFlight(turn, -1)
		answer = p.Record.Send(ratelimit.WithTurn(ctx, turn), Clients{Cloud: p.env.Cloud, API: p.env.API.Client}, step)
		return nil
	}
	proposal := p.newProposal(step)
	if err := p.sendStep(ctx, step, send); err != nil {
		return err
	}
	p.tellGate(proposal, answer == nil, cloud.KindOf(answer) == cloud.Unclear)
	log := logr.FromContextOrDiscard(ctx)
	switch kind := cloud.KindOf(answer); kind {
	case "":
		p.recordSuccess(ctx, step)
		return nil
	case cloud.NotAttached, cloud.DiskNotFound: // This is often the response that the controller wanted.
		p.countStep(step, resultOK)
		log = log.V(1)
	case cloud.Throttled:
		p.countStep(step, resultError)
		p.Record.results[len(p.Record.results)-1].RetryAt = p.throttle.reserveRetryTime(turn, time.Now())
		log = log.V(1)
	default:
		p.countStep(step, resultError)
	}
	log.Info("a call was not accepted", "step", step.String(), "answer", answer.Error())
	return nil
}

func (p *pass[K, S]) applyWrite(ctx context.Context, step Step) error {
	proposal := p.newProposal(step)
	err := p.sendStep(ctx, step, func(ctx context.Context) error { return writeObject(ctx, p.env.API, step, p.Live) })
	p.tellGate(proposal, err == nil, err != nil && !outdated(step, err) && !IsRefusal(err))
	if err == nil {
		p.Record.noteChange("", false)
		p.recordSuccess(ctx, step)
		return nil
	}
	var attempt Write
	attempt.Target, _ = step.Target()
	if step.Old != nil {
		attempt.Version = step.Old.GetResourceVersion()
	}
	p.Record.readBack = &attempt.Target
	p.Record.noteChange(attempt.String(), !outdated(step, err) && !IsRefusal(err))
	if outdated(step, err) {
		p.countStep(step, resultConflict)
		p.conflicts++
		if p.conflicts >= maxConflicts {
			return fmt.Errorf("%s: %w", step, err)
		}
		return nil
	}

	p.countStep(step, resultError)
	if IsRefusal(err) {
		why := reason.WriteRefused.Withf("Moorage could not %s, and will try again: %v", step, err)
		var events []Event
		for _, event := range step.Events {
			events = append(events, Event{On: event.On, Why: why})
		}
		p.env.Events.raiseEvents(p.Record, events)
	}
	again := p.Failed != nil
	p.Failed = &Failure{Step: step, Err: err}
	if again {
		return p.err()
	}
	return nil
}

// sendStep sends a write or a call. Unless the step is a query, a graceful shutdown does not cancel it at once. The
// request has therefore finished or timed out before the Lease passes to the next leader.
func (p *pass[K, S]) sendStep(ctx context.Context, step Step, send func(context.Context) error) error {
	p.acted = true
	clear(p.Live)
	if step.Verb == VerbCall && !step.call.changes {
		return withinLease(ctx, send)
	}
	draining, cancel := lease.Drain(ctx, drainTimeout)
	defer cancel()
	return withinLease(draining, send)
}

// withinLease calls send with a deadline that comes before any Lease of ctx can pass to another holder.
func withinLease(ctx context.Context, send func(context.Context) error) error {
	ctx, cancel := lease.WithCallDeadline(ctx, stepTimeout)
	defer cancel()
	if err := ctx.Err(); err != nil {
		return err
	}
	return send(ctx)
}

func (p *pass[K, S]) reportStep(step Step) {
	p.env.Events.raiseEvents(p.Record, step.Events)
	if p.spec.AfterStep != nil {
		p.spec.AfterStep(p.key, step)
	}
}

func (p *pass[K, S]) recordSuccess(ctx context.Context, step Step) {
	p.countStep(step, resultOK)
	p.reportStep(step)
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
