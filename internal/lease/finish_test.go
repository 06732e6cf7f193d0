package lease

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// silentLock is a lock whose API server never answers.
type silentLock struct{ resourcelock.Interface }

func (silentLock) Update(ctx context.Context, _ resourcelock.LeaderElectionRecord) error {
	<-ctx.Done()
	return ctx.Err()
}

// A renewal that outlived its deadline would keep the elector from noticing that the Lease is lost.
func TestRenewalStillEndsAtItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		elector, cancel := context.WithTimeout(t.Context(), renewDeadline)
		defer cancel()
		err := finishRequests(t.Context(), silentLock{}).Update(elector, resourcelock.LeaderElectionRecord{})
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the renewal ended with %v", err)
		}
	})
}

func TestRenewalOutlivesAStopUntilTheGraceEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		elector, stop := context.WithCancel(t.Context())
		graceful, endGrace := context.WithCancel(t.Context())
		ended := make(chan error, 1)
		go func() {
			ended <- finishRequests(graceful, silentLock{}).Update(elector, resourcelock.LeaderElectionRecord{})
		}()
		stop()
		synctest.Wait()
		if len(ended) > 0 {
			t.Error("the stop cancelled the renewal")
		}
		endGrace()
		if err := <-ended; !errors.Is(err, context.Canceled) {
			t.Errorf("the renewal ended with %v", err)
		}
	})
}
