package reconcile

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/util/workqueue"

	"moorage.dev/moorage/internal/state"
)

const (
	firstRetry = 50 * time.Millisecond
	lastRetry  = 30 * time.Second
)

// Env is what every controller works with.
type Env struct {
	API    *state.API
	Events *Events
	// Driver is nil but in a simulation.
	Driver Driver
}

// Spec is a controller's own part. K is its key, and S its snapshot.
type Spec[K comparable, S any] struct {
	Name    string
	Workers int
	// Gather reads the cache, and the controller's own memory, into plain data.
	Gather func(K, Pass) S
	// Decide is pure.
	Decide func(S, time.Time) Step
	// Call carries out an Action, and keeps what the next Gather should know of its result. It never waits on the cloud.
	Call func(context.Context, K, Action) error
	// AfterStep, if set, is told of each step that has succeeded, and of the one that ends a pass.
	AfterStep func(K, Step)
}

// Controller works through keys, each on one worker at a time. It is made anew for each term of leadership, so that
// nothing is remembered from a time when somebody else could act.
type Controller[K comparable, S any] struct {
	env     Env
	spec    Spec[K, S]
	queue   queue[K]
	backOff workqueue.TypedRateLimiter[K]
	// toReadBack has, by key, the state.Ref of a write whose result is not known yet.
	toReadBack sync.Map
	// unanswered has, by Attempt, until when such a write may still land.
	unanswered *cache.Expiring
	waits      *waits[K]
}

// New returns a controller that takes keys at once, and works on them when it is Run.
func New[K comparable, S any](env Env, spec Spec[K, S]) *Controller[K, S] {
	c := &Controller[K, S]{
		env: env, spec: spec, unanswered: cache.NewExpiring(), waits: &waits[K]{controller: spec.Name, open: map[K]wait{}},
		backOff: workqueue.NewTypedItemExponentialFailureRateLimiter[K](firstRetry, lastRetry),
	}
	c.queue = newQueue(env.Driver, spec.Name, spec.Workers, c.work)
	return c
}

// Wake has a key decided again. It never blocks.
func (c *Controller[K, S]) Wake(key K) { c.queue.Add(key) }

// Run works until ctx ends, and returns when no step is under way.
func (c *Controller[K, S]) Run(ctx context.Context) {
	running.Store(c.spec.Name, c.waits.collect)
	defer running.Delete(c.spec.Name)
	c.queue.Run(ctx)
}

func (c *Controller[K, S]) work(ctx context.Context, key K) {
	log := logr.FromContextOrDiscard(ctx).WithValues("controller", c.spec.Name, "key", fmt.Sprint(key))
	start, acted := time.Now(), false
	last, err := c.runPass(logr.NewContext(ctx, log), key, &acted)
	c.waits.record(key, start, last, err, acted)
	switch {
	case ctx.Err() != nil:
		return
	case err != nil:
		log.Error(err, "will try again")
		c.queue.AddAfter(key, c.backOff.When(key))
	default:
		c.backOff.Forget(key)
		logStep(log.V(1), last)
	}
	if !last.Until.IsZero() {
		c.queue.AddAfter(key, time.Until(last.Until))
	} else if last.Verb == VerbWait && len(last.Events) > 0 {
		c.queue.AddAfter(key, repeatAfter+time.Minute) // P9: the event would expire while the wait goes on.
	}
}
