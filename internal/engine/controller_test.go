package engine

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/reason"
)

// request is a call that a test answers.
type request struct{ answer func(context.Context) error }

func (request) String() string { return "request" }

func (r request) Send(ctx context.Context, _ Clients) (struct{}, error) {
	return struct{}{}, r.answer(ctx)
}

type irreversible struct{ request }

func (irreversible) Irreversible() {}

type testController = Controller[string, Step]

// start runs a controller on a simulated clock. The stop function returns once the controller has stopped.
func start(t *testing.T, env Env, next func(string, Pass) Step) (c *testController, stop func()) {
	env.API = cache.NewAPI(nil, "")
	c = New(env, Spec[string, Step]{
		Name: t.Name(), Workers: 1, CallsLeaveWorker: true, Gather: next,
		Decide: func(step Step, _ time.Time) Step { return step },
	})
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { c.Run(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return c, stop
}

func wake(c *testController, keys ...string) {
	for _, key := range keys {
		c.Wake(key)
		synctest.Wait()
	}
}

// untilAccepted repeats a call until it succeeds.
func untilAccepted(r request) func(string, Pass) Step {
	return func(_ string, pass Pass) Step {
		if last := Last(pass.Record, r); last.Count > 0 && last.Err == nil {
			return Done(reason.Reason{})
		}
		return Call(r, reason.Reason{})
	}
}

func TestACleanStopWaitsForTheCallOnTheWire(t *testing.T) {
	for takes, finishes := range map[time.Duration]bool{drainTimeout / 2: true, time.Hour: false} {
		synctest.Test(t, func(t *testing.T) {
			finished := false
			c, stop := start(t, Env{}, untilAccepted(request{func(ctx context.Context) error {
				select {
				case <-time.After(takes):
					finished = true
				case <-ctx.Done():
				}
				return ctx.Err()
			}}))
			wake(c, "key")
			stop()
			if finished != finishes {
				t.Errorf("a call that takes %s has finished at the stop: %t", takes, finished)
			}
		})
	}
}

func TestARefusedCallWaitsOutItsBackOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		c, _ := start(t, Env{}, untilAccepted(request{func(context.Context) error {
			calls.Add(1)
			return &cloud.Error{Kind: cloud.Denied}
		}}))
		expect := func(want int32, when string) {
			synctest.Wait()
			if calls.Load() != want {
				t.Errorf("%d calls %s, want %d", calls.Load(), when, want)
			}
		}
		wake(c, "key", "key")
		expect(1, "after two wake-ups")
		time.Sleep(Persistent.First)
		expect(2, "after the first pause")
		c.RetryNow("key")
		expect(3, "once the cause has gone")
	})
}

func TestThrottlingDoesNotLengthenTheBackOffOfARefusal(t *testing.T) {
	record := NewRecord(time.Now, time.Now())
	pauseAfter := func(kind cloud.Kind) time.Duration {
		r := request{func(context.Context) error { return &cloud.Error{Kind: kind} }}
		_ = record.Send(t.Context(), Clients{}, Call(r, reason.Reason{}))
		last := Last(record, r)
		return last.RetryAt.Sub(last.Ended)
	}
	for refusals := 1; refusals <= 3; refusals++ {
		for range 10 {
			pauseAfter(cloud.Throttled)
		}
		if got, want := pauseAfter(cloud.Denied), Persistent.After(refusals); got != want {
			t.Errorf("a pause of %s after refusal %d, want %s", got, refusals, want)
		}
	}
}

func TestADoubtOutlivesItsKeyAndThenGoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lost := request{func(context.Context) error { return context.DeadlineExceeded }}
		var sent, inDoubt atomic.Bool
		c, _ := start(t, Env{}, func(_ string, pass Pass) Step {
			inDoubt.Store(time.Now().Before(pass.Record.MayLandUntil(lost)))
			if sent.Swap(true) {
				return Done(reason.Reason{})
			}
			return Call(lost, reason.Reason{})
		})
		wake(c, "key", "key")
		if !inDoubt.Load() {
			t.Error("a call with no answer is forgotten once its key is done")
		}
		time.Sleep(LandsWithin)
		synctest.Wait()
		c.mu.Lock()
		defer c.mu.Unlock()
		if inDoubt.Load() || len(c.records) > 0 {
			t.Errorf("it is still in doubt, or kept: %v", c.records)
		}
	})
}

func TestSlowCallsHoldUpOnlyThoseOnTheirMachine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var onTheWire atomic.Int32
		answer := make(chan struct{})
		next := untilAccepted(request{func(context.Context) error {
			onTheWire.Add(1)
			<-answer
			return nil
		}})
		c, _ := start(t, Env{}, func(key string, pass Pass) Step {
			if step := next(key, pass); !step.Ends() {
				return step.Exclusive(key[:1])
			}
			return Done(reason.Reason{})
		})
		wake(c, "a1", "a2", "b1")
		before := onTheWire.Load()
		close(answer)
		synctest.Wait()
		if before != 2 || onTheWire.Load() != 3 {
			t.Errorf("%d calls were sent at once, and %d in all. Want 2 and 3", before, onTheWire.Load())
		}
	})
}

func TestADestructiveStepNeedsItsLiveReads(t *testing.T) {
	claim, pv, why := cache.Ref{Kind: cache.Claim, Name: "c"}, cache.Ref{Kind: cache.Volume, Name: "v"}, reason.Reason{}
	erase := Call(irreversible{}, why)
	for name, c := range map[string]struct {
		step Step
		live cache.Live
		want Verb
	}{
		"all is read": {erase.Destructive("delete-disk", claim, pv),
			cache.Live{claim: "", pv: "u"}, VerbCall},
		"one read is missing":                  {erase.Destructive("delete-disk", claim, pv), cache.Live{pv: "u"}, VerbRead},
		"it rests on nothing":                  {erase.Destructive("delete-disk"), nil, ""},
		"its own version guards it":            {Delete(&corev1.Pod{}, why).Destructive("delete-pod"), nil, VerbDelete},
		"a call that is not marked":            {erase, nil, ""},
		"a forced deletion that is not marked": {ForceDelete(&corev1.Pod{}, why), nil, ""},
	} {
		step, err := c.step.Confirm(c.live)
		if step.Verb != c.want || (err != nil) != (c.want == "") ||
			c.want == VerbRead && !slices.Equal(step.Reads, c.step.RestsOn) {
			t.Errorf("%s: got %q %v, %v; want %q", name, step.Verb, step.Reads, err, c.want)
		}
	}
}

func TestTheEngineSendsNoDestructiveStepThatItRefuses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := start(t, Env{}, func(string, Pass) Step {
			return Call(irreversible{request{func(context.Context) error {
				t.Error("it was sent")
				return nil
			}}}, reason.Reason{})
		})
		wake(c, "key")
	})
}
