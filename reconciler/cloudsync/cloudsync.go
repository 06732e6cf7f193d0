// Package cloudsync reads the cloud and publishes what the cluster cannot see by itself: each node's attachment slots,
// the zone of a PV that names none, and drift. It changes nothing in the cloud, so it runs whenever a cloud is
// configured.
package cloudsync

import (
	"time"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

const workers = 4

// Repairer is the part of the attach duty that corrects drift.
type Repairer interface {
	// Active reports whether the attach duty is running.
	Active() bool
	// Repair queues a disk, so that its VolumeAttachments are checked against the cloud and corrected.
	Repair(volume.Disk)
}

// Run returns the duty that publishes slots, zones and drift. It passes to repairer each disk whose state in the cloud
// differs from its VolumeAttachment.
func Run(repairer Repairer) duty.Run {
	return duty.Together(publishSlots, publishZones, watchDrift(repairer))
}

// nextRound returns when to read an object again, given the time of its last reading. The times are aligned for all
// objects, so that the poller reads them in one batch.
func nextRound(settings *config.Run, last time.Time) time.Time {
	if last.IsZero() {
		return last
	}
	every := min(settings.Attacher.DriftInterval, time.Minute)
	return last.Truncate(every).Add(every)
}
