package fence

import (
	"time"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/poll"
)

// longestGap is how long a machine's power may go unread before it could have been stopped and started again.
const longestGap = 20 * time.Second

// run is what the readings of a silent machine say of when it was last started.
type run struct {
	// since is the latest time at which it may have been started, or zero if that was before its last heartbeat.
	since time.Time
	// last is the latest reading since that heartbeat.
	last poll.Reading[cloud.Instance]
}

// withReading returns the run as it is after a reading. A machine that was just started is booting, however long its
// node has been silent, so each sign of a start begins the count again (P12).
func (r run) withReading(reading poll.Reading[cloud.Instance], lastHeartbeat time.Time) run {
	if r.last.At.Before(lastHeartbeat) {
		r = run{}
	}
	if reading.Err != nil || !reading.At.After(lastHeartbeat) || !reading.At.After(r.last.At) {
		return r
	}
	if r.mayHaveStarted(reading, lastHeartbeat) {
		r.since = reading.At
	}
	r.last = reading
	return r
}

func (r run) mayHaveStarted(reading poll.Reading[cloud.Instance], lastHeartbeat time.Time) bool {
	before, now := r.last.Value, reading.Value
	switch {
	case now.Power != cloud.Running && !now.Stopping:
		return true
	case r.last.At.IsZero():
		// The heartbeat is the last sign that it ran. A wrong clock in the cloud shifts the count by longestGap at most.
		return reading.At.Sub(lastHeartbeat) > longestGap || now.StartStamp.After(lastHeartbeat)
	case reading.At.Sub(r.last.At) > longestGap:
		return true
	case now.Stopping: // A stop that hangs is repeated with force, so it must not begin the count again.
		return false
	default:
		return before.Power != cloud.Running || !now.StartStamp.Equal(before.StartStamp)
	}
}
