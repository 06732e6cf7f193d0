package reconciler

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"moorage.dev/moorage/internal/history"
)

func TestTheHistoryPausesLongerAfterABurst(t *testing.T) {
	for steps, pause := range map[int]time.Duration{1: historyPause, burst: burstPause} {
		synctest.Test(t, func(t *testing.T) {
			pending := &unwritten{}
			for i := range steps {
				pending.add(history.Entry{At: time.Now(), Step: fmt.Sprint("step ", i)})
			}
			pending.pause()
			if step := decideHistory(pending.gather("ns", nil), time.Now()); !step.Until.Equal(time.Now().Add(pause)) {
				t.Errorf("after %d steps: %s until %s, want a pause of %s", steps, step, step.Until, pause)
			}
			time.Sleep(pause)
			s := pending.gather("ns", nil)
			if written, err := history.Decode(s.text); len(written) != steps || decideHistory(s, time.Now()).New == nil {
				t.Errorf("after the pause %d of %d steps are written (%v)", len(written), steps, err)
			}
		})
	}
}
