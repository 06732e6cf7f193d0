// Package lease runs work only while a Lease is held, and gives each call that Lease's deadline.
package lease

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"moorage.dev/moorage/internal/trigger"
)

// The stock sidecars' timings.
const (
	duration      = 15 * time.Second
	renewDeadline = 10 * time.Second
	retryPeriod   = 2 * time.Second
	// margin is how long before the Lease could pass to another that the holder's calls are cut off.
	margin = 2 * time.Second
)

// Lease is one Lease object, and who campaigns for it.
type Lease struct {
	Client          coordinationv1.LeasesGetter
	Namespace, Name string
	Identity        string
	// HeldByOther is told of each other holder that is seen.
	HeldByOther func(identity string)
}

// Hold waits for the Lease, never taking it from a live holder, and runs work until it is lost. It then waits again,
// until ctx ends. The Lease is given up only after work has returned.
func (l Lease) Hold(ctx context.Context, work func(context.Context)) error {
	for ctx.Err() == nil {
		if err := l.term(ctx, work); err != nil {
			return err
		}
	}
	return nil
}

func (l Lease) term(ctx context.Context, work func(context.Context)) error {
	lock := &timedLock{Interface: &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: l.Namespace, Name: l.Name},
		Client:     l.Client,
		LockConfig: resourcelock.ResourceLockConfig{Identity: l.Identity},
	}, beaten: trigger.New()}
	if !lock.waitUntilFree(ctx, l.HeldByOther) {
		return nil
	}
	won := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Name: l.Name, Lock: lock, LeaseDuration: duration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(held context.Context) { won <- held },
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return err
	}

	// Renewal outlives ctx, so that the Lease covers the work's last steps.
	campaign, stop := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() { elector.Run(campaign) })
	select {
	case held := <-won:
		term, end := context.WithCancelCause(context.WithValue(ctx, locksKey{}, append(slices.Clone(locksOf(ctx)), lock)))
		lost := func() { end(errLost) }
		context.AfterFunc(held, lost)
		lock.lost.Store(&lost)
		work(term)
		end(nil)
	case <-lock.beaten:
	case <-ctx.Done():
	}
	stop()
	running.Wait()
	lock.release(ctx)
	return nil
}

// Bound returns a context for one call. It ends before any Lease that ctx runs under could have passed to another,
// even if this process was frozen and has not noticed yet, and after limit at the latest.
func Bound(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	deadline := time.Now().Add(limit)
	for _, lock := range locksOf(ctx) {
		if safe := lock.renewed.Load().Add(duration - margin); safe.Before(deadline) {
			deadline = safe
		}
	}
	return context.WithDeadline(ctx, deadline)
}

// errLost ends a term whose Lease has passed on, or could not be renewed.
var errLost = errors.New("the Lease was lost")

// Drain returns a context for a call that should not be cut off halfway. When ctx ends it goes on for up to grace, as
// the Lease is renewed until the work has returned. If the Lease was lost, it ends at once.
func Drain(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	draining, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		defer cancel()
		if !errors.Is(context.Cause(ctx), errLost) {
			select {
			case <-time.After(grace):
			case <-draining.Done():
			}
		}
	})
	return draining, func() {
		stop()
		cancel()
	}
}

type locksKey struct{}

func locksOf(ctx context.Context) []*timedLock {
	locks, _ := ctx.Value(locksKey{}).([]*timedLock)
	return locks
}

// timedLock notes when the last successful write of the Lease was begun.
type timedLock struct {
	resourcelock.Interface
	renewed atomic.Pointer[time.Time]
	lost    atomic.Pointer[func()]
	// over is a record whose holder can no longer act, and predecessor that holder, once the Lease has been taken from it.
	over        []byte
	predecessor atomic.Pointer[string]
	// beaten tells that another was first to take the Lease.
	beaten trigger.Trigger
}

// Get ends the term at once on seeing another holder. The elector alone would go on until its renewals time out.
func (t *timedLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := t.Interface.Get(ctx)
	if end := t.lost.Load(); end != nil && err == nil && record.HolderIdentity != t.Identity() {
		(*end)()
	}
	if t.renewed.Load() == nil {
		t.predecessor.Store(nil)
		if err == nil && bytes.Equal(raw, t.over) {
			// The elector would count the Lease's duration afresh. Its write is still guarded by this read's resourceVersion.
			t.predecessor.Store(new(record.HolderIdentity))
			record.HolderIdentity = ""
		}
		if err == nil && record.HolderIdentity != "" && record.HolderIdentity != t.Identity() {
			t.beaten.Fire()
		}
	}
	return record, raw, err
}

func (t *timedLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return t.timed(func() error { return t.Interface.Create(ctx, record) })
}

func (t *timedLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return t.timed(func() error { return t.Interface.Update(ctx, record) })
}

func (t *timedLock) timed(write func() error) error {
	began := time.Now()
	err := write()
	if err == nil {
		t.renewed.Store(&began)
	}
	return err
}

// release spares the successor the wait for the Lease to run out. If it fails, the Lease runs out.
func (t *timedLock) release(ctx context.Context) {
	if t.renewed.Load() == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), retryPeriod)
	defer cancel()
	record, _, err := t.Interface.Get(ctx)
	if err != nil || record.HolderIdentity != t.Identity() {
		return
	}
	record.HolderIdentity, record.LeaseDurationSeconds = "", 1
	_ = t.Interface.Update(ctx, *record)
}
