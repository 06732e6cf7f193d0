package poll

import (
	"slices"
	"time"

	"moorage.dev/moorage/internal/cloud"
)

// Operation is something that the cloud takes a while to do to a disk.
type Operation string

// The operations whose readings are paced.
const (
	Create Operation = "create"
	Attach Operation = "attach"
	Detach Operation = "detach"
)

// During names the operation that a caller is waiting for, and when the cloud accepted it. The zero value means no
// operation.
type During struct {
	Operation Operation
	Began     time.Time
}

const (
	// pacedInterval is the time between two reads of a disk whose operation is expected to finish soon.
	pacedInterval = 300 * time.Millisecond
	// The first read is delayed by at most maxFirstReadDelay, and only once minSamples durations are known. Only the last
	// maxSamples durations are kept.
	maxFirstReadDelay      = 4 * time.Second
	minSamples, maxSamples = 3, 8
)

// pace records, for each kind of operation, how long the last few were seen to be unfinished. The poller uses this to
// skip reads that would come too early, because it shares the rate limit with everything else in the account.
type pace map[Operation][]time.Duration

// firstReadDelay returns the minimum time that an operation is expected to take. The more the recent durations vary,
// the shorter the delay.
func (p pace) firstReadDelay(op Operation) time.Duration {
	seen := p[op]
	if len(seen) < minSamples {
		return 0
	}
	least := slices.Min(seen)
	return min(max(least-(slices.Max(seen)-least), 0), maxFirstReadDelay)
}

// recordDuration records a finished operation. before is the time of the last reading that did not show it finished.
func (p pace) recordDuration(during During, before time.Time) {
	took := before.Sub(during.Began)
	if took < 0 {
		took = p.firstReadDelay(during.Operation) / 2 // It ended at an unknown time before the first read.
	}
	seen := append(p[during.Operation], took)
	p[during.Operation] = seen[max(len(seen)-maxSamples, 0):]
}

// operationEnded reports whether disk shows that op has finished. It only affects pacing, so a stale reading is safe.
func operationEnded(op Operation, disk cloud.Disk) bool {
	all := func(state cloud.AttachmentState) bool {
		return !slices.ContainsFunc(disk.Attachments, func(a cloud.Attachment) bool { return a.State != state })
	}
	switch op {
	case Create:
		return disk.State != cloud.DiskCreating
	case Attach:
		return len(disk.Attachments) > 0 && all(cloud.Attached)
	default:
		return len(disk.Attachments) == 0
	}
}

// WakeDuring is like Wake, for a caller that waits for an operation to finish. It delays the reading until the
// operation may have finished.
func (b *Batcher[K, V]) WakeDuring(id K, during During, after time.Time, wake func()) {
	b.mu.Lock()
	e := b.entryOf(id)
	if during != e.during && during.Began.After(e.during.Began) {
		e.during, e.ended = during, false
	}
	if during.Operation != "" && during == e.during && !e.ended && !e.latest.At.After(after) {
		due := during.Began.Add(b.pace.firstReadDelay(during.Operation))
		if e.latest.At.After(during.Began) {
			due = e.latest.At.Add(pacedInterval)
		}
		if due.After(after) {
			after = due
		}
	}
	b.mu.Unlock()
	b.Wake(id, after, wake)
}

// updatePace records the duration of the entry's operation if r is the first reading to show that it has finished. It
// must be called before r becomes the entry's latest reading.
func (b *Batcher[K, V]) updatePace(e *entry[V], r Reading[V]) {
	if op := e.during.Operation; op != "" && !e.ended && r.Found && r.At.After(e.during.Began) && b.ended(op, r.Value) {
		e.ended = true
		b.pace.recordDuration(e.during, e.latest.At)
	}
}
