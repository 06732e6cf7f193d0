// Package lease runs work only while a Lease is held, and gives each call a deadline before that Lease expires.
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

// The timings are those of the stock CSI sidecars.
const (
	duration      = 15 * time.Second
	renewDeadline = 10 * time.Second
	retryPeriod   = 2 * time.Second
	// margin is how long before the Lease could pass to another holder that this holder's calls are cancelled.
	margin = 2 * time.Second
)

// Lease names one Lease object, and the identity that tries to acquire it.
type Lease struct {
	Client          coordinationv1.LeasesGetter
	Namespace, Name string
	Identity        string
	// HeldByOther is called whenever a different holder is seen while waiting for the Lease.
	HeldByOther func(identity string)
}

// Hold acquires the Lease, and runs work until the Lease is lost. It repeats that until ctx ends. It never takes the
// Lease from a live holder, and releases the Lease only after work has returned.
func (l Lease) Hold(ctx context.Context, work func(context.Context)) error {
	for ctx.Err() == nil {
		if err := l.runTerm(ctx, work); err != nil {
			return err
		}
	}
	return nil
}

func (l Lease) runTerm(ctx context.Context, work func(context.Context)) error {
	lock := &timedLock{Interface: &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: l.Namespace, Name: l.Name},
		Client:     l.Client,
		LockConfig: resourcelock.ResourceLockConfig{Identity: l.Identity},
	}, lostRace: trigger.New()}
	free := lock.waitUntilFree(ctx, l.HeldByOther)
	if !free {
		return nil
	}
	// Renewal continues after ctx ends, so that the Lease is still held during the last steps of work.
	campaign, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	graceful, cancel := Drain(campaign, finishGrace)
	defer cancel()
	won := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Name: l.Name, Lock: finishRequests(graceful, lock),
		LeaseDuration: duration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(held context.Context) { won <- held },
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return err
	}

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
	case <-lock.lostRace:
	case <-ctx.Done():
	}
	stop()
	running.Wait()
	lock.releaseLease(ctx)
	return nil
}

// WithCallDeadline returns a context for one call. The context ends after limit at the latest. It also ends before any
// Lease of ctx could pass to another holder, even if this process was frozen and has not noticed the loss yet.
func WithCallDeadline(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	deadline := time.Now().Add(limit)
	for _, lock := range locksOf(ctx) {
		if safe := lock.renewed.Load().Add(duration - margin); safe.Before(deadline) {
			deadline = safe
		}
	}
	return context.WithDeadline(ctx, deadline)
}

// errLost is the cause with which a term ends if its Lease has passed to another holder, or could not be renewed.
var errLost = errors.New("the Lease was lost")

// Drain returns a context for a call that should not be cancelled halfway. The context lasts for up to grace after ctx
// ends. That is safe because the Lease is renewed until the work has returned. If the Lease was lost, the context ends
// at once.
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

// timedLock is a resource lock that records when the last successful write of the Lease began.
type timedLock struct {
	resourcelock.Interface
	renewed atomic.Pointer[time.Time]
	lost    atomic.Pointer[func()]
	// expiredRecord is the raw election record of a holder that can no longer act. predecessor is the identity of that
	// holder, once the Lease has been taken from it.
	expiredRecord []byte
	predecessor   atomic.Pointer[string]
	// lostRace fires if another candidate acquired the Lease first.
	lostRace trigger.Trigger
}

// Get reads the Lease, and ends the term at once if the Lease has another holder. client-go's elector would continue
// until its renewals time out.
func (t *timedLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := t.Interface.Get(ctx)
	if end := t.lost.Load(); end != nil && err == nil && record.HolderIdentity != t.Identity() {
		(*end)()
	}
	if t.renewed.Load() == nil {
		t.predecessor.Store(nil)
		if err == nil && bytes.Equal(raw, t.expiredRecord) {
			// Report the Lease as free. Otherwise the elector would wait for the Lease's full duration again. The elector's
			// write is still guarded by the resourceVersion of this read.
			t.predecessor.Store(new(record.HolderIdentity))
			record.HolderIdentity = ""
		}
		if err == nil && record.HolderIdentity != "" && record.HolderIdentity != t.Identity() {
			t.lostRace.Fire()
		}
	}
	return record, raw, err
}

func (t *timedLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return t.recordRenewal(func() error { return t.Interface.Create(ctx, record) })
}

func (t *timedLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return t.recordRenewal(func() error { return t.Interface.Update(ctx, record) })
}

func (t *timedLock) recordRenewal(write func() error) error {
	began := time.Now()
	err := write()
	if err == nil {
		t.renewed.Store(&began)
	}
	return err
}

// releaseLease frees the Lease, so that the next leader need not wait for it to expire. Errors are ignored, because the
// Lease then expires anyway.
func (t *timedLock) releaseLease(ctx context.Context) {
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
