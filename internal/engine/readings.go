package engine

import (
	"slices"
	"time"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/poll"
	"moorage.dev/moorage/internal/reason"
)

// Readings provides the latest known state of disks and instances. Its methods never call the cloud. A step that needs
// a newer reading requests it with Awaiting.
type Readings interface {
	Disk(cloud.DiskID) poll.Reading[cloud.Disk]
	Instance(cloud.InstanceID) poll.Reading[cloud.Instance]
}

// Disk returns the latest reading of a disk. The reading's At is zero if the disk has not been read.
func (p Pass) Disk(id cloud.DiskID) (none poll.Reading[cloud.Disk]) {
	if p.Readings == nil {
		return none
	}
	return p.Readings.Disk(id)
}

// Instance returns the latest reading of an instance. The reading's At is zero if the instance has not been read.
func (p Pass) Instance(id cloud.InstanceID) (none poll.Reading[cloud.Instance]) {
	if p.Readings == nil {
		return none
	}
	return p.Readings.Instance(id)
}

// Await requests a reading that begins later than After, which may be in the future. The reading is of Instance if that
// field is set, and otherwise of Disk.
type Await struct {
	Disk     cloud.DiskID
	Instance cloud.InstanceID
	After    time.Time
	// During lets the poller delay the reading until an operation on the disk is likely to have ended.
	During poll.During
}

// Awaiting wakes the key as soon as any of these readings is available. Use it only on a step that ends a pass.
func (s Step) Awaiting(readings ...Await) Step {
	s.Awaits = slices.Concat(s.Awaits, readings)
	return s
}

// WaitForDisk waits for a reading of a disk that begins after the given time.
func WaitForDisk(id cloud.DiskID, after time.Time, why reason.Reason) Step {
	return Wait(why).Awaiting(Await{Disk: id, After: after})
}

// WaitForReadableDisk waits for a new reading of a disk after a reading has failed. The step's reason is routine if the
// cloud only throttled the request, and trouble otherwise.
func WaitForReadableDisk(id cloud.DiskID, failed poll.Reading[cloud.Disk], trouble, routine reason.Code) Step {
	if throttled(failed.Err) {
		trouble = routine
	}
	return WaitForDisk(id, failed.At, trouble.Withf("cannot read disk %s: %v. Moorage keeps trying", id, failed.Err))
}

func (c *Controller[K, S]) requestReadings(key K, readings []Await) {
	for _, r := range readings {
		wake := func() { c.Wake(key) }
		if r.Instance != "" {
			c.env.Poller.Instances.Wake(r.Instance, r.After, wake)
		} else {
			c.env.Poller.Disks.WakeDuring(r.Disk, r.During, r.After, wake)
		}
	}
}
