package engine

import (
	"slices"
	"time"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/poll"
	"moorage.dev/moorage/internal/reason"
)

// Readings has the latest that the cloud has said. Asking causes no call: a step that wants a newer one awaits it.
type Readings interface {
	Disk(cloud.DiskID) poll.Reading[cloud.Disk]
	Instance(cloud.InstanceID) poll.Reading[cloud.Instance]
}

// Disk returns the latest reading of a disk, whose At is zero if there is none.
func (p Pass) Disk(id cloud.DiskID) (none poll.Reading[cloud.Disk]) {
	if p.Readings == nil {
		return none
	}
	return p.Readings.Disk(id)
}

// Instance is Disk for a machine.
func (p Pass) Instance(id cloud.InstanceID) (none poll.Reading[cloud.Instance]) {
	if p.Readings == nil {
		return none
	}
	return p.Readings.Instance(id)
}

// Await asks for a reading of a disk, or else of a machine, that begins after some moment. That may lie in the future.
type Await struct {
	Disk     cloud.DiskID
	Instance cloud.InstanceID
	After    time.Time
	// During lets the reading be put off until an operation is likely to have ended.
	During poll.During
}

// Awaiting has the key decided again as soon as one of these readings is there. It is for a step that ends a pass.
func (s Step) Awaiting(readings ...Await) Step {
	s.Awaits = slices.Concat(s.Awaits, readings)
	return s
}

// WaitForDisk waits for a reading of a disk that begins after some moment.
func WaitForDisk(id cloud.DiskID, after time.Time, why reason.Reason) Step {
	return Wait(why).Awaiting(Await{Disk: id, After: after})
}

// WaitForReadableDisk follows a reading that failed. That is trouble, unless the cloud only throttles.
func WaitForReadableDisk(id cloud.DiskID, failed poll.Reading[cloud.Disk], trouble, routine reason.Code) Step {
	if throttled(failed.Err) {
		trouble = routine
	}
	return WaitForDisk(id, failed.At, trouble.Withf("cannot read disk %s: %v. Moorage keeps trying", id, failed.Err))
}

func (c *Controller[K, S]) await(key K, readings []Await) {
	for _, r := range readings {
		if wake := func() { c.Wake(key) }; r.Instance != "" {
			c.env.Poller.Instances.Wake(r.Instance, r.After, wake)
		} else {
			c.env.Poller.Disks.WakeDuring(r.Disk, r.During, r.After, wake)
		}
	}
}
