package engine

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/poll"
)

// Env is what every controller works with.
type Env struct {
	API *cache.API
	// Events is nil in a command.
	Events *Events
	// Cloud and Poller are nil without a cloud.
	Cloud  cloud.Provider
	Poller *poll.Poller
	// Gate, if set, can hold destructive steps back, and is told of those that are taken.
	Gate Gate
	// Driver is nil but in a simulation.
	Driver Driver
}

// Spec is a controller's own part. K is its key, and S its snapshot.
type Spec[K comparable, S any] struct {
	Name    string
	Workers int
	// Tenant, if set, names the namespace that a key is worked on for. Namespaces then take turns.
	Tenant func(K) string
	// CallsLeaveWorker gives each call a goroutine of its own, so that slow machines or zones hold up no other key.
	// Without it, Workers also bounds the calls on the wire.
	CallsLeaveWorker bool
	// Gather reads the cache, the cloud's latest readings and the key's Record into plain data.
	Gather func(K, Pass) S
	// Decide is pure.
	Decide func(S, time.Time) Step
	// AfterStep, if set, is told of each step that has succeeded, and of the one that ends a pass.
	AfterStep func(K, Step)
}

// Controller works through keys, each on one worker at a time. A key is not decided while one of its calls is on the
// wire. A Controller is made anew for each term of leadership, so that nothing is remembered from a time when somebody
// else could act.
type Controller[K comparable, S any] struct {
	env       Env
	spec      Spec[K, S]
	queue     queue[K]
	waits     *waits[K]
	termBegan time.Time

	// mu guards the rest. A Record itself belongs to the worker that has its key.
	mu      sync.Mutex
	records map[K]*Record
	// retryNow has the keys whose back-off is to be cut short.
	retryNow map[K]bool
	// exclusive has, for each exclusive call on the wire, the keys that wait for it to return.
	exclusive map[string][]K
	// lastTurn is the latest time given to a throttled call.
	lastTurn time.Time
	// sending counts the calls that are on the wire, or in the queue of a rate limit.
	sending atomic.Int32
}

// New returns a controller that takes keys at once, and works on them when it is Run.
func New[K comparable, S any](env Env, spec Spec[K, S]) *Controller[K, S] {
	c := &Controller[K, S]{
		env: env, spec: spec, termBegan: time.Now(), waits: &waits[K]{controller: spec.Name, open: map[K]wait{}},
		records: map[K]*Record{}, retryNow: map[K]bool{}, exclusive: map[string][]K{},
	}
	c.queue = newQueue(env.Driver, spec.Name, spec.Workers, spec.Tenant, c.work)
	return c
}

// Wake has a key decided again. It never blocks.
func (c *Controller[K, S]) Wake(key K) { c.queue.Add(key) }

// RetryNow is Wake for a key whose failed calls may succeed now. They need not wait out their back-off.
func (c *Controller[K, S]) RetryNow(key K) {
	c.mu.Lock()
	c.retryNow[key] = true
	c.mu.Unlock()
	c.Wake(key)
}

// Inherit is Record.Inherit for a key. Call it before Run.
func (c *Controller[K, S]) Inherit(key K, attempt fmt.Stringer) {
	c.recordOf(key).Inherit(attempt)
	c.Wake(key)
}

// Run works until ctx ends, and returns when no step is under way.
func (c *Controller[K, S]) Run(ctx context.Context) {
	running.Store(c.spec.Name, c.waits.collect)
	defer running.Delete(c.spec.Name)
	c.queue.Run(ctx)

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, record := range c.records {
		c.env.Events.withdraw(record)
	}
}

func (c *Controller[K, S]) recordOf(key K) *Record {
	c.mu.Lock()
	defer c.mu.Unlock()
	record := c.records[key]
	if record == nil {
		record = NewRecord(time.Now, c.termBegan)
		c.records[key] = record
	}
	if c.retryNow[key] {
		delete(c.retryNow, key)
		for i := range record.results {
			record.results[i].RetryAt = time.Now()
		}
	}
	return record
}

func (c *Controller[K, S]) work(ctx context.Context, key K, leaveWorker func()) {
	log := logr.FromContextOrDiscard(ctx).WithValues("controller", c.spec.Name, "key", fmt.Sprint(key))
	start, p := time.Now(), c.newPass(key, leaveWorker)
	last, err := p.run(logr.NewContext(ctx, log))
	if ctx.Err() != nil {
		return
	}
	c.waits.record(key, start, last, err, p.acted)
	if c.env.Gate != nil {
		c.env.Gate.PassEnded(Key{c.spec.Name, key}, last)
	}
	if err != nil {
		log.Error(err, "will try again")
		p.Record.failedPasses++
		c.queue.AddAfter(key, apiBackOff.After(p.Record.failedPasses))
	} else {
		p.Record.failedPasses = 0
		logStep(log.V(1), last)
	}

	c.await(key, last.Awaits)
	if !last.Until.IsZero() {
		c.queue.AddAfter(key, time.Until(last.Until))
	}
	if last.Ends() {
		c.env.Events.endPass(p.Record, last, func(after time.Duration) { c.queue.AddAfter(key, after) })
	}
	if err == nil && last.Verb == VerbDone {
		c.finish(key, p.Record)
	}
}

// finish drops the record of a key that is done, or has the key looked at again once nothing of it can land any more.
func (c *Controller[K, S]) finish(key K, record *Record) {
	record.finish()
	if len(record.inDoubt) > 0 {
		c.queue.AddAfter(key, time.Until(Latest(slices.Collect(maps.Values(record.inDoubt))...)))
	}
	if record.empty() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.records, key)
	}
}

// lock takes an exclusive call's name, or else has the key woken when that is free.
func (c *Controller[K, S]) lock(name string, key K) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	waiting, taken := c.exclusive[name]
	if taken {
		waiting = append(waiting, key)
	}
	c.exclusive[name] = waiting
	return !taken
}

func (c *Controller[K, S]) unlock(name string) {
	c.mu.Lock()
	waiting := c.exclusive[name]
	delete(c.exclusive, name)
	c.mu.Unlock()
	for _, key := range waiting {
		c.Wake(key)
	}
}

// crowd is how many calls at once show that they queue.
const crowd = 4

// Crowded reports whether a further call would have to wait its turn, and make others wait.
func (c *Controller[K, S]) Crowded() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.sending.Load() >= crowd || time.Now().Before(c.lastTurn)
}

// nextTurn returns when a call that has just been throttled is sent again.
func (c *Controller[K, S]) nextTurn() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastTurn = Latest(c.lastTurn, time.Now().Add(Transient.First)).Add(throttledEvery)
	return c.lastTurn
}
