package ebs

import (
	"fmt"
	"sync"
	"testing"

	"golang.org/x/time/rate"

	"moorage.dev/moorage/internal/cloud"
)

func TestConcurrentSearchesShareRequestsAndGetOnlyTheirOwnDisks(t *testing.T) {
	r := start(t)
	const names = maxFilterValues + 50
	var searching sync.WaitGroup
	want := make([]cloud.DiskID, names)
	for i := 0; i < names; i += 2 {
		want[i] = cloud.DiskID(r.AddDisk(zoneA, 1, map[string]string{nameTag: fmt.Sprint("pvc-", i)}))
	}
	for i := range names {
		searching.Go(func() {
			found, err := r.p.FindDisks(t.Context(), fmt.Sprint("pvc-", i))
			if err != nil || len(found) != 1-i%2 || len(found) == 1 && found[0].ID != want[i] {
				t.Errorf("the search for pvc-%d found %+v (%v), want %q", i, found, err, want[i])
			}
		})
	}
	searching.Wait()
	if calls := r.Count("DescribeVolumes").Calls; calls > names/2 {
		t.Errorf("%d searches took %d calls", names, calls)
	}
}

func TestP7ASearchThatWasSentIsNeverJoined(t *testing.T) {
	s := searches{requests: rate.NewLimiter(rate.Inf, 0)}
	sent, _ := s.join("first")
	s.close(t.Context(), sent)
	if later, started := s.join("second"); later == sent || !started {
		t.Error("a caller joined a search whose answer may be older than the caller's disk")
	}
}
