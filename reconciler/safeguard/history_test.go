package safeguard

import (
	"fmt"
	"reflect"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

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

func TestTheLeaderSharesTheHistoryWithCommands(t *testing.T) {
	entries := func(who string, n int) (all []history.Entry) {
		for i := range n {
			all = append(all, history.Entry{At: time.Unix(int64(i), 0).UTC(), Step: fmt.Sprint(who, i)})
		}
		return all
	}
	storedWith := func(lists ...[]history.Entry) *corev1.ConfigMap {
		text, err := history.Append("", slices.Concat(lists...))
		if err != nil {
			t.Fatal(err)
		}
		return &corev1.ConfigMap{Data: map[string]string{history.Key: text}}
	}
	leader, command, flood := entries("leader", 3), entries("command", 1), entries("command", history.MaxEntries)
	for name, c := range map[string]struct {
		// written is the leader's last write, if that got a reply. want is nil if nothing is to be written.
		written, stored, want *corev1.ConfigMap
	}{
		"none is stored":           {nil, storedWith(command), storedWith(command, leader)},
		"some are stored":          {nil, storedWith(leader[:2], command), storedWith(leader[:2], command, leader[2:])},
		"all are stored":           {nil, storedWith(leader, command), nil},
		"all have been pushed out": {storedWith(leader), storedWith(leader, flood), nil},
	} {
		pending := &pendingEntries{entries: slices.Clone(leader)}
		if c.written != nil {
			pending.forgetWritten(c.written)
		}
		got, _ := decideHistory(pending.gather("ns", c.stored), time.Now()).New.(*corev1.ConfigMap)
		if !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: the leader writes %.500v, want %.500v", name, got, c.want)
		}
	}
}
