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

// During names the operation that a reading is wanted for, and when the cloud accepted it. The zero value is none.
type During struct {
	Operation Operation
	Began     time.Time
}

const (
	// pacedInterval is the time between two reads of a disk whose operation is due to end.
	pacedInterval = 300 * time.Millisecond
	// A first read is put off by longestSkip at most, and only once leastSamples of the last mostSamples are known.
	longestSkip               = 4 * time.Second
	leastSamples, mostSamples = 3, 8
)

// pace saves the reads that would only find an operation unfinished: the account's rate limit is shared with all else
// in it. It has, for the last few operations of a kind, for how long each was seen unfinished.
type pace map[Operation][]time.Duration

// skip returns how long an operation will surely take. The more the last ones differed, the less is sure.
func (p pace) skip(op Operation) time.Duration {
	seen := p[op]
	if len(seen) < leastSamples {
		return 0
	}
	least := slices.Min(seen)
	return min(max(least-(slices.Max(seen)-least), 0), longestSkip)
}

// note takes an operation that has ended, and the reading before the one that showed it.
func (p pace) note(during During, before time.Time) {
	took := before.Sub(during.Began)
	if took < 0 {
		took = p.skip(during.Operation) / 2 // It had ended by the first read, at who knows what time.
	}
	seen := append(p[during.Operation], took)
	p[during.Operation] = seen[max(len(seen)-mostSamples, 0):]
}

// ended only sets the pace, so it may go by a reading that is stale.
func ended(op Operation, disk cloud.Disk) bool {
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

// WakeDuring is Wake for a reading that is to show the end of an operation.
func (b *Batcher[K, V]) WakeDuring(id K, during During, after time.Time, wake func()) {
	b.mu.Lock()
	e := b.entryOf(id)
	if during != e.during && during.Began.After(e.during.Began) {
		e.during, e.ended = during, false
	}
	if during.Operation != "" && during == e.during && !e.ended && !e.latest.At.After(after) {
		due := during.Began.Add(b.pace.skip(during.Operation))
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

// notePace is told of each reading before it becomes the entry's latest.
func (b *Batcher[K, V]) notePace(e *entry[V], r Reading[V]) {
	if op := e.during.Operation; op != "" && !e.ended && r.Found && r.At.After(e.during.Began) && b.ended(op, r.Value) {
		e.ended = true
		b.pace.note(e.during, e.latest.At)
	}
}
