package failover

import (
	"slices"
	"testing"
	"time"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/cinder"
	"moorage.dev/moorage/internal/cloud/poll"
	"moorage.dev/moorage/internal/cloud/poll/polltest"
	"moorage.dev/moorage/internal/cloud/power"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

func TestADiskThatStockHasDetachedIsStillAskedAbout(t *testing.T) {
	if disks := changed(tainted, noPod, detached).snapshot().CloudDisks; len(disks) != 1 || disks[0].ID != disk.CloudID() {
		t.Errorf("the disks to ask about are %v, want the one that is still reported in use", disks)
	}
}

func TestADiskMayBeWhereItWasSentNext(t *testing.T) {
	disks := changed(func(w *world) { w.more = append(w.more, attachmentOn("n2", "i-2")) }).snapshot().CloudDisks
	if len(disks) != 1 || !slices.Equal(disks[0].Elsewhere, []cloud.InstanceID{"i-2"}) {
		t.Errorf("the disks to ask about are %v", disks)
	}
}

func TestOnlyAnUnbrokenRunOfReadingsIsProof(t *testing.T) {
	clock, readings, s := now, &polltest.Readings{}, newWorld().snapshot()
	pass := engine.Pass{Record: engine.NewRecord(func() time.Time { return clock }, now), Readings: readings}
	read := func(age time.Duration, is cloud.Power) Power {
		clock = clock.Add(time.Second)
		readings.SetInstance("i-1",
			poll.Reading[cloud.Instance]{At: clock.Add(-age), Found: true, Value: cloud.Instance{Power: is}})
		defer pass.Record.EndGather()
		return s.gatherPower(pass)
	}
	if old := read(time.Minute, cloud.Off); old.State != power.Unanswered {
		t.Errorf("a reading from before the silence gave %+v", old)
	}
	if first, second := read(0, cloud.Off), read(0, cloud.Off); !second.OffSince.Equal(first.At) {
		t.Errorf("got %+v, want off since %s", second, first.At)
	}
	read(0, cloud.Running)
	if stale := read(0, cloud.Off); !stale.OffSince.Equal(stale.At) {
		t.Errorf("a stale read gave %+v, want the wait for its confirmation to start over", stale)
	}
}

func TestAnIDThatTheCloudDoesNotKnowIsNoDeletedMachine(t *testing.T) {
	bogus := func(w *world) { w.csiNode.Spec.Drivers[0].NodeID, w.machine.Instance = "i-bogus", "i-bogus" }
	providerID := func(w *world) { w.node.Spec.ProviderID = "aws:///a/i-1" }
	for name, c := range map[string]struct {
		changes []change
		held    []cloud.Attachment
		want    power.State
	}{
		"it was deleted":                  {[]change{providerID}, nil, power.Deleted},
		"its providerID names another":    {[]change{bogus, providerID}, nil, power.Unseen},
		"its own attachment is elsewhere": {[]change{bogus}, []cloud.Attachment{{Instance: "i-1"}}, power.Unseen},
	} {
		s, readings, after := changed(c.changes...).snapshot(), &polltest.Readings{}, now.Add(time.Second)
		readings.SetInstance(s.Machine.Instance, poll.Reading[cloud.Instance]{At: after})
		readings.SetDisk(disk.CloudID(),
			poll.Reading[cloud.Disk]{At: after, Found: true, Value: cloud.Disk{Attachments: c.held}})
		if got := s.gatherPower(engine.Pass{
			Record: engine.NewRecord(func() time.Time { return now }, now), Readings: readings,
		}); got.State != c.want {
			t.Errorf("%s: got %+v, want %s", name, got.Verdict, c.want)
		}
	}
}

func TestADeletionOnNovaNeedsTheHostsWord(t *testing.T) {
	attached := func(w *world) { w.attachment.Status.Attached = true }
	vouched := func(w *world) { w.attachment.Annotations[volume.AnnMachineOff] = "i-1" }
	for name, c := range map[string]struct {
		changes []change
		power   cloud.Power
		want    power.State
	}{
		"its host has reported it off":      {[]change{attached}, cloud.Terminated, power.Terminated},
		"its host has not":                  {[]change{attached}, cloud.Unconfirmed, power.Unconfirmed},
		"its record is archived":            {[]change{attached}, "", power.Unconfirmed},
		"its Node is gone":                  {[]change{attached, noNode}, cloud.Unconfirmed, power.Unconfirmed},
		"an operator vouches":               {[]change{attached, noNode, vouched}, cloud.Unconfirmed, power.Deleted},
		"with a Node, that takes a taint":   {[]change{attached, vouched}, cloud.Unconfirmed, power.Unconfirmed},
		"it never had the disk, nor a Node": {[]change{noNode}, "", power.Deleted},
	} {
		s, readings, after := changed(c.changes...).snapshot(), &polltest.Readings{}, now.Add(time.Second)
		s.traits = cinder.Traits
		readings.SetInstance("i-1",
			poll.Reading[cloud.Instance]{At: after, Found: c.power != "", Value: cloud.Instance{Power: c.power}})
		readings.SetDisk(disk.CloudID(), poll.Reading[cloud.Disk]{At: after, Found: true})
		if got := s.gatherPower(engine.Pass{
			Record: engine.NewRecord(func() time.Time { return now }, now), Readings: readings,
		}); got.State != c.want {
			t.Errorf("%s: got %+v, want %s", name, got.Verdict, c.want)
		}
	}
}

func TestTwoWorkersCannotTakeAZonesLastPlace(t *testing.T) {
	w := changed(zone(5, 0))
	c := &controller{Gatherer: *w.gatherer(), admitted: map[Machine]bool{}}
	first, second := w.snapshot(), w.snapshot()
	second.Machine.Node, second.Node = "peerb", nodeIn("peerb", "a")
	decide := func(s Snapshot) reason.Code {
		c.admitToZone(&s, now)
		return Decide(s, now).Why.Code
	}
	if a, b := decide(first), decide(second); a != reason.FailoverStarted || b != reason.FailoverCapped {
		t.Errorf("before either taint is written, got %s and %s", a.Name, b.Name)
	}
	first.Power.State = power.Running
	if a, b := decide(first), decide(second); b != reason.FailoverStarted {
		t.Errorf("after the first has given up with %s, the second got %s", a.Name, b.Name)
	}
}
