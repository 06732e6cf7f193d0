// Package poll is the one place that waits on a cloud. It batches every pending wait into few calls,
// and reads nothing while nobody waits.
//
// A controller never calls it. Its step names the reading that it awaits, one that begins after some moment, and
// package reconcile has the key woken when that is there.
//
// A fresh reading may still hold stale facts, because the cloud's own reads lag and can go backwards.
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

// New returns a poller, which takes requests at once and serves them from Start on.
func New(reader Reader) *Poller {
	p := &Poller{
		Disks:     newBatcher(reader.Disks, func(d cloud.Disk) cloud.DiskID { return d.ID }),
		Instances: newBatcher(reader.Instances, func(i cloud.Instance) cloud.InstanceID { return i.ID }),
	}
	p.Disks.alike, p.Disks.ended = cloud.Disk.SameAttachments, ended
	return p
}

// Disk returns the latest reading of a disk.
func (p *Poller) Disk(id cloud.DiskID) Reading[cloud.Disk] { return p.Disks.Latest(id) }

// Instance returns the latest reading of a machine.
func (p *Poller) Instance(id cloud.InstanceID) Reading[cloud.Instance] { return p.Instances.Latest(id) }

// Start polls until ctx ends. It makes the poller a manager.Runnable.
func (p *Poller) Start(ctx context.Context) error {
	var boards sync.WaitGroup
	boards.Go(func() { p.Disks.run(ctx) })
	boards.Go(func() { p.Instances.run(ctx) })
	boards.Wait()
	return nil
}

// UntilDue and Round take the place of Start in a simulation, which makes the reads in an order of its own.
func (p *Poller) UntilDue(now time.Time) time.Duration {
	return min(p.Disks.untilDue(now), p.Instances.untilDue(now))
}

// Round returns the reads that are due.
func (p *Poller) Round(now time.Time) []func(context.Context) {
	return append(p.Disks.round(now), p.Instances.round(now)...)
}

// Reading is what one call said of one disk or machine. Its slices and maps are shared: do not change them.
type Reading[V any] struct {
	// At is when the read began, so the answer can reflect anything that had happened by then.
	At time.Time
	// Value is set if Found is.
	Value V
	Found bool
	// Err is set if the read failed. Nothing is then known, not even that the object is missing.
	Err error

	// agreedSince is when the first in the unbroken run of readings that say the same began, and agreed has the last few.
	agreedSince time.Time
	agreed      []time.Time
}

// keptAgreed readings span three seconds at the poller's full speed.
const keptAgreed = 16

// Following returns the reading as the one after another.
func (r Reading[V]) Following(earlier Reading[V], alike func(a, b V) bool) Reading[V] {
	r.agreedSince, r.agreed = r.At, []time.Time{r.At}
	if len(earlier.agreed) > 0 && r.Found == earlier.Found && (r.Err == nil) == (earlier.Err == nil) &&
		alike(earlier.Value, r.Value) {
		r.agreedSince, r.agreed = earlier.agreedSince,
			slices.Concat(earlier.agreed[max(len(earlier.agreed)+1-keptAgreed, 0):], r.agreed)
	}
	return r
}

// Agreed returns since when the readings of a disk that began after some moment have said the same of its attachments,
// and how many have, up to 16.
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

// Next returns the moment to ask for while an operation that started at began is unfinished in the reading from last.
// It polls at full speed for as long as healthy operations take, and then eases off.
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
