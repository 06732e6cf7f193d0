package register

import (
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/go-logr/logr"
)

const (
	// provisionalDelay is how long probes must go unanswered before a replica behind a Service provisionally reports
	// ready, so that the Service can send it a call.
	provisionalDelay = 3 * time.Second
	// provisionalPeriod is how long the replica then reports ready. It next reports unready for as long, and so on.
	provisionalPeriod = time.Minute
)

var errNotCalled = errors.New(
	"the API server does not call the webhook: check --webhook-url or the Service, and what lies between")

// readiness tracks whether the API server has been seen to call the webhook. After the first call, the replica stays
// ready. If one fault made every replica unready, the Service would have no endpoints, and no call could show that the
// fault is over.
type readiness struct {
	behindService bool

	mu          sync.Mutex
	called      bool
	notReadyErr error
	// unansweredSince is set while the only problem is that probes get no answer.
	unansweredSince time.Time
}

// Ready is a readiness check.
func (r *readiness) Ready(*http.Request) error { return r.readyAt(time.Now()) }

func (r *readiness) readyAt(now time.Time) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.called {
		return nil
	}
	// A Service sends nothing to an unready pod. On a cold start, a replica that waited for a call would wait forever.
	if r.behindService && !r.unansweredSince.IsZero() {
		waited := now.Sub(r.unansweredSince) - provisionalDelay
		if waited >= 0 && waited%(2*provisionalPeriod) < provisionalPeriod {
			return nil
		}
	}
	return r.notReadyErr
}

func (r *readiness) isCalled() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.called
}

// recordError notes why the registration or the probe failed.
func (r *readiness) recordError(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.notReadyErr, r.unansweredSince = err, time.Time{}
}

// recordProbe records the result of a probe of a valid registration. It returns how long to wait before the next probe.
func (r *readiness) recordProbe(log logr.Logger, answered bool, now time.Time) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if answered {
		r.called = true
		log.Info("the API server calls the webhook")
		return probeInterval
	}
	if r.unansweredSince.IsZero() {
		r.notReadyErr, r.unansweredSince = errNotCalled, now
	}
	waited := now.Sub(r.unansweredSince)
	if waited > provisionalPeriod/2 {
		log.Error(errNotCalled, "claims and pods are admitted unchecked")
	}
	return min(waited/4, provisionalPeriod/4)
}
