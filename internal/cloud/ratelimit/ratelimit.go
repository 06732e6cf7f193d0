// Package ratelimit paces the calls to a cloud, and slows down when the cloud throttles them. While calls wait,
// namespaces take turns, and the calls of a failover go first.
package ratelimit

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/fair"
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
	// urgent and ordinary hold the calls that wait. Closing a call's channel gives the call its token.
	urgent, ordinary fair.Queue[chan struct{}]
	// nextToken fires when the bucket has a token again. It is nil while no call waits.
	nextToken *time.Timer
}

// New returns a limit for a bucket that holds size tokens, and gains refill tokens per second.
func New(size int, refill rate.Limit) *Limit {
	// Keep one second of tokens in reserve, because requests reach the cloud less evenly than they are sent.
	size -= int(refill)
	return &Limit{bucket: rate.NewLimiter(refill, size), size: size, refill: refill}
}

// Wait blocks until a call may be sent, in the Turn of ctx. It waits for at most maxQueueWait, or half of the time that
// ctx has left, and then returns a Throttled error. If too many calls are ahead, it returns that error immediately.
func (l *Limit) Wait(ctx context.Context, op string) error {
	maxWait := maxQueueWait
	if deadline, ok := ctx.Deadline(); ok {
		maxWait = min(maxWait, time.Until(deadline)/2) // Leave the other half for the call itself.
	}
	granted := l.waitForToken(ctx, maxWait)
	if !granted || overdue(ctx) {
		return &cloud.Error{Kind: cloud.Throttled, Op: op, Message: "held back to stay within the cloud's rate limit"}
	}
	return nil
}

func (l *Limit) waitForToken(ctx context.Context, maxWait time.Duration) bool {
	turn, token := turnOf(ctx), make(chan struct{})
	if ctx.Err() != nil {
		return false
	}
	queued := l.enqueue(turn, token, maxWait)
	if !queued {
		return false
	}
	select {
	case <-token:
		return true
	case <-ctx.Done():
	case <-time.After(maxWait): // Calls that arrived later have gone first.
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queueOf(turn).Remove(turn.Tenant, token)
	return false
}

func (l *Limit) queueOf(turn Turn) *fair.Queue[chan struct{}] {
	if turn.Urgent {
		return &l.urgent
	}
	return &l.ordinary
}

// enqueue queues a call, unless the calls ahead of it need more than maxWait to get their tokens.
func (l *Limit) enqueue(turn Turn, token chan struct{}, maxWait time.Duration) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	ahead := l.queueOf(turn).Ahead(turn.Tenant)
	if !turn.Urgent {
		ahead += l.urgent.Len()
	}
	if l.timeToHold(ahead+1) > maxWait {
		return false
	}
	l.queueOf(turn).Push(turn.Tenant, token)
	l.grantTokens()
	return true
}

// timeToHold returns how long the bucket needs until it has gained enough tokens for that many calls.
func (l *Limit) timeToHold(calls int) time.Duration {
	lacking := max(float64(calls)-l.bucket.Tokens(), 0)
	return time.Duration(lacking / float64(l.bucket.Limit()) * float64(time.Second))
}

// grantTokens gives the bucket's tokens to the calls that wait. The caller holds l.mu.
func (l *Limit) grantTokens() {
	for l.urgent.Len()+l.ordinary.Len() > 0 {
		taken := l.bucket.Allow()
		if !taken {
			l.grantLater()
			return
		}
		close(l.queueOf(Turn{Urgent: l.urgent.Len() > 0}).Pop())
	}
}

func (l *Limit) grantLater() {
	if l.nextToken != nil {
		return
	}
	l.nextToken = time.AfterFunc(max(l.timeToHold(1), time.Millisecond), func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.nextToken = nil
		l.grantTokens()
	})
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
