package ratelimit

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"moorage.dev/moorage/internal/cloud"
)

// drive makes calls until n have passed the account's bucket, and returns how many that refused.
func drive(t *testing.T, l *Limit, account *rate.Limiter, n int) (throttled int) {
	for n > 0 {
		if err := l.Wait(t.Context(), "test"); err != nil {
			t.Fatal(err)
		}
		passed := account.Allow()
		l.Adapt(!passed, time.Now())
		if passed {
			n--
		} else {
			throttled++
		}
	}
	return throttled
}

func TestTheLimitUsesEC2sBucketWithoutBeingThrottled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		throttled := drive(t, New(50, 5), rate.NewLimiter(5, 50), 500)
		if took := time.Since(began); throttled > 0 || took > 92*time.Second {
			t.Errorf("500 calls took %v of simulated time, and %d were throttled", took, throttled)
		}
	})
}

func TestTheLimitYieldsToThrottlingAndRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := New(50, 5)
		if throttled := drive(t, l, rate.NewLimiter(1, 5), 200); throttled > 60 {
			t.Errorf("with a fifth of the bucket left, %d calls were throttled for 200 that passed", throttled)
		}
		drive(t, l, rate.NewLimiter(5, 50), 100)
		if l.bucket.Limit() != 5 || l.bucket.Burst() != l.size {
			t.Errorf("recovered only to %v a second and a burst of %d", l.bucket.Limit(), l.bucket.Burst())
		}
	})
}

func TestATurnThatWouldOutlastTheDeadlineIsRefusedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, began := New(2, 1), time.Now()
		drive(t, l, rate.NewLimiter(rate.Inf, 0), 1)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := l.Wait(ctx, "test"); cloud.KindOf(err) != cloud.Throttled || time.Since(began) > 0 {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
	})
}

// frozen is a context as a thawed process finds it: any wait has outlasted the deadline, and Done has yet to say so.
type frozen struct {
	context.Context
	began time.Time
}

func (c frozen) Deadline() (time.Time, bool) {
	if time.Now().After(c.began) {
		return c.began, true
	}
	return c.began.Add(time.Minute), true
}

func TestATurnThatComesAfterTheDeadlineIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, ctx := New(2, 1), frozen{t.Context(), time.Now()}
		if err := l.Wait(ctx, "at once"); err != nil {
			t.Fatal(err)
		}
		if err := l.Wait(ctx, "after a wait"); cloud.KindOf(err) != cloud.Throttled {
			t.Errorf("got %v", err)
		}
	})
}
