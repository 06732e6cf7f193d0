package engine

import (
	"fmt"
	"testing"
	"time"

	"moorage.dev/moorage/internal/cloud/ratelimit"
)

func TestAThrottledCallIsRetriedBeforeAnotherTenantsBacklog(t *testing.T) {
	var retries throttle
	now := time.Now()
	var backlog []time.Time
	for range 500 {
		backlog = append(backlog, retries.reserveRetryTime(ratelimit.Turn{Tenant: "flood"}, now))
	}
	if gap := backlog[499].Sub(backlog[498]); gap != throttledEvery {
		t.Errorf("one tenant's retries are %s apart", gap)
	}
	if at := retries.reserveRetryTime(ratelimit.Turn{Tenant: "quiet"}, now); at.After(backlog[1]) {
		t.Errorf("the quiet tenant's call is retried after %s", at.Sub(now))
	}
}

func TestManyTenantsShareTheRetriesAndDoNotDelayAFailover(t *testing.T) {
	var retries throttle
	now := time.Now()
	var all []time.Time
	for i := range 100 {
		all = append(all, retries.reserveRetryTime(ratelimit.Turn{Tenant: fmt.Sprint(i)}, now))
	}
	if span := all[99].Sub(all[0]); span != 99*throttledEvery {
		t.Errorf("100 tenants' retries are spread over %s", span)
	}
	if at := retries.reserveRetryTime(ratelimit.Turn{Tenant: "7", Urgent: true}, now); at.After(all[0]) {
		t.Errorf("the urgent call is retried after %s", at.Sub(now))
	}
}
