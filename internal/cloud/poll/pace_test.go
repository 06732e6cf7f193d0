package poll

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"moorage.dev/moorage/internal/cloud"
)

// awaitCreation polls a disk as a controller does, until the disk is ready.
func awaitCreation(p *Poller, id cloud.DiskID, began time.Time) {
	for after := began; ; {
		woken := make(chan struct{})
		p.Disks.WakeDuring(id, During{Create, began}, after, func() { close(woken) })
		<-woken
		r := await(p, id, after)
		if r.Value.State == cloud.DiskReady {
			return
		}
		after = Next(began, r.At)
	}
}

func TestReadsFollowHowLongTheCloudTakes(t *testing.T) {
	run(t, func(t *testing.T, p *Poller, s *source) {
		serial := 0
		create := func(takes time.Duration) (reads int, late time.Duration) {
			serial++
			began, before := time.Now(), len(s.calls())
			s.ready = began.Add(takes)
			awaitCreation(p, cloud.DiskID(fmt.Sprint(serial)), began)
			return len(s.calls()) - before, time.Since(s.ready)
		}
		for i, most := range []int{2, 3, 2, 2} {
			if reads, late := create(2 * time.Second); reads > most || late > 500*time.Millisecond {
				t.Errorf("creation %d took %d reads, want at most %d, and was noticed %s late", i+1, reads, most, late)
			}
		}
		create(0)
		if _, late := create(0); late > 500*time.Millisecond {
			t.Errorf("once the cloud is quick again, a creation is noticed %s late", late)
		}
		if _, late := create(time.Minute); late > lateInterval {
			t.Errorf("a slow creation is noticed %s late", late)
		}
	})
}

func TestManyOperationsShareFewerRounds(t *testing.T) {
	run(t, func(t *testing.T, p *Poller, s *source) {
		const lasts = 20 * time.Second
		s.ready = time.Now().Add(lasts)
		var waiting sync.WaitGroup
		for i := range 50 {
			waiting.Go(func() { awaitCreation(p, cloud.DiskID(fmt.Sprint(i)), time.Now()) })
			time.Sleep(30 * time.Millisecond)
		}
		waiting.Wait()
		if rounds := len(s.calls()); rounds > int(lasts/(2*interval))+2*roundBurst {
			t.Errorf("50 creations of %s took %d rounds", lasts, rounds)
		}
	})
}

// The times are those at which the stock driver's batched reads arrive, counted from the start of its operation.
func TestEachOfStocksReadsComesAfterOneInTheSchedule(t *testing.T) {
	moves := milliseconds(1000, 2500, 4800)
	for op, stock := range map[Operation][]time.Duration{
		Create: milliseconds(1750, 2750, 4000), Attach: moves, Detach: moves,
	} {
		for _, at := range stock {
			if !slices.ContainsFunc(schedules[op].times, func(own time.Duration) bool {
				return own <= at && own >= at-600*time.Millisecond
			}) {
				t.Errorf("the schedule to %s has no read shortly before %s", op, at)
			}
		}
	}
}
