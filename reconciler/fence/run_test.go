package fence

import (
	"errors"
	"testing"
	"time"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/poll"
)

// All times are in seconds after the node's last heartbeat.
func TestSilenceCountsFromTheMachinesStart(t *testing.T) {
	type readings = []poll.Reading[cloud.Instance]
	at := func(seconds int) time.Time { return now.Add(time.Duration(seconds) * time.Second) }
	read := func(seconds int, machine cloud.Instance) poll.Reading[cloud.Instance] {
		return poll.Reading[cloud.Instance]{At: at(seconds), Found: true, Value: machine}
	}
	startedAt := func(seconds int) cloud.Instance { return cloud.Instance{Power: cloud.Running, StartStamp: at(seconds)} }
	running, off, rebooting := startedAt(-3600), cloud.Instance{Power: cloud.Off}, cloud.Instance{Power: cloud.Unsettled}
	stopping := cloud.Instance{Power: cloud.Unsettled, Stopping: true, StartStamp: at(14)}
	failed := poll.Reading[cloud.Instance]{At: at(25), Err: errors.New("no answer")}

	for name, c := range map[string]struct {
		readings readings
		want     time.Time
	}{
		"it hangs": {readings{read(11, running), read(15, running), read(19, running)},
			time.Time{}},
		"it was off before its last heartbeat": {readings{read(-5, off), read(11, running)}, time.Time{}},
		"its stop hangs": {readings{read(11, running), read(15, stopping), read(19, stopping)},
			time.Time{}},
		"it gets a pod after its failover":        {readings{read(35, running), read(39, running)}, at(35)},
		"a new leader reads it":                   {readings{read(600, running), read(604, running)}, at(600)},
		"it was started before the first reading": {readings{read(11, startedAt(9)), read(15, startedAt(9))}, at(11)},
		"it was started between two readings": {readings{
			read(11, running), read(15, startedAt(14)), read(19, startedAt(14)),
		}, at(15)},
		"it was read while it was off": {readings{read(11, off), read(25, running), read(29, running)}, at(25)},
		"the cloud reports a reboot": {readings{read(11, running), read(15, rebooting), read(19, running)},
			at(19)},
		"it was last read while it was stopping": {readings{read(11, running), read(15, stopping), read(19, startedAt(14))},
			at(19)},
		"the cloud could not be read": {readings{read(11, running), failed, read(40, running)}, at(40)},
		"it is still off":             {readings{read(11, running), read(15, off)}, at(15)},
	} {
		var r uptime
		for _, reading := range c.readings {
			r = r.withReading(reading, now)
		}
		if !r.since.Equal(c.want) {
			t.Errorf("%s: silence counts from %s, want %s", name, r.since, c.want)
		}
	}
}
