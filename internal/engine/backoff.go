package engine

import (
	"time"

	"moorage.dev/moorage/internal/cloud"
)

// BackOff is a series of delays that doubles from First up to Longest.
type BackOff struct{ First, Longest time.Duration }

// After returns the delay after the nth consecutive failure.
func (b BackOff) After(n int) time.Duration { return min(b.First<<min(max(n-1, 0), 16), b.Longest) }

// The back-offs of all controllers.
var (
	// apiBackOff is for a pass that failed at the API server.
	apiBackOff = BackOff{50 * time.Millisecond, 30 * time.Second}
	// Transient is for a failure that goes away without intervention.
	Transient = BackOff{250 * time.Millisecond, 30 * time.Second}
	// Persistent is for a failure that lasts until somebody acts.
	Persistent = BackOff{time.Second, 2 * time.Minute}
	// Polling is for a request that was answered with "not yet", when no watch reports the change.
	Polling = BackOff{time.Second, 15 * time.Second}
)

// busyTries is the number of retries that are at most one second apart while the cloud reports that it is busy.
// Together they last about as long as the cloud's own operations on a disk usually take.
const busyTries = 20

// RetryAfter returns the delay after the nth consecutive failure of a call to the cloud.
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
