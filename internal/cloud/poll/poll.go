// Package poll is the one place that waits on a cloud. It batches every pending wait into few calls,
// and reads nothing while nobody waits.
//
// A worker asks for a reading that began after some moment, usually the return of its own last call:
//
//	reading, ok := poller.Disks.Read(id, calledAt, func() { queue.Add(key) })
//	if !ok {
//		return // woken when there is one
//	}
//	if !finished(reading) {
//		poller.Disks.Wake(id, poll.Next(calledAt, reading.At), func() { queue.Add(key) })
//	}
//
// A fresh reading may still hold stale facts, because the cloud's own reads lag and can go backwards.
package poll

import (
	"context"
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
	return &Poller{
		Disks:     newBatcher(reader.Disks, func(d cloud.Disk) cloud.DiskID { return d.ID }),
		Instances: newBatcher(reader.Instances, func(i cloud.Instance) cloud.InstanceID { return i.ID }),
	}
}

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
