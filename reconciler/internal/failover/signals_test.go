package failover

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/poll"
	"moorage.dev/moorage/internal/reason"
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
		{"one beat missed", 40, []read{{0, 12}}, true, false, false},
		{"stale", 40, []read{{7, 15}, {0, 15}}, true, true, false},
		{"lasting", 40, []read{{14, 30}, {7, 30}, {0, 30}}, true, true, true},
		{"a kubelet with a longer Lease", 120, []read{{0, 30}}, false, false, false},
		{"a slow clock", 40, []read{{14, 614}, {7, 604}, {0, 604}}, true, false, false},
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

func TestJudge(t *testing.T) {
	type (
		machine = poll.Reading[cloud.Instance]
		disks   = []poll.Reading[cloud.Disk]
	)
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
	asked := changed(func(w *world) { w.more = append(w.more, attachmentOn("n2", "i-2")) }).snapshot().CloudDisks
	asked = append(asked, CloudDisk{ID: "vol-2"})
	for name, c := range map[string]struct {
		machine machine
		disks   disks
		want    PowerState
	}{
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
		if got := judge(c.machine, asked, c.disks); got.State != c.want || strings.Contains(got.Detail, denied.RequestID) {
			t.Errorf("%s: got %+v, want %s", name, got, c.want)
		}
	}
}

func TestADiskThatStockHasDetachedStillBearsWitness(t *testing.T) {
	if disks := changed(tainted, noPod, detached).snapshot().CloudDisks; len(disks) != 1 || disks[0].ID != disk.CloudID() {
		t.Errorf("the disks to ask about are %v, want the one that is still reported in use", disks)
	}
}

// switchable is a cloud of one machine.
type switchable struct{ power atomic.Value }

func (c *switchable) Disks(context.Context, []cloud.DiskID) ([]cloud.Disk, error) { return nil, nil }

func (c *switchable) Instances(_ context.Context, ids []cloud.InstanceID) ([]cloud.Instance, error) {
	return []cloud.Instance{{ID: ids[0], Power: c.power.Load().(cloud.Power)}}, nil
}

func TestWitness(t *testing.T) {
	machine := &switchable{}
	poller := poll.New(machine)
	go poller.Start(t.Context()) //nolint:errcheck // it returns nil
	w, s := newWitness(poller), newWorld().snapshot()
	ask := func() Power {
		for {
			woken := make(chan struct{}, 1)
			if power := w.ask(s, time.Now(), func() { woken <- struct{}{} }); power.State != Unanswered {
				return power
			}
			<-woken
		}
	}
	check := func(power cloud.Power, took time.Duration) Power {
		machine.power.Store(power)
		w.check(s.Machine, time.Now().Add(-took), time.Now())
		return ask()
	}

	first := check(cloud.Off, 0)
	if !first.Checked || ask().Checked {
		t.Error("a check must serve one decision, and no second")
	}
	if slow := check(cloud.Off, checkLasts); slow.Checked || !slow.OffSince.Equal(first.At) {
		t.Errorf("a slow check gave %+v, want no proof, and off since %s", slow, first.At)
	}
	if power := check(cloud.Running, 0); power.State != Running {
		t.Errorf("a check after a restart gave %+v", power)
	}
	if stale := check(cloud.Off, 0); !stale.OffSince.Equal(stale.At) {
		t.Errorf("a stale read gave %+v, want the wait for its confirmation to start over", stale)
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
	first.Power.State = Running
	if a, b := decide(first), decide(second); b != reason.FailoverStarted {
		t.Errorf("after the first has given up with %s, the second got %s", a.Name, b.Name)
	}
}
