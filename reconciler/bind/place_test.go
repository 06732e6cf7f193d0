package bind

import (
	"slices"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
)

// firstOfTwo is a binder that has seen a pod's first claim, whose best fit is in a zone with nothing for the second.
func firstOfTwo(t *testing.T, age time.Duration) *Binder {
	first := claim("small", "1Gi", func(c *pvc) { c.CreationTimestamp = metav1.NewTime(now.Add(-age)) })
	b := New(cache.New(pod("small", "large"), first, free("a", "1Gi", in("a")), free("v", "2Gi", in("b")),
		free("w", "5Gi", in("b"))), own, config.Replace, nil)
	b.Watch(t.Context(), func(cache.Ref) {})
	return b
}

func TestAClaimThatComesDuringAPassIsPlannedFor(t *testing.T) {
	for range 300 {
		b := firstOfTwo(t, time.Second)
		var watch sync.WaitGroup
		step := engine.Step{}
		for step.New == nil {
			step = Decide(b.Gather(claimKey("ns", "small"), engine.Pass{}), now)
			if b.cluster.Claims.Get("ns", "large") == nil {
				watch.Go(func() { b.cluster.Put(claim("large", "5Gi")) })
			}
		}
		watch.Wait()
		if step.New.GetName() != "v" {
			t.Fatalf("%s, which leaves the other claim without a volume", step)
		}
	}
}

func TestAMissingClaimIsReadBeforeTheZoneIsFixed(t *testing.T) {
	b, large := firstOfTwo(t, siblingGrace), claimKey("ns", "large")
	if step := Decide(b.Gather(claimKey("ns", "small"), engine.Pass{}), now); !slices.Equal(step.Reads,
		[]cache.Ref{large}) {
		t.Errorf("on the cache's word alone: %s", step)
	}
	if step := Decide(b.Gather(claimKey("ns", "small"), engine.Pass{Live: cache.Live{large: ""}}), now); step.New == nil ||
		step.New.GetName() != "a" {
		t.Errorf("with the other claim known not to exist: %s", step)
	}
}
