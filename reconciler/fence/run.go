package fence

import (
	"time"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/poll"
)

// longestGap is the longest time between two readings in which a machine cannot have been stopped and started again.
const longestGap = 20 * time.Second

// uptime is what the readings of a silent machine show about when the machine was last started.
type uptime struct {
	// since is the latest time at which the machine may have been started, or zero if that was before its last heartbeat.
	since time.Time
	// last is the latest reading since that heartbeat.
	last poll.Reading[cloud.Instance]
}

// withReading returns the uptime after one more reading. A machine that was just started is still booting, however long
// its node has been silent. So each sign of a start restarts the --fence-after timer (P12).
func (r uptime) withReading(reading poll.Reading[cloud.Instance], lastHeartbeat time.Time) uptime {
	if r.last.At.Before(lastHeartbeat) {
		r = uptime{}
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

func (r uptime) mayHaveStarted(reading poll.Reading[cloud.Instance], lastHeartbeat time.Time) bool {
	before, now := r.last.Value, reading.Value
	switch {
	case now.Power != cloud.Running && !now.Stopping:
		return true
	case r.last.At.IsZero():
		// The last heartbeat is the last evidence that the machine ran. A wrong clock in the cloud shifts the timer by
		// longestGap at most.
		return reading.At.Sub(lastHeartbeat) > longestGap || now.StartStamp.After(lastHeartbeat)
	case reading.At.Sub(r.last.At) > longestGap:
		return true
	case now.Stopping: // A stop that hangs is repeated with force, so it must not restart the timer.
		return false
	default:
		return before.Power != cloud.Running || !now.StartStamp.Equal(before.StartStamp)
	}
}
