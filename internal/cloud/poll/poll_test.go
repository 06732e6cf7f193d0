package poll

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"moorage.dev/moorage/internal/cloud"
)

// source is a cloud in which the disk "missing" does not exist, "broken" fails and "slow" takes 20 s.
type source struct {
	mu      sync.Mutex
	batches [][]cloud.DiskID
	ready   time.Time
}

func (s *source) Disks(_ context.Context, ids []cloud.DiskID) (disks []cloud.Disk, err error) {
	s.mu.Lock()
	s.batches = append(s.batches, ids)
	s.mu.Unlock()
	for _, id := range ids {
		switch {
		case id == "missing":
		case id == "broken":
			err = errors.New("impaired")
		case time.Now().Before(s.ready):
			disks = append(disks, cloud.Disk{ID: id, State: cloud.DiskCreating})
		default:
			disks = append(disks, cloud.Disk{ID: id, State: cloud.DiskReady})
		}
	}
	if slices.Contains(ids, "slow") {
		time.Sleep(20 * time.Second)
	}
	return disks, err
}

func (s *source) Instances(context.Context, []cloud.InstanceID) ([]cloud.Instance, error) {
	return nil, nil
}

func (s *source) calls() [][]cloud.DiskID {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.batches)
}

// run gives a test a running poller on a simulated clock.
func run(t *testing.T, test func(*testing.T, *Poller, *source)) {
	synctest.Test(t, func(t *testing.T) {
		s := &source{}
		p := New(s)
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { _ = p.Start(ctx) })
		defer running.Wait()
		defer stop()
		test(t, p, s)
	})
}

func await(p *Poller, id cloud.DiskID, after time.Time) Reading[cloud.Disk] {
	for {
		woken := make(chan struct{})
		if reading, ok := p.Disks.Read(id, after, func() { close(woken) }); ok {
			return reading
		}
		<-woken
	}
}

func TestManyWaitsShareFewCallsAndEndPromptly(t *testing.T) {
	run(t, func(t *testing.T, p *Poller, s *source) {
		began := time.Now()
		s.ready = began.Add(5 * time.Second)
		var workers sync.WaitGroup
		for n := range 300 {
			workers.Go(func() {
				time.Sleep(time.Duration(n) * 7 * time.Millisecond)
				id := cloud.DiskID(fmt.Sprint(n))
				for r := await(p, id, began); r.Value.State != cloud.DiskReady; {
					r = await(p, id, Next(began, r.At))
				}
				if late := time.Since(s.ready); late > 500*time.Millisecond {
					t.Errorf("disk %s was noticed %v late", id, late)
				}
			})
		}
		workers.Wait()
		calls := len(s.calls())
		if calls > 32 {
			t.Errorf("5 s of waiting took %d calls", calls)
		}
		time.Sleep(time.Hour)
		if extra := len(s.calls()) - calls; extra > 0 {
			t.Errorf("%d calls were made while nobody waited", extra)
		}
		if !p.Disks.Latest("0").At.IsZero() {
			t.Error("a reading is kept an hour after the last interest in it")
		}
	})
}

func TestAReadThatBeganTooEarlyIsNotAnAnswer(t *testing.T) {
	run(t, func(t *testing.T, p *Poller, _ *source) {
		p.Disks.Wake("slow", time.Time{}, func() {})
		time.Sleep(time.Second)
		asked := time.Now()
		if r := await(p, "slow", asked); !r.At.After(asked) || time.Since(r.At) < 20*time.Second {
			t.Errorf("asked at %v, got at %v a reading stamped %v", asked, time.Now(), r.At)
		}
	})
}

func TestASlowCallDelaysNoOtherDisk(t *testing.T) {
	run(t, func(t *testing.T, p *Poller, _ *source) {
		p.Disks.Wake("slow", time.Time{}, func() {})
		time.Sleep(time.Second)
		asked := time.Now()
		await(p, "other", asked)
		if time.Since(asked) > interval {
			t.Errorf("the reading took %v", time.Since(asked))
		}
	})
}

func TestAFailedReadIsNotAMissingDisk(t *testing.T) {
	run(t, func(t *testing.T, p *Poller, s *source) {
		if r := await(p, "missing", time.Now()); !r.Missing() {
			t.Errorf("a missing disk reads as %+v", r)
		}
		began := time.Now()
		var workers sync.WaitGroup
		for _, id := range []cloud.DiskID{"broken", "sound"} {
			workers.Go(func() {
				for time.Since(began) < time.Minute {
					if r := await(p, id, time.Now()); r.Missing() || (r.Err != nil) != (id == "broken") {
						t.Errorf("%s reads as %+v", id, r)
					}
				}
			})
		}
		workers.Wait()
		failed := slices.DeleteFunc(s.calls(), func(ids []cloud.DiskID) bool { return !slices.Contains(ids, "broken") })
		if len(failed) > 20 || slices.ContainsFunc(failed[1:], func(ids []cloud.DiskID) bool { return len(ids) > 1 }) {
			t.Errorf("a failing disk must back off and be read apart, but its calls were %v", failed)
		}
	})
}

func TestAMomentInTheFutureCausesOneCallThen(t *testing.T) {
	run(t, func(t *testing.T, p *Poller, s *source) {
		moment := time.Now().Add(5 * time.Minute)
		if r := await(p, "disk", moment); r.At.Sub(moment) > interval || len(s.calls()) != 1 {
			t.Errorf("got a reading %v late, from %d calls", r.At.Sub(moment), len(s.calls()))
		}
	})
}
