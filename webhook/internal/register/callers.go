package register

import (
	"context"
	"crypto/subtle"
	"maps"
	"sync"
	"time"
)

const (
	// oldTokenGrace is how long a replaced token still works. Each API server learns the new token at a different time.
	oldTokenGrace = 5 * time.Second
	// catchUpWait is how long a call waits for this replica's watch, which may be behind the API server's.
	catchUpWait = time.Second
)

// callers recognizes the API server's calls in one phase, by the registered token.
//
// A replica of an older release registers a path without a token. That path is accepted while it is registered, because
// otherwise requests would skip the webhook during a rollout. The old replica answers any caller anyway, and its
// registration is replaced soon after it stops.
type callers struct {
	mu      sync.Mutex
	current token
	// expiry maps each accepted token to the time when it expires. The current token has the zero time.
	expiry  map[token]time.Time
	changed chan struct{}
}

func newCallers() *callers {
	return &callers{expiry: map[token]time.Time{}, changed: make(chan struct{})}
}

// recordToken notes which token is registered now.
func (c *callers) recordToken(registered token, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.expiry, func(_ token, at time.Time) bool { return hasExpired(at, now) })
	if _, accepted := c.expiry[c.current]; accepted {
		c.expiry[c.current] = now.Add(oldTokenGrace)
	}
	c.current, c.expiry[registered] = registered, time.Time{}
	close(c.changed)
	c.changed = make(chan struct{})
}

func hasExpired(at, now time.Time) bool { return !at.IsZero() && !now.Before(at) }

func (c *callers) currentToken() token {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.current
}

// checkToken reports whether a token is accepted. It also returns a channel that is closed when that may have changed.
func (c *callers) checkToken(given token, now time.Time) (accepted bool, changed <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for known, at := range c.expiry {
		if subtle.ConstantTimeCompare([]byte(given), []byte(known)) == 1 && !hasExpired(at, now) {
			return true, c.changed
		}
	}
	return false, c.changed
}

// Authenticate reports whether a request's path has the token that the API server was given.
func (r *Registrar) Authenticate(ctx context.Context, phase Phase, path string) bool {
	given, deadline := findToken(path), time.Now().Add(catchUpWait)
	for {
		accepted, changed := r.callers[phase].checkToken(given, time.Now())
		if accepted {
			return true
		}
		select {
		case <-changed:
		case <-time.After(time.Until(deadline)):
			return false
		case <-ctx.Done():
			return false
		}
	}
}
