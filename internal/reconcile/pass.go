package reconcile

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"

	"moorage.dev/moorage/internal/lease"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/state"
)

const (
	// maxConflicts is how many writes in a row may find their object changed before the key backs off.
	maxConflicts = 5
	// maxSteps keeps a key whose decisions never settle from holding a worker.
	maxSteps = 200
	// stepTimeout bounds a step when no Lease does.
	stepTimeout = time.Minute
)

// Pass is what a gather knows beyond the cache. The zero value is a pass that has done nothing yet.
type Pass struct {
	// Live has the reads since the last write or call, and that write's own result. A proof is used at once or not at all.
	Live state.Live
	// ReadUIDs is that of the last step, if that was a read.
	ReadUIDs []types.UID
	// Failed is the write or call that failed in this pass, other than by a conflict. The controller may record that.
	// If it decides on the same step again, the key backs off instead. An event still wakes it sooner, so a controller that
	// must keep a pace, or that writes each failure down, keeps its own time of the next try.
	Failed *Failure

	unanswered *cache.Expiring
}

// Failure is a step that did not succeed, or whose result is unclear.
type Failure struct {
	Step Step
	Err  error
}

// runPass decides and applies until the controller says wait or done. It never replays a write.
func (c *Controller[K, S]) runPass(ctx context.Context, key K, acted *bool) (Step, error) {
	pass := Pass{Live: state.Live{}, unanswered: c.unanswered}
	conflicts := 0
	for range maxSteps {
		if err := c.readBack(ctx, key, pass.Live); err != nil {
			return Step{}, err
		}
		step := c.spec.Decide(c.spec.Gather(key, pass), time.Now())
		if step.Ends() {
			c.afterStep(key, step)
			return step, pass.err()
		}
		if pass.Failed != nil && pass.Failed.Step.String() == step.String() {
			return Step{}, pass.err()
		}
		if step.Verb != VerbRead {
			*acted = true
			clear(pass.Live)
		}

		err := c.apply(ctx, key, step, pass.Live)
		pass.ReadUIDs = step.ReadUIDs
		target, writes := step.Target()
		if err != nil && writes {
			c.toReadBack.Store(key, target)
		}
		switch {
		case err == nil:
			c.succeeded(ctx, key, step)
			if step.Verb != VerbRead {
				conflicts = 0
			}
		case writes && outdated(step, err):
			c.count(step, resultConflict)
			if conflicts++; conflicts >= maxConflicts {
				return Step{}, fmt.Errorf("%s: %w", step, err)
			}
		default:
			c.failed(step, err)
			again := pass.Failed != nil
			pass.Failed = &Failure{Step: step, Err: err}
			if again || step.Verb == VerbRead || ctx.Err() != nil {
				return Step{}, pass.err()
			}
		}
	}
	return Step{}, errors.New("the decisions did not settle")
}

func (p Pass) err() error {
	if p.Failed == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", p.Failed.Step, p.Failed.Err)
}

// readBack reads the object of a failed write. Until that works nothing is decided, as the write may have taken effect.
func (c *Controller[K, S]) readBack(ctx context.Context, key K, live state.Live) error {
	target, pending := c.toReadBack.Load(key)
	if !pending {
		return nil
	}
	if err := c.apply(ctx, key, Read(target.(state.Ref)), live); err != nil {
		return err
	}
	c.toReadBack.Delete(key)
	return nil
}

func (c *Controller[K, S]) apply(ctx context.Context, key K, step Step, live state.Live) error {
	ctx, cancel := lease.Bound(ctx, stepTimeout)
	defer cancel()
	if err := ctx.Err(); err != nil {
		return err
	}
	switch step.Verb {
	case VerbRead:
		return c.env.API.Read(ctx, live, step.Reads...)
	case VerbCall:
		return c.spec.Call(ctx, key, step.Action)
	default:
		return write(ctx, c.env.API, step, live)
	}
}

func (c *Controller[K, S]) afterStep(key K, step Step) {
	c.env.Events.record(step.Events)
	if c.spec.AfterStep != nil {
		c.spec.AfterStep(key, step)
	}
}

func (c *Controller[K, S]) succeeded(ctx context.Context, key K, step Step) {
	c.count(step, resultOK)
	c.afterStep(key, step)
	log := logr.FromContextOrDiscard(ctx)
	if step.Verb == VerbRead {
		log = log.V(1)
	}
	logStep(log, step)
}

func logStep(log logr.Logger, step Step) {
	if log.Enabled() {
		log.Info(step.Why.Message, "step", step.String(), "reason", step.Why.Name)
	}
}

func (c *Controller[K, S]) failed(step Step, err error) {
	c.count(step, resultError)
	switch _, writes := step.Target(); {
	case !writes:
	case !refused(err):
		c.noteUnanswered(step)
	default:
		for _, event := range step.Events {
			c.env.Events.Record(event.On, reason.WriteRefused.Withf("Moorage could not %s, and will try again: %v", step, err))
		}
	}
}
