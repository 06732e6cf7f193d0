// Package poll is the only place that waits for a cloud. It batches all pending waits into a few calls, and reads
// nothing while nobody is waiting.
//
// A controller never calls the poller directly. The controller's Step asks for a reading that begins after a given
// time, and package engine wakes the controller's key when that reading arrives.
//
// A new reading may still be out of date, because the cloud's own reads lag and can return to an older state.
package poll

import (
	"context"
	"slices"
	"sync"
	"time"

	"moorage.dev/moorage/internal/cloud"
)

// Poller reads one cloud's disks and machines for all workers.
type Poller struct {
	Disks     *Batcher[cloud.DiskID, cloud.Disk]
	Instances *Batcher[cloud.InstanceID, cloud.Instance]
}

// Reader is the part of a cloud.Provider that the poller calls.
type Reader interface {
	Disks(ctx context.Context, ids []cloud.DiskID) ([]cloud.Disk, error)
	Instances(ctx context.Context, ids []cloud.InstanceID) ([]cloud.Instance, error)
}

// New returns a poller. It accepts requests immediately, and serves them once Start is called.
func New(reader Reader) *Poller {
	p := &Poller{
		Disks:     newBatcher(reader.Disks, func(d cloud.Disk) cloud.DiskID { return d.ID }),
		Instances: newBatcher(reader.Instances, func(i cloud.Instance) cloud.InstanceID { return i.ID }),
	}
	p.Disks.alike, p.Disks.ended = cloud.Disk.SameAttachments, operationEnded
	return p
}

// Disk returns the latest reading of a disk.
func (p *Poller) Disk(id cloud.DiskID) Reading[cloud.Disk] { return p.Disks.Latest(id) }

// Instance returns the latest reading of a machine.
func (p *Poller) Instance(id cloud.InstanceID) Reading[cloud.Instance] { return p.Instances.Latest(id) }

// Start polls until ctx ends. It makes the poller a manager.Runnable.
func (p *Poller) Start(ctx context.Context) error {
	var batchers sync.WaitGroup
	batchers.Go(func() { p.Disks.run(ctx) })
	batchers.Go(func() { p.Instances.run(ctx) })
	batchers.Wait()
	return nil
}

// UntilDue returns the time until the next round. A simulation calls UntilDue and Round instead of Start, so that it
// can choose the order of the reads.
func (p *Poller) UntilDue(now time.Time) time.Duration {
	return min(p.Disks.untilDue(now), p.Instances.untilDue(now))
}

// Round returns the reads that are due.
func (p *Poller) Round(now time.Time) []func(context.Context) {
	return append(p.Disks.prepareRound(now), p.Instances.prepareRound(now)...)
}

// Reading is the result of one read of a disk or a machine. Its slices and maps are shared: do not change them.
type Reading[V any] struct {
	// At is when the read began, so the answer can reflect anything that had happened by then.
	At time.Time
	// Value is set if Found is true.
	Value V
	Found bool
	// Err is set if the read failed. A failed read proves nothing, not even that the object is missing.
	Err error

	// agreedSince is when the first of the consecutive readings that agree with this one began. agreed has the start times
	// of the last few of those readings.
	agreedSince time.Time
	agreed      []time.Time
}

// maxAgreedReadings limits Reading.agreed. This many readings span three seconds at the poller's full speed.
const maxAgreedReadings = 16

// Following returns r as the reading that comes after earlier. If the two agree, r continues the series of agreeing
// readings that Agreed reports.
func (r Reading[V]) Following(earlier Reading[V], alike func(a, b V) bool) Reading[V] {
	r.agreedSince, r.agreed = r.At, []time.Time{r.At}
	if len(earlier.agreed) > 0 && r.Found == earlier.Found && (r.Err == nil) == (earlier.Err == nil) &&
		alike(earlier.Value, r.Value) {
		recent := earlier.agreed[max(len(earlier.agreed)+1-maxAgreedReadings, 0):]
		r.agreedSince, r.agreed = earlier.agreedSince, slices.Concat(recent, r.agreed)
	}
	return r
}

// Agreed returns since when consecutive readings of a disk have shown the same attachments, and how many readings have,
// up to 16. Only readings that began later than after count.
func (r Reading[V]) Agreed(after time.Time) (since time.Time, count int) {
	first := slices.IndexFunc(r.agreed, func(at time.Time) bool { return at.After(after) })
	switch {
	case first < 0:
		return time.Time{}, 0
	case r.agreedSince.After(after):
		return r.agreedSince, len(r.agreed)
	case first == 0:
		return after, len(r.agreed)
	default:
		return r.agreed[first], len(r.agreed) - first
	}
}

// Missing reports whether the cloud answered, and did not list the object.
func (r Reading[V]) Missing() bool { return !r.At.IsZero() && !r.Found && r.Err == nil }

// Next returns the time after which to read again, for an unfinished operation that started at began. last is the time
// of the latest reading. Polling is at full speed for as long as a healthy operation takes, and then slows down.
func Next(began, last time.Time) time.Time {
	switch waited := last.Sub(began); {
	case waited < time.Minute:
		return last
	case waited < 10*time.Minute:
		return last.Add(2 * time.Second)
	default:
		return last.Add(10 * time.Second)
	}
}
