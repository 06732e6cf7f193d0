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
