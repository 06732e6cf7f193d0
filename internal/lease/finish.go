package lease

import (
	"context"
	"time"

	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// finishGrace is how long a stop waits for the elector's current attempt to acquire or renew the Lease.
const finishGrace = 4 * time.Second

// finishingLock lets the elector's requests finish when the elector is stopped. A cancelled write can still reach the
// API server. If it did so during the release, the release would fail, and the next leader would have to wait for the
// Lease to expire.
type finishingLock struct {
	resourcelock.Interface
	// requestContext replaces the context that the elector gives to a request.
	requestContext func(elector context.Context) (context.Context, context.CancelFunc)
}

// finishRequests wraps lock, so that its requests end at their deadline or with graceful, and not with the elector.
func finishRequests(graceful context.Context, lock resourcelock.Interface) finishingLock {
	return finishingLock{lock, func(elector context.Context) (context.Context, context.CancelFunc) {
		if deadline, ok := elector.Deadline(); ok {
			return context.WithDeadline(graceful, deadline)
		}
		return context.WithCancel(graceful)
	}}
}

func (f finishingLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	ctx, cancel := f.requestContext(ctx)
	defer cancel()
	return f.Interface.Get(ctx)
}

func (f finishingLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	ctx, cancel := f.requestContext(ctx)
	defer cancel()
	return f.Interface.Create(ctx, record)
}

func (f finishingLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	ctx, cancel := f.requestContext(ctx)
	defer cancel()
	return f.Interface.Update(ctx, record)
}
