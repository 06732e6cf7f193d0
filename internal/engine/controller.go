package engine

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/poll"
)

// Env holds the dependencies that all controllers share.
type Env struct {
	API *cache.API
	// Events is nil in a CLI command.
	Events *Events
	// Cloud and Poller are nil if no cloud is configured.
	Cloud  cloud.Provider
	Poller *poll.Poller
	// Gate, if set, can block destructive steps, and is notified of the destructive steps that are applied.
	Gate Gate
	// TakeoverDoubt, if set, replaces LandsWithin for the attempts of the previous leader. Only tests set it.
	TakeoverDoubt time.Duration
	// Driver is set only in a simulation.
	Driver Driver
}

// Spec defines one controller. K is the type of its keys, and S is the type of its snapshots.
type Spec[K comparable, S any] struct {
	Name    string
	Workers int
	// Tenant, if set, returns the namespace that a key belongs to. Namespaces then take turns, in the queue of keys and
	// at the cloud's rate limit.
	Tenant func(K) string
	// CallsLeaveWorker runs each call outside the worker pool, so that a slow instance or zone delays no other key. If it
	// is false, Workers also limits the number of calls in flight.
	CallsLeaveWorker bool
	// Gather reads the cache, the cloud's latest readings and the key's Record into plain data.
	Gather func(K, Pass) S
	// Decide returns the next step for a snapshot. It must be a pure function.
	Decide func(S, time.Time) Step
	// AfterStep, if set, is called with each step that has succeeded, and with the step that ends a pass.
	AfterStep func(K, Step)
}

// Controller processes keys, each on one worker at a time. A key is not decided while one of its calls is in flight.
// Each term of leadership creates a new Controller, so that no state survives from before another leader could act.
type Controller[K comparable, S any] struct {
	env       Env
	spec      Spec[K, S]
	queue     queue[K]
	waits     *waits[K]
	termBegan time.Time
	throttle  throttle

	// mu guards the fields below. It does not guard the contents of a Record, which only the key's worker uses.
	mu      sync.Mutex
	records map[K]*Record
	// retryNow holds the keys whose failed calls skip the rest of their back-off.
	retryNow map[K]bool
	// exclusive maps the name of each exclusive call in flight to the keys that wait for that call to return.
	exclusive map[string][]K
}

// New returns a controller. It accepts keys immediately, and starts to process them when Run is called.
func New[K comparable, S any](env Env, spec Spec[K, S]) *Controller[K, S] {
	c := &Controller[K, S]{
		env: env, spec: spec, termBegan: time.Now(), waits: &waits[K]{controller: spec.Name, open: map[K]wait{}},
		records: map[K]*Record{}, retryNow: map[K]bool{}, exclusive: map[string][]K{},
	}
	c.queue = newQueue(env.Driver, spec.Name, spec.Workers, spec.Tenant, c.runPass)
	return c
}

// Wake queues a key to be decided again. It never blocks.
func (c *Controller[K, S]) Wake(key K) { c.queue.Add(key) }

// RetryNow is like Wake, and also ends the back-off of the key's failed calls. Use it when they may now succeed.
func (c *Controller[K, S]) RetryNow(key K) {
	c.mu.Lock()
	c.retryNow[key] = true
	c.mu.Unlock()
	c.Wake(key)
}

// Inherit calls Record.Inherit on a key's Record, and wakes the key. Call it before Run.
func (c *Controller[K, S]) Inherit(key K, attempt fmt.Stringer) {
	c.recordOf(key).Inherit(attempt)
	c.Wake(key)
}

// Run processes keys until ctx ends. It returns when no step is in progress any more.
func (c *Controller[K, S]) Run(ctx context.Context) {
	running.Store(c.spec.Name, c.waits.collect)
	defer running.Delete(c.spec.Name)
	c.queue.Run(ctx)

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, record := range c.records {
		c.env.Events.withdrawWaits(record)
	}
}

func (c *Controller[K, S]) recordOf(key K) *Record {
	c.mu.Lock()
	defer c.mu.Unlock()
	record := c.records[key]
	if record == nil {
		record = NewRecord(time.Now, c.termBegan)
		record.takeoverDoubt = cmp.Or(c.env.TakeoverDoubt, LandsWithin)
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

func (c *Controller[K, S]) runPass(ctx context.Context, key K, leaveWorker func()) {
	log := logr.FromContextOrDiscard(ctx).WithValues("controller", c.spec.Name, "key", fmt.Sprint(key))
	start, p := time.Now(), c.newPass(key, leaveWorker)
	last, err := p.run(logr.NewContext(ctx, log))
	if ctx.Err() != nil {
		return
	}
	c.waits.recordPass(key, start, last, err, p.acted)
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

	c.requestReadings(key, last.Awaits)
	if !last.Until.IsZero() {
		c.queue.AddAfter(key, time.Until(last.Until))
	}
	if last.Ends() {
		c.env.Events.endPass(p.Record, last, func(after time.Duration) { c.queue.AddAfter(key, after) })
	}
	if err == nil && last.Verb == VerbDone {
		c.finishKey(key, p.Record)
	}
}

// finishKey drops the Record of a key that is done, unless the Record is still needed. If a write or a call is in
// doubt, the key is queued again for the time when none can take effect any more.
func (c *Controller[K, S]) finishKey(key K, record *Record) {
	record.dropFinishedWork()
	if len(record.inDoubt) > 0 {
		c.queue.AddAfter(key, time.Until(Latest(slices.Collect(maps.Values(record.inDoubt))...)))
	}
	if record.empty() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.records, key)
	}
}

// tryLockExclusive locks the name of an exclusive call. If the name is already locked, it returns false, and the key is
// woken when the name is unlocked.
func (c *Controller[K, S]) tryLockExclusive(name string, key K) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	waiting, taken := c.exclusive[name]
	if taken {
		waiting = append(waiting, key)
	}
	c.exclusive[name] = waiting
	return !taken
}

func (c *Controller[K, S]) unlockExclusive(name string) {
	c.mu.Lock()
	waiting := c.exclusive[name]
	delete(c.exclusive, name)
	c.mu.Unlock()
	for _, key := range waiting {
		c.Wake(key)
	}
}
