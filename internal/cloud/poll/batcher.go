package poll

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// interval is the least time between two reads of one object, and the mean time between two rounds.
	interval = 200 * time.Millisecond
	// roundBurst lets a request that finds the poller idle be served at once.
	roundBurst  = 3
	readTimeout = 30 * time.Second
	maxBackoff  = 5 * time.Second
	// keep is how long a reading outlives the last interest in it.
	keep = time.Minute
)

// Batcher holds the latest reading of each object of one kind, and who waits for the next.
type Batcher[K comparable, V any] struct {
	read    func(context.Context, []K) ([]V, error)
	idOf    func(V) K
	changed chan struct{}
	// alike is nil where nobody asks for how long readings have agreed.
	alike func(a, b V) bool
	// ended is nil where nobody waits for an operation.
	ended func(Operation, V) bool

	mu      sync.Mutex
	entries map[K]*entry[V]
	pace    pace
}

type entry[V any] struct {
	latest   Reading[V]
	failures int
	inFlight bool
	touched  time.Time
	waiters  []func()
	// after is the earliest moment that a waiter has asked for.
	after time.Time
	// during is the last operation that was waited for, and ended says that a reading has shown its end.
	during During
	ended  bool
}

func newBatcher[K comparable, V any](read func(context.Context, []K) ([]V, error), idOf func(V) K) *Batcher[K, V] {
	return &Batcher[K, V]{
		read: read, idOf: idOf, changed: make(chan struct{}, 1), entries: map[K]*entry[V]{}, pace: pace{},
	}
}

// Read returns the latest reading of id if it began later than after, which may lie in the future. Otherwise it
// has one taken, and calls wake once. The wake may come early, for somebody else's reading: call Read again.
// wake must not block.
func (b *Batcher[K, V]) Read(id K, after time.Time, wake func()) (Reading[V], bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	e := b.entryOf(id)
	if e.latest.At.After(after) {
		return e.latest, true
	}
	if len(e.waiters) == 0 || after.Before(e.after) {
		e.after = after
	}
	e.waiters = append(e.waiters, wake)
	b.signal()
	return Reading[V]{}, false
}

func (b *Batcher[K, V]) entryOf(id K) *entry[V] {
	e := b.entries[id]
	if e == nil {
		e = &entry[V]{}
		b.entries[id] = e
	}
	e.touched = time.Now()
	return e
}

// Wake is Read for a caller that is done for now: it calls wake at once if the reading is already there.
func (b *Batcher[K, V]) Wake(id K, after time.Time, wake func()) {
	if _, ok := b.Read(id, after, wake); ok {
		wake()
	}
}

// Latest returns the latest reading of id, whose At is zero if there is none. It causes no call.
func (b *Batcher[K, V]) Latest(id K) Reading[V] {
	b.mu.Lock()
	defer b.mu.Unlock()
	if e := b.entries[id]; e != nil {
		return e.latest
	}
	return Reading[V]{}
}

func (b *Batcher[K, V]) signal() {
	select {
	case b.changed <- struct{}{}:
	default:
	}
}

// run starts rounds without waiting for earlier ones, so that a slow call delays only the objects in it.
func (b *Batcher[K, V]) run(ctx context.Context) {
	var calls sync.WaitGroup
	defer calls.Wait()
	rounds := rate.NewLimiter(rate.Every(interval), roundBurst)
	for {
		if idle := b.untilDue(time.Now()); idle > 0 {
			select {
			case <-ctx.Done():
				return
			case <-b.changed:
			case <-time.After(idle):
			}
			continue
		}
		if rounds.Wait(ctx) != nil {
			return
		}
		for _, read := range b.round(time.Now()) {
			calls.Go(func() { read(ctx) })
		}
	}
}

func (b *Batcher[K, V]) round(now time.Time) (reads []func(context.Context)) {
	for _, ids := range b.takeDue(now) {
		reads = append(reads, func(ctx context.Context) { b.poll(ctx, ids, now) })
	}
	return reads
}

func (e *entry[V]) wanted() bool { return len(e.waiters) > 0 && !e.inFlight }

// due is when the object is next read, if it is wanted.
func (e *entry[V]) due() time.Time {
	rested := e.latest.At.Add(min(interval<<min(e.failures, 8), maxBackoff))
	if e.after.Before(rested) {
		return rested
	}
	return e.after.Add(time.Nanosecond)
}

// untilDue returns the time to the next round, and forgets the readings that nobody has asked for lately.
func (b *Batcher[K, V]) untilDue(now time.Time) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	idle := keep
	for id, e := range b.entries {
		switch {
		case e.wanted():
			idle = min(idle, e.due().Sub(now))
		case !e.inFlight && now.Sub(e.touched) > keep:
			delete(b.entries, id)
		}
	}
	return idle
}

// takeDue returns the batches of one round. Objects whose last read failed go apart, where they cannot spoil the rest.
func (b *Batcher[K, V]) takeDue(now time.Time) map[bool][]K {
	b.mu.Lock()
	defer b.mu.Unlock()
	batches := map[bool][]K{}
	for id, e := range b.entries {
		// One that is nearly due comes along, or objects would drift into rounds of their own.
		if e.wanted() && now.After(e.after) && e.due().Sub(now) < interval/2 {
			e.inFlight = true
			batches[e.failures > 0] = append(batches[e.failures > 0], id)
		}
	}
	return batches
}

func (b *Batcher[K, V]) poll(ctx context.Context, ids []K, began time.Time) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	values, err := b.read(ctx, ids)
	readings := make(map[K]Reading[V], len(ids))
	for _, id := range ids {
		readings[id] = Reading[V]{At: began, Err: err}
	}
	for _, value := range values {
		readings[b.idOf(value)] = Reading[V]{At: began, Value: value, Found: true}
	}

	var woken []func()
	b.mu.Lock()
	for _, id := range ids {
		e := b.entries[id]
		if b.alike != nil {
			readings[id] = readings[id].Following(e.latest, b.alike)
		}
		b.notePace(e, readings[id])
		e.latest, e.inFlight, e.touched = readings[id], false, time.Now()
		e.failures++
		if e.latest.Err == nil {
			e.failures = 0
		}
		if began.After(e.after) {
			woken = append(woken, e.waiters...)
			e.waiters = nil
		}
	}
	b.mu.Unlock()
	b.signal()
	for _, wake := range woken {
		wake()
	}
}
