package poll

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// interval is the time between two reads of an object that is polled, and the average time between two rounds.
	interval = 200 * time.Millisecond
	// roundBurst lets an idle poller serve a request immediately.
	roundBurst = 3
	// With more than manyOperations in progress, some disk is due at almost any time. Rounds are then half as frequent.
	manyOperations = 8
	readTimeout    = 30 * time.Second
	maxBackoff     = 5 * time.Second
	// readingRetention is how long a reading is kept after it was last requested or refreshed.
	readingRetention = time.Minute
)

// Batcher holds the latest reading of each object of one kind, and the callers that wait for the next reading.
type Batcher[K comparable, V any] struct {
	read    func(context.Context, []K) ([]V, error)
	idOf    func(V) K
	changed chan struct{}
	// alike reports whether two readings agree. It is nil if Reading.Agreed is not used for this kind of object.
	alike func(a, b V) bool
	// ended reports whether a reading shows that an operation has finished. It is nil if the kind has no operations.
	ended func(Operation, Reading[V]) bool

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
	// after is the earliest of the times that the waiters passed to Read.
	after time.Time
	// during is the last operation that a caller waited for. ended is set once a reading shows that it has finished.
	during During
	ended  bool
}

func newBatcher[K comparable, V any](read func(context.Context, []K) ([]V, error), idOf func(V) K) *Batcher[K, V] {
	return &Batcher[K, V]{
		read: read, idOf: idOf, changed: make(chan struct{}, 1), entries: map[K]*entry[V]{}, pace: pace{},
	}
}

// Read returns the latest reading of id if that reading began later than after, which may be in the future. Otherwise
// Read schedules a reading, and wake is called once. wake may be called early, for a reading that another caller
// requested, so call Read again. wake must not block.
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
	b.signalChange()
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

// Wake is like Read, but returns nothing. If the reading already exists, Wake calls wake immediately.
func (b *Batcher[K, V]) Wake(id K, after time.Time, wake func()) {
	if _, ok := b.Read(id, after, wake); ok {
		wake()
	}
}

// Latest returns the latest reading of id, whose At is zero if there is none. It does not call the cloud.
func (b *Batcher[K, V]) Latest(id K) Reading[V] {
	b.mu.Lock()
	defer b.mu.Unlock()
	if e := b.entries[id]; e != nil {
		return e.latest
	}
	return Reading[V]{}
}

func (b *Batcher[K, V]) signalChange() {
	select {
	case b.changed <- struct{}{}:
	default:
	}
}

// run starts each round without waiting for earlier rounds, so that a slow call delays only the objects that it reads.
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
		if err := rounds.WaitN(ctx, b.roundCost()); err != nil {
			return
		}
		for _, read := range b.prepareRound(time.Now()) {
			calls.Go(func() { read(ctx) })
		}
	}
}

// roundCost returns how many intervals the next round uses up.
func (b *Batcher[K, V]) roundCost() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	operations := 0
	for _, e := range b.entries {
		if e.wanted() && e.during.Operation != "" && !e.ended {
			operations++
		}
	}
	if operations > manyOperations {
		return 2
	}
	return 1
}

func (b *Batcher[K, V]) prepareRound(now time.Time) (reads []func(context.Context)) {
	for _, ids := range b.takeDueBatches(now) {
		reads = append(reads, func(ctx context.Context) { b.readBatch(ctx, ids, now) })
	}
	return reads
}

func (e *entry[V]) wanted() bool { return len(e.waiters) > 0 && !e.inFlight }

// due returns when the object should next be read, if a caller is waiting for it.
func (e *entry[V]) due() time.Time {
	earliest := e.latest.At.Add(min(interval<<min(e.failures, 8), maxBackoff))
	// A caller that names a time after the latest reading has made a change since, and need not wait for the interval.
	if e.after.Before(earliest) && (e.failures > 0 || !e.after.After(e.latest.At)) {
		return earliest
	}
	return e.after.Add(time.Nanosecond)
}

// untilDue returns the time until the next round. It also drops the readings that nobody has requested recently.
func (b *Batcher[K, V]) untilDue(now time.Time) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	idle := readingRetention
	for id, e := range b.entries {
		switch {
		case e.wanted():
			idle = min(idle, e.due().Sub(now))
		case !e.inFlight && now.Sub(e.touched) > readingRetention:
			delete(b.entries, id)
		}
	}
	return idle
}

// takeDueBatches marks the objects that are due as in flight, and returns them in batches. Objects whose last read
// failed get a separate batch, so that they cannot make the read of the other objects fail.
func (b *Batcher[K, V]) takeDueBatches(now time.Time) map[bool][]K {
	b.mu.Lock()
	defer b.mu.Unlock()
	batches := map[bool][]K{}
	for id, e := range b.entries {
		// Include objects that are nearly due. Otherwise the objects would drift apart into separate rounds.
		if e.wanted() && now.After(e.after) && e.due().Sub(now) < interval/2 {
			e.inFlight = true
			batches[e.failures > 0] = append(batches[e.failures > 0], id)
		}
	}
	return batches
}

func (b *Batcher[K, V]) readBatch(ctx context.Context, ids []K, began time.Time) {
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
		b.updatePace(e, readings[id])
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
	b.signalChange()
	for _, wake := range woken {
		wake()
	}
}
