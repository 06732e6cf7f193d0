// Package ratelimit paces the calls to a cloud, and slows down when the cloud throttles them.
package ratelimit

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"moorage.dev/moorage/internal/cloud"
)

const (
	// maxQueue bounds the wait for a turn, because the caller's reasons for the call grow old meanwhile.
	maxQueue = 3 * time.Second
	// minRate is in calls a second, and keeps one turn within maxQueue.
	minRate = 0.5
	// recovery is how long the rate takes to climb from nothing to the full refill.
	recovery = 20 * time.Second
)

// Limit mirrors one of a cloud's token buckets. The account shares that bucket, so the rate halves when the cloud
// throttles a call, and climbs back while it does not.
type Limit struct {
	bucket *rate.Limiter
	size   int
	refill rate.Limit

	mu              sync.Mutex
	slowed, adapted time.Time
}

// New returns a limit for a bucket of that size, which gains refill calls a second.
func New(size int, refill rate.Limit) *Limit {
	size -= int(refill) // a second's worth in reserve, since requests do not arrive as evenly as they leave
	return &Limit{bucket: rate.NewLimiter(refill, size), size: size, refill: refill}
}

// Wait blocks until a call may go out. It refuses at once if that would take too long or outlast ctx.
func (l *Limit) Wait(ctx context.Context, op string) error {
	patience := maxQueue
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline)/2) // the call itself needs the rest
	}
	queued, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if l.bucket.Wait(queued) != nil || overdue(ctx) {
		return &cloud.Error{Kind: cloud.Throttled, Op: op, Message: "held back to stay within the cloud's rate limit"}
	}
	return nil
}

// overdue goes by the clock: a process that was frozen in the queue may get its turn before ctx has noticed the time.
func overdue(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ok && time.Now().After(deadline)
}

// Adapt takes in whether the cloud throttled a call.
func (l *Limit) Adapt(throttled bool, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	current, calm := l.bucket.Limit(), now.Sub(l.adapted)
	l.adapted = now
	switch {
	case throttled && now.Sub(l.slowed) > time.Second: // calls that left together count once
		l.slowed = now
		l.bucket.SetLimitAt(now, max(current/2, minRate))
		l.bucket.SetBurstAt(now, 1)
	case !throttled && current < l.refill:
		current = min(current+l.refill*rate.Limit(calm.Seconds()/recovery.Seconds()), l.refill)
		l.bucket.SetLimitAt(now, current)
		if current == l.refill {
			l.bucket.SetBurstAt(now, l.size)
		}
	}
}
