package lease

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

// A process that was frozen has not seen its Lease go, so the deadline must come from the last renewal alone.
func TestBoundEndsBeforeTheLeaseCouldPass(t *testing.T) {
	renewedAgo := func(d time.Duration) *timedLock {
		lock := &timedLock{}
		lock.renewed.Store(new(time.Now().Add(-d)))
		return lock
	}
	for name, c := range map[string]struct {
		locks []*timedLock
		over  bool
	}{
		"no Lease":           {nil, false},
		"just renewed":       {[]*timedLock{renewedAgo(0)}, false},
		"within the margin":  {[]*timedLock{renewedAgo(duration - margin)}, true},
		"one of two is over": {[]*timedLock{renewedAgo(0), renewedAgo(time.Hour)}, true},
	} {
		ctx, cancel := WithCallDeadline(context.WithValue(t.Context(), locksKey{}, c.locks), time.Hour)
		if over := ctx.Err() != nil; over != c.over {
			t.Errorf("%s: the call is cut off: %t", name, over)
		}
		cancel()
	}
}

func TestDrainOutlivesAStopButNotALostLease(t *testing.T) {
	for cause, goesOn := range map[error]bool{context.Canceled: true, errLost: false} {
		synctest.Test(t, func(t *testing.T) {
			term, end := context.WithCancelCause(t.Context())
			ctx, cancel := Drain(term, time.Minute)
			defer cancel()
			end(cause)
			synctest.Wait()
			if (ctx.Err() == nil) != goesOn {
				t.Errorf("after %v the call's context has %v", cause, ctx.Err())
			}
			<-ctx.Done()
		})
	}
}
