package power

import (
	"strings"
	"testing"
	"time"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/poll"
)

func TestOf(t *testing.T) {
	type (
		machine = poll.Reading[cloud.Instance]
		disks   = []poll.Reading[cloud.Disk]
	)
	now := time.Now()
	is := func(p cloud.Power) machine { return machine{At: now, Found: true, Value: cloud.Instance{Power: p}} }
	on := func(instances ...cloud.InstanceID) poll.Reading[cloud.Disk] {
		reading := poll.Reading[cloud.Disk]{At: now, Found: true}
		for _, id := range instances {
			reading.Value.Attachments = append(reading.Value.Attachments, cloud.Attachment{Instance: id})
		}
		return reading
	}
	denied := &cloud.Error{Kind: cloud.Denied, Op: "Describe", Code: "Unauthorized", RequestID: "request-7"}
	missing := machine{At: now}
	for name, c := range map[string]struct {
		machine machine
		disks   disks
		want    State
	}{
		"never read":                  {machine{}, nil, Unanswered},
		"stopped":                     {is(cloud.Off), nil, Stopped},
		"terminated":                  {is(cloud.Terminated), nil, Terminated},
		"running":                     {is(cloud.Running), nil, Running},
		"stopping or hibernated":      {is(cloud.Unsettled), nil, Unsettled},
		"a failed call":               {machine{At: now, Err: denied}, disks{on()}, Unreadable},
		"not found, its disk free":    {missing, disks{on(), {At: now}}, Deleted},
		"not found, its disk moved":   {missing, disks{on("i-2")}, Deleted},
		"not found, nor its disks":    {missing, disks{{At: now}, {At: now}}, Unseen},
		"not found, with no disk":     {missing, nil, Unseen},
		"not found, yet it has one":   {missing, disks{on("i-1"), on()}, Unseen},
		"not found, by a wrong ID":    {missing, disks{on(), on("i-9")}, Unseen},
		"not found, a disk not known": {missing, disks{on(), {At: now, Err: denied}}, Unreadable},
	} {
		var asked []Disk
		for _, reading := range c.disks {
			asked = append(asked, Disk{Reading: reading, Elsewhere: []cloud.InstanceID{"i-2"}})
		}
		if got := Of(c.machine, asked...); got.State != c.want || strings.Contains(got.Detail, denied.RequestID) {
			t.Errorf("%s: got %+v, want %s", name, got, c.want)
		}
	}
}
