// Package scheduler tells whether the second scheduler is up, by its leader-election Lease.
package scheduler

import (
	"context"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/follow"
)

// Second tracks the second scheduler. The scheduler's Lease has the same name as the scheduler.
type Second struct {
	name string

	mu sync.Mutex
	// renewTime is by the scheduler's clock, and upUntil by this process's.
	renewTime, upUntil time.Time
}

// New returns a scheduler that counts as down until its Lease is seen. If name is "", it always counts as down.
func New(name string) *Second { return &Second{name: name} }

// Watch follows the Lease until ctx ends.
func (s *Second) Watch(ctx context.Context, client toolscache.Getter, namespace string) {
	if s.name == "" {
		return
	}
	target := follow.Target{Client: client, Resource: "leases", Namespace: namespace, Name: s.name}
	follow.Watch(ctx, target, func(lease *coordinationv1.Lease) { s.recordLease(lease, time.Now()) })
}

// Available returns the scheduler's name while it is up, and "" otherwise.
func (s *Second) Available() string { return s.availableAt(time.Now()) }

func (s *Second) availableAt(now time.Time) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if now.Before(s.upUntil) {
		return s.name
	}
	return ""
}

func (s *Second) recordLease(lease *coordinationv1.Lease, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if lease == nil || ptr.Deref(lease.Spec.HolderIdentity, "") == "" || lease.Spec.RenewTime == nil {
		s.renewTime, s.upUntil = time.Time{}, time.Time{}
		return
	}
	renewTime, renewed := lease.Spec.RenewTime.Time, now
	if renewTime.Equal(s.renewTime) {
		return
	}
	// A renewal that this process observed counts from now, so clock skew does not matter. When the Lease is first seen,
	// only its renewTime says how old it is.
	if s.renewTime.IsZero() && renewTime.Before(now) {
		renewed = renewTime
	}
	s.renewTime = renewTime
	s.upUntil = renewed.Add(time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second)
}
