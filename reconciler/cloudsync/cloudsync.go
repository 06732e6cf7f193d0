// Package cloudsync reads the cloud and publishes what the cluster cannot see by itself: each node's slots, the zone of
// a PV that names none, and drift. It changes nothing in the cloud, so it runs whenever there is one.
package cloudsync

import (
	"time"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

const workers = 4

// Repairer is the attach duty.
type Repairer interface {
	// Active reports whether the duty is being done.
	Active() bool
	// Repair has a disk's attachments checked against the cloud, and corrected.
	Repair(volume.Disk)
}

// Run returns the duty that does so. It hands the disks that it finds out of place to repairer.
func Run(repairer Repairer) duty.Run {
	return duty.Together(publishSlots, publishZones, watchDrift(repairer))
}

// nextRound is when something that was read at last is read again. The moments are the same for all objects, so that
// the poller reads them together.
func nextRound(settings *config.Run, last time.Time) time.Time {
	if last.IsZero() {
		return last
	}
	every := min(settings.Attacher.DriftInterval, time.Minute)
	return last.Truncate(every).Add(every)
}
