package safeguard

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"moorage.dev/moorage/internal/records/history"
)

func TestTheHistoryWaitsLongerAfterABurst(t *testing.T) {
	for steps, delay := range map[int]time.Duration{1: historyDelay, burst: burstDelay} {
		synctest.Test(t, func(t *testing.T) {
			pending := &pendingEntries{}
			for i := range steps {
				pending.add(history.Entry{At: time.Now(), Step: fmt.Sprint("step ", i)})
			}
			pending.delayNextWrite()
			if step := decideHistory(pending.gather("ns", nil), time.Now()); !step.Until.Equal(time.Now().Add(delay)) {
				t.Errorf("after %d steps: %s until %s, want a delay of %s", steps, step, step.Until, delay)
			}
			time.Sleep(delay)
			s := pending.gather("ns", nil)
			if written, err := history.Decode(s.text); len(written) != steps || decideHistory(s, time.Now()).New == nil {
				t.Errorf("after the delay %d of %d steps are written (%v)", len(written), steps, err)
			}
		})
	}
}
