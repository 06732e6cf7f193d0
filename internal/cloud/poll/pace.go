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
	Delete Operation = "delete"
)

// During names the operation that a caller is waiting for, and when the cloud accepted it. The zero value means no
// operation.
type During struct {
	Operation Operation
	Began     time.Time
}

// schedule lists the times after an operation's start at which its disk may be read. Each of the stock EBS driver's
// reads has one in the schedule shortly before it. After the last time, the disk is read every lateInterval.
type schedule struct {
	times []time.Duration
	// usualStart is the first time that is used while no duration is known. EBS rarely finishes much sooner.
	usualStart time.Duration
}

func milliseconds(times ...time.Duration) []time.Duration {
	for i := range times {
		times[i] *= time.Millisecond
	}
	return times
}

var (
	moveTimes = milliseconds(0, 200, 600, 1000, 1400, 1800, 2200, 3200, 4200)
	schedules = map[Operation]schedule{
		Create: {milliseconds(0, 200, 600, 1100, 1700, 2200, 2700, 3300, 3900), 1700 * time.Millisecond},
		Attach: {moveTimes, 1400 * time.Millisecond},
		Detach: {moveTimes, 1400 * time.Millisecond},
		Delete: {moveTimes, 0},
	}
)

const (
	lateInterval = time.Second
	// maxSamples is how many durations of each kind of operation are kept.
	maxSamples = 8
)

// atOrBefore returns the schedule's latest time that is not later than elapsed.
func (s schedule) atOrBefore(elapsed time.Duration) (latest time.Duration) {
	for _, at := range s.times {
		if at <= elapsed {
			latest = at
		}
	}
	return latest
}

// after returns the schedule's first time that is later than elapsed.
func (s schedule) after(elapsed time.Duration) time.Duration {
	if i := slices.IndexFunc(s.times, func(at time.Duration) bool { return at > elapsed }); i >= 0 {
		return s.times[i]
	}
	return elapsed + lateInterval
}

// pace records, for each kind of operation, the last time of its schedule at which each of the last few operations was
// still unfinished. The poller skips reads that would come too early, because it shares the rate limit with everything
// else in the account.
type pace map[Operation][]time.Duration

// firstReadDelay returns the latest time at which an operation is expected to be still unfinished. Reading the disk at
// that time shows whether the cloud has become faster. The more the recent durations vary, the shorter the delay.
func (p pace) firstReadDelay(op Operation) time.Duration {
	seen, s := p[op], schedules[op]
	switch len(seen) {
	case 0:
		return s.usualStart
	case 1: // One duration does not show how much they vary, so start one read earlier.
		return s.atOrBefore(seen[0] - 1)
	default:
		least := slices.Min(seen)
		return s.atOrBefore(least - (slices.Max(seen) - least))
	}
}

// recordDuration records a finished operation. before is the time of the last reading that did not show it finished,
// and finished is the time of the first reading that did.
func (p pace) recordDuration(during During, before, finished time.Time) {
	op, took := during.Operation, before.Sub(during.Began)
	if took < 0 { // The operation ended at an unknown time before the first read.
		delay := p.firstReadDelay(op)
		if len(p[op]) > 0 && finished.Sub(during.Began) > delay+interval/2 {
			return // That read had to wait for its round, so the cloud may be as slow as before.
		}
		took = delay / 2
	}
	seen := append(p[op], schedules[op].atOrBefore(took))
	p[op] = seen[max(len(seen)-maxSamples, 0):]
}

// operationEnded reports whether r shows that op has finished. It only affects pacing, so a stale reading is safe.
func operationEnded(op Operation, r Reading[cloud.Disk]) bool {
	if !r.Found {
		return op == Delete && r.Missing()
	}
	disk := r.Value
	all := func(state cloud.AttachmentState) bool {
		return !slices.ContainsFunc(disk.Attachments, func(a cloud.Attachment) bool { return a.State != state })
	}
	switch op {
	case Create:
		return disk.State != cloud.DiskCreating
	case Attach:
		return len(disk.Attachments) > 0 && all(cloud.Attached)
	case Detach:
		return len(disk.Attachments) == 0
	default:
		return disk.State == cloud.DiskFailed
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
			due = during.Began.Add(schedules[during.Operation].after(e.latest.At.Sub(during.Began)))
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
	if op := e.during.Operation; op != "" && !e.ended && r.At.After(e.during.Began) && b.ended(op, r) {
		e.ended = true
		b.pace.recordDuration(e.during, e.latest.At, r.At)
	}
}
