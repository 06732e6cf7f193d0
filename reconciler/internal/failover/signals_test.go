package failover

import (
	"slices"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/cinder"
	"moorage.dev/moorage/internal/cloud/poll"
	"moorage.dev/moorage/internal/cloud/poll/polltest"
	"moorage.dev/moorage/internal/cloud/power"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/reconcile"
	"moorage.dev/moorage/internal/volume"
)

func TestHeartbeat(t *testing.T) {
	// A read is how many seconds ago it began, and how many ago the Lease says it was renewed.
	type read struct{ at, renewed int }
	const noLease = 1 << 20
	for _, c := range []struct {
		name                   string
		seconds                int32
		reads                  []read
		missed, stale, lasting bool
	}{
		{"on time", 40, []read{{0, 10}}, false, false, false},
		{"one beat missed", 40, []read{{0, 11}}, true, false, false},
		{"stale", 40, []read{{7, 12}, {0, 12}}, true, true, false},
		{"lasting", 40, []read{{14, 30}, {7, 30}, {0, 30}}, true, true, true},
		{"a kubelet with a longer Lease", 120, []read{{0, 30}}, false, false, false},
		{"a slow clock", 40, []read{{11, 611}, {7, 601}, {0, 601}}, true, false, false},
		{"a slow clock that beats", 40, []read{{7, 610}, {0, 600}}, false, false, false},
		{"a fast clock", 40, []read{{21, -600}, {14, -600}, {7, -600}, {0, -600}}, true, true, false},
		{"a read that was overtaken", 40, []read{{0, 1}, {9, 60}}, false, false, false},
		{"an API outage is no silence", 40, []read{{600, 601}}, false, false, false},
		{"nor does it make one last", 40, []read{{600, 612}, {0, 612}}, true, true, false},
		{"no Lease yet", 40, []read{{7, noLease}, {0, noLease}}, false, false, false},
		{"no Lease for long", 40, []read{{21, 22}, {7, noLease}, {0, noLease}}, true, true, false},
	} {
		var h Heartbeat
		for _, r := range c.reads {
			var lease coordinationv1.LeaseSpec
			if r.renewed != noLease {
				lease.LeaseDurationSeconds = &c.seconds
				lease.RenewTime = new(metav1.NewMicroTime(ago(r.renewed).Time))
			}
			h = h.after(lease, ago(r.at).Time)
		}
		if h.missed() != c.missed || h.stale() != c.stale || h.lasting() != c.lasting {
			t.Errorf("%s: missed %v, stale %v, lasting %v; want %v, %v, %v", c.name, h.missed(), h.stale(), h.lasting(), c.missed, c.stale, c.lasting)
		}
	}
}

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
	pass := reconcile.Pass{Record: reconcile.NewRecord(func() time.Time { return clock }, now), Readings: readings}
	read := func(age time.Duration, is cloud.Power) Power {
		clock = clock.Add(time.Second)
		readings.SetInstance("i-1", poll.Reading[cloud.Instance]{At: clock.Add(-age), Found: true, Value: cloud.Instance{Power: is}})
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
		readings.SetDisk(disk.CloudID(), poll.Reading[cloud.Disk]{At: after, Found: true, Value: cloud.Disk{Attachments: c.held}})
		if got := s.gatherPower(reconcile.Pass{Record: reconcile.NewRecord(func() time.Time { return now }, now), Readings: readings}); got.State != c.want {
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
		readings.SetInstance("i-1", poll.Reading[cloud.Instance]{At: after, Found: c.power != "", Value: cloud.Instance{Power: c.power}})
		readings.SetDisk(disk.CloudID(), poll.Reading[cloud.Disk]{At: after, Found: true})
		if got := s.gatherPower(reconcile.Pass{Record: reconcile.NewRecord(func() time.Time { return now }, now), Readings: readings}); got.State != c.want {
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
		c.admit(&s, now)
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
