package engine

import (
	"maps"
	"sync"
	"time"

	"moorage.dev/moorage/internal/cloud/ratelimit"
)

const (
	// throttledEvery is the interval between the retries of a controller's throttled calls. That is twice the rate at
	// which EC2 refills its token bucket, so no token goes unused. Many throttled calls are then retried in order, instead
	// of all retrying repeatedly.
	throttledEvery = 100 * time.Millisecond
	// queuedCalls is the number of concurrent calls at which they are assumed to be waiting for the rate limit.
	queuedCalls = 4
)

// throttle schedules the retries of one controller's throttled calls.
type throttle struct {
	mu sync.Mutex
	// lastRetry is the latest retry time that has been assigned to a call of each turn.
	lastRetry map[ratelimit.Turn]time.Time
	// all describes every call, and urgent only the urgent calls.
	all, urgent backlog
}

type backlog struct {
	// inFlight counts the calls that are being sent, including those that wait for a rate limiter.
	inFlight int
	// retriedUntil is the latest retry time that has been assigned.
	retriedUntil time.Time
}

func (t *throttle) addInFlight(turn ratelimit.Turn, calls int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.all.inFlight += calls
	if turn.Urgent {
		t.urgent.inFlight += calls
	}
}

// reserveRetryTime assigns a retry time to a call that has just been throttled. The call is retried after the calls of
// its own turn, and never waits for the backlog of another tenant. The tenants share the rate of retries equally.
func (t *throttle) reserveRetryTime(turn ratelimit.Turn, now time.Time) time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lastRetry == nil {
		t.lastRetry = map[ratelimit.Turn]time.Time{}
	}
	maps.DeleteFunc(t.lastRetry, func(_ ratelimit.Turn, at time.Time) bool { return at.Before(now) })
	spacing := throttledEvery
	for other := range t.lastRetry {
		if other != turn && other.Urgent == turn.Urgent {
			spacing += throttledEvery
		}
	}
	at := Latest(t.lastRetry[turn], now.Add(Transient.First)).Add(spacing)
	t.lastRetry[turn], t.all.retriedUntil = at, Latest(t.all.retriedUntil, at)
	if turn.Urgent {
		t.urgent.retriedUntil = Latest(t.urgent.retriedUntil, at)
	}
	return at
}

// CallsAreQueued reports whether one more call would have to wait for the rate limit, and would delay other calls. For
// an urgent call, only the other urgent calls count.
func (c *Controller[K, S]) CallsAreQueued(urgent bool) bool {
	t := &c.throttle
	t.mu.Lock()
	defer t.mu.Unlock()
	others := t.all
	if urgent {
		others = t.urgent
	}
	return others.inFlight >= queuedCalls || time.Now().Before(others.retriedUntil)
}
