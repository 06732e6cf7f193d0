// Package polltest replaces the poller in tests of decide functions.
package polltest

import (
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/poll"
)

// Readings holds the cloud readings that a test has set. The zero value has none.
type Readings struct {
	disks     map[cloud.DiskID]poll.Reading[cloud.Disk]
	instances map[cloud.InstanceID]poll.Reading[cloud.Instance]
}

// SetDisk adds a reading of a disk.
func (r *Readings) SetDisk(id cloud.DiskID, reading poll.Reading[cloud.Disk]) {
	if r.disks == nil {
		r.disks = map[cloud.DiskID]poll.Reading[cloud.Disk]{}
	}
	r.disks[id] = reading.Following(r.disks[id], cloud.Disk.SameAttachments)
}

// SetInstance adds a reading of a machine.
func (r *Readings) SetInstance(id cloud.InstanceID, reading poll.Reading[cloud.Instance]) {
	if r.instances == nil {
		r.instances = map[cloud.InstanceID]poll.Reading[cloud.Instance]{}
	}
	r.instances[id] = reading
}

// Disk returns the latest reading of a disk.
func (r *Readings) Disk(id cloud.DiskID) poll.Reading[cloud.Disk] { return r.disks[id] }

// Instance returns the latest reading of a machine.
func (r *Readings) Instance(id cloud.InstanceID) poll.Reading[cloud.Instance] { return r.instances[id] }
