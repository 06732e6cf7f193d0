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
	// maxQueueWait limits how long a call waits to be sent, because the facts that justified the call become stale.
	maxQueueWait = 3 * time.Second
	// minRate is in calls per second. It keeps the wait for one token below maxQueueWait.
	minRate = 0.5
	// recoveryTime is how long the rate takes to rise from zero to the full refill rate.
	recoveryTime = 20 * time.Second
)

// Limit mirrors one of a cloud's token buckets. Other clients in the account share that bucket, so the rate halves when
// the cloud throttles a call, and rises again while calls are not throttled.
type Limit struct {
	bucket *rate.Limiter
	size   int
	refill rate.Limit

	mu              sync.Mutex
	slowed, adapted time.Time
}

// New returns a limit for a bucket that holds size tokens, and gains refill tokens per second.
func New(size int, refill rate.Limit) *Limit {
	// Keep one second of tokens in reserve, because requests reach the cloud less evenly than they are sent.
	size -= int(refill)
	return &Limit{bucket: rate.NewLimiter(refill, size), size: size, refill: refill}
}

// Wait blocks until a call may be sent. It returns a Throttled error immediately if the wait would be longer than
// maxQueueWait, or than half of the time that ctx has left.
func (l *Limit) Wait(ctx context.Context, op string) error {
	maxWait := maxQueueWait
	if deadline, ok := ctx.Deadline(); ok {
		maxWait = min(maxWait, time.Until(deadline)/2) // Leave the other half for the call itself.
	}
	queued, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	err := l.bucket.Wait(queued)
	if err != nil || overdue(ctx) {
		return &cloud.Error{Kind: cloud.Throttled, Op: op, Message: "held back to stay within the cloud's rate limit"}
	}
	return nil
}

// overdue reports whether the deadline of ctx has passed. It reads the clock, because a process that was frozen while
// waiting may get its token before ctx is cancelled.
func overdue(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ok && time.Now().After(deadline)
}

// Adapt lowers the rate if the cloud throttled a call, and otherwise raises the rate towards its maximum.
func (l *Limit) Adapt(throttled bool, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	current, elapsed := l.bucket.Limit(), now.Sub(l.adapted)
	l.adapted = now
	switch {
	case throttled && now.Sub(l.slowed) > time.Second: // A burst of throttled calls halves the rate only once.
		l.slowed = now
		l.bucket.SetLimitAt(now, max(current/2, minRate))
		l.bucket.SetBurstAt(now, 1)
	case !throttled && current < l.refill:
		current = min(current+l.refill*rate.Limit(elapsed.Seconds()/recoveryTime.Seconds()), l.refill)
		l.bucket.SetLimitAt(now, current)
		if current == l.refill {
			l.bucket.SetBurstAt(now, l.size)
		}
	}
}
