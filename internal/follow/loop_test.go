package follow

import (
	"context"
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"
)

func TestLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		results := []struct {
			delay time.Duration
			err   error
		}{{0, io.EOF}, {0, io.EOF}, {time.Second, nil}, {Never, nil}, {Never, nil}}
		loop, start := NewLoop(), time.Now()
		passes := make(chan time.Duration, len(results))
		go loop.Run(t.Context(), func(context.Context) (time.Duration, error) {
			result := results[len(passes)]
			passes <- time.Since(start)
			return result.delay, result.err
		})
		time.Sleep(time.Minute)
		loop.Wake()
		loop.Wake()
		time.Sleep(time.Minute)

		var got []time.Duration
		for len(passes) > 0 {
			got = append(got, <-passes)
		}
		if want := "[0s 100ms 300ms 1.3s 1m0.1s]"; fmt.Sprint(got) != want {
			t.Errorf("the passes were at %v on the virtual clock, want %s", got, want)
		}
	})
}
