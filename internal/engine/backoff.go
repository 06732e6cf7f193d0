package engine

import (
	"time"

	"moorage.dev/moorage/internal/cloud"
)

// BackOff is a series of pauses, which double from the first to the longest.
type BackOff struct{ First, Longest time.Duration }

// After returns the pause after the nth failure in a row.
func (b BackOff) After(n int) time.Duration { return min(b.First<<min(max(n-1, 0), 16), b.Longest) }

// The back-offs of all controllers.
var (
	// apiBackOff is for a pass that failed at the API server.
	apiBackOff = BackOff{50 * time.Millisecond, 30 * time.Second}
	// Transient is for a failure that passes by itself.
	Transient = BackOff{250 * time.Millisecond, 30 * time.Second}
	// Persistent is for a failure that lasts until somebody acts.
	Persistent = BackOff{time.Second, 2 * time.Minute}
	// Polling is for a question that was answered with "not yet", where no watch tells when that changes.
	Polling = BackOff{time.Second, 15 * time.Second}
)

const (
	// busyTries are made at most a second apart, for as long as the cloud's own work on a disk usually takes.
	busyTries = 20
	// throttledEvery spaces the retries of a controller's throttled calls. It is twice as fast as EC2 refills its bucket,
	// so the bucket is never idle, and many calls get their turns in order without asking again and again.
	throttledEvery = 100 * time.Millisecond
)

// RetryAfter returns the pause after the nth failure in a row of a call to the cloud.
func RetryAfter(kind cloud.Kind, n int) time.Duration {
	switch {
	case kind.Persistent():
		return Persistent.After(n)
	case kind == cloud.Busy && n <= busyTries:
		return min(Transient.After(n), time.Second)
	default:
		return Transient.After(n)
	}
}
