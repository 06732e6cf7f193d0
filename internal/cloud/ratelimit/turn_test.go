package ratelimit

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"moorage.dev/moorage/internal/cloud"
)

// playTurns queues one call for each turn at an empty bucket that gains 5 tokens a second. It returns the tenants in
// the order in which they were served, and the tenants whose calls were refused.
func playTurns(t *testing.T, turns ...Turn) (served, refused []string) {
	synctest.Test(t, func(t *testing.T) {
		l := New(6, 5)
		if err := l.Wait(t.Context(), "empty the bucket"); err != nil {
			t.Fatal(err)
		}
		var (
			mu    sync.Mutex
			calls sync.WaitGroup
		)
		for _, turn := range turns {
			calls.Go(func() {
				err := l.Wait(WithTurn(t.Context(), turn), "test")
				mu.Lock()
				defer mu.Unlock()
				if cloud.KindOf(err) == cloud.Throttled {
					refused = append(refused, turn.Tenant)
				} else {
					served = append(served, turn.Tenant)
				}
			})
			synctest.Wait()
		}
		calls.Wait()
		if left := l.urgent.Len() + l.ordinary.Len(); left > 0 {
			t.Errorf("%d calls that have given up are still queued", left)
		}
	})
	return served, refused
}

func TestATenantDoesNotWaitBehindAnothersBacklog(t *testing.T) {
	turns := append(slices.Repeat([]Turn{{Tenant: "flood"}}, 500), Turn{Tenant: "a"}, Turn{Tenant: "b"}, Turn{Tenant: "a"})
	served, refused := playTurns(t, turns...)
	if want := []string{"flood", "a", "b", "flood", "a", "flood"}; !slices.Equal(served[:len(want)], want) {
		t.Errorf("the calls were served in the order %q, want %q first", served, want)
	}
	if len(served) > 15 || len(served)+len(refused) != len(turns) {
		t.Errorf("%d calls were served and %d refused, want none to wait for longer than 15 tokens take",
			len(served), len(refused))
	}
}

func TestAnUrgentCallGoesBeforeAllTenants(t *testing.T) {
	var turns []Turn
	for i := range 100 {
		turns = append(turns, Turn{Tenant: fmt.Sprint(i)})
	}
	served, _ := playTurns(t, append(turns, Turn{Tenant: "failover", Urgent: true})...)
	if served[0] != "failover" {
		t.Errorf("the calls were served in the order %q", served)
	}
}
