package register

import (
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/go-logr/logr"
)

const (
	// patience is how long probes go unanswered before a replica behind a Service offers itself.
	patience = 3 * time.Second
	// offer is how long it then claims to be ready, and how long it admits that it is not before the next offer.
	offer = time.Minute
)

var errNotCalled = errors.New(
	"the API server does not call the webhook: check --webhook-url or the Service, and what lies between")

// readiness says whether the API server has been seen to call the webhook. Once it has, the replica stays ready: if all
// went unready over one fault, the Service would be empty, and no call could show that the fault is over.
type readiness struct {
	behindService bool

	mu       sync.Mutex
	called   bool
	obstacle error
	// unansweredSince is set while nothing is amiss but that probes get no answer.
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
	// A Service sends nothing to an unready pod, so on a cold start waiting for a call would be waiting for ever.
	if r.behindService && !r.unansweredSince.IsZero() {
		if waited := now.Sub(r.unansweredSince) - patience; waited >= 0 && waited%(2*offer) < offer {
			return nil
		}
	}
	return r.obstacle
}

func (r *readiness) isCalled() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.called
}

func (r *readiness) blocked(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.obstacle, r.unansweredSince = err, time.Time{}
}

// probed records a probe of a sound registration, and returns when to probe again.
func (r *readiness) probed(log logr.Logger, answered bool, now time.Time) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if answered {
		r.called = true
		log.Info("the API server calls the webhook")
		return probeInterval
	}
	if r.unansweredSince.IsZero() {
		r.obstacle, r.unansweredSince = errNotCalled, now
	}
	waited := now.Sub(r.unansweredSince)
	if waited > offer/2 {
		log.Error(errNotCalled, "claims and pods are admitted unchecked")
	}
	return min(waited/4, offer/4)
}
