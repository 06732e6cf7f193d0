package ebs

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/wait"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/test/framework/fakecloud"
	fakeec2 "moorage.dev/moorage/test/framework/fakecloud/ec2"
)

const zoneA, zoneB = "us-east-1a", "us-east-1b"

type rig struct {
	*fakeec2.Cloud
	t *testing.T
	p *Provider
}

func start(t *testing.T) rig {
	t.Helper()
	fake := fakeec2.New()
	t.Cleanup(fake.Close)
	fake.SetDelays(fakecloud.Delays{})
	for _, setting := range fake.Env() {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv(name, value)
	}
	p, err := New(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return rig{fake, t, p}
}

func (r rig) disk(zone string) cloud.DiskID { return cloud.DiskID(r.AddDisk(zone, 1, nil)) }

func (r rig) machine(zone string) cloud.InstanceID { return cloud.InstanceID(r.AddInstance(zone)) }

func (r rig) attach(disk cloud.DiskID, instance cloud.InstanceID) error {
	_, err := r.p.Attach(r.t.Context(), disk, instance)
	return err
}

func (r rig) create(spec cloud.DiskSpec) error {
	_, err := r.p.CreateDisk(r.t.Context(), spec)
	return err
}

func (r rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r rig) await(what string, holds func() bool) {
	r.t.Helper()
	if wait.PollUntilContextTimeout(r.t.Context(), 5*time.Millisecond, time.Minute, true,
		func(context.Context) (bool, error) { return holds(), nil }) != nil {
		r.t.Fatalf("never saw %s", what)
	}
}

func (r rig) instance(id string) cloud.Instance {
	r.t.Helper()
	found, err := r.p.Instances(r.t.Context(), []cloud.InstanceID{cloud.InstanceID(id)})
	if err != nil || len(found) != 1 {
		r.t.Fatalf("reading %s: %v, %v", id, found, err)
	}
	return found[0]
}

func TestRefusalsAreSortedByWhatToDoNext(t *testing.T) {
	spec := cloud.DiskSpec{Name: "pv", Zone: zoneA, SizeGiB: 1}
	with := func(change func(*cloud.DiskSpec)) cloud.DiskSpec { s := spec; change(&s); return s }
	faulted := func(effect fakecloud.Effect) func(rig) error {
		return func(r rig) error {
			r.Inject(fakecloud.Fault{Call: fakecloud.Call{Op: fakecloud.Create}, Effect: effect})
			return r.create(spec)
		}
	}
	held := func(r rig) cloud.DiskID {
		disk := r.disk(zoneA)
		r.AttachOutOfBand(string(disk), r.AddInstance(zoneA))
		return disk
	}
	for name, tc := range map[string]struct {
		want cloud.Kind
		call func(rig) error
	}{
		"throttled": {cloud.Throttled, faulted(fakecloud.Throttle)},
		"denied":    {cloud.Denied, faulted(fakecloud.Deny)},
		"5xx":       {cloud.Unclear, faulted(fakecloud.Crash)},
		"unknown type": {cloud.Invalid, func(r rig) error {
			return r.create(with(func(s *cloud.DiskSpec) { s.Type = "gp9" }))
		}},
		"io2 without IOPS": {cloud.Invalid, func(r rig) error {
			return r.create(with(func(s *cloud.DiskSpec) { s.Type, s.SizeGiB = "io2", 4 }))
		}},
		"missing snapshot": {cloud.Invalid, func(r rig) error {
			return r.create(with(func(s *cloud.DiskSpec) { s.Snapshot = "snap-01" }))
		}},
		"no capacity": {cloud.ZoneUnavailable, func(r rig) error { r.SetExhausted(zoneA, true); return r.create(spec) }},
		"quota":       {cloud.Quota, func(r rig) error { r.disk(zoneA); r.SetVolumeQuota(1); return r.create(spec) }},
		"token reused": {cloud.TokenSpent, func(r rig) error {
			r.must(r.create(spec))
			return r.create(with(func(s *cloud.DiskSpec) { s.SizeGiB = 2 }))
		}},
		"token of a disk whose key failed late": {cloud.TokenSpent, func(r rig) error {
			r.SetKeyDisabled("key", true)
			keyed := with(func(s *cloud.DiskSpec) { s.KMSKey = "key" })
			r.must(r.create(keyed))
			r.await("the disk vanish", func() bool { return len(r.Disks()) == 0 })
			return r.create(keyed)
		}},
		"missing disk": {cloud.DiskNotFound, func(r rig) error { return r.attach("vol-01", r.machine(zoneA)) }},
		"missing instance": {cloud.InstanceNotFound, func(r rig) error {
			return r.p.Detach(r.t.Context(), r.disk(zoneA), "i-01")
		}},
		"wrong zone":         {cloud.WrongZone, func(r rig) error { return r.attach(r.disk(zoneB), r.machine(zoneA)) }},
		"attached elsewhere": {cloud.InUse, func(r rig) error { return r.attach(held(r), r.machine(zoneA)) }},
		"delete in use":      {cloud.InUse, func(r rig) error { return r.p.DeleteDisk(r.t.Context(), held(r)) }},
		"detach another's": {cloud.NotAttached, func(r rig) error {
			return r.p.Detach(r.t.Context(), held(r), r.machine(zoneA))
		}},
		"detach a free disk": {cloud.NotAttached, func(r rig) error {
			return r.p.Detach(r.t.Context(), r.disk(zoneA), r.machine(zoneA))
		}},
		"stopping instance": {cloud.Busy, func(r rig) error {
			machine := r.machine(zoneA)
			r.SetPower(string(machine), fakecloud.Stopping)
			return r.attach(r.disk(zoneA), machine)
		}},
		"full instance": {cloud.InstanceFull, func(r rig) error {
			return r.attach(r.disk(zoneA),
				cloud.InstanceID(r.AddInstanceOfType(zoneA, fakeec2.InstanceType{Name: "tiny", Slots: 1})))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			err := tc.call(start(t))
			e, ok := errors.AsType[*cloud.Error](err)
			if !ok || e.Kind != tc.want || e.RequestID == "" || e.Code == "" {
				t.Errorf("got %#v, want kind %s with a code and a request ID", err, tc.want)
			}
		})
	}
}

func TestALostReplyIsUnclearAndNeverResent(t *testing.T) {
	r := start(t)
	r.Inject(fakecloud.Fault{Call: fakecloud.Call{Op: fakecloud.Create}, Effect: fakecloud.LoseReply, Times: 1})
	spec := cloud.DiskSpec{Name: "pv", Zone: zoneA, SizeGiB: 1, Tags: map[string]string{"a": "1", "b": "2", "c": "3"}}
	if err := r.create(spec); cloud.KindOf(err) != cloud.Unclear || r.Count("CreateVolume").Calls != 1 {
		t.Fatalf("got %v after %d calls", err, r.Count("CreateVolume").Calls)
	}
	id, err := r.p.CreateDisk(t.Context(), spec)
	if disks := r.Disks(); err != nil || len(disks) != 1 || disks[0].ID != string(id) {
		t.Errorf("the repeated create gave %q, %v; the cloud holds %v", id, err, disks)
	}
}

func TestMalformedIDsNeverReachEC2(t *testing.T) {
	r := start(t)
	r.Observe(func(call fakecloud.Call) { t.Errorf("sent %+v", call) })
	disk := r.disk(zoneA)
	if err := r.p.Detach(t.Context(), disk, ""); cloud.KindOf(err) != cloud.InstanceNotFound {
		t.Errorf("a detach without an instance gave %v", err)
	}
	if err := r.p.DeleteDisk(t.Context(), "aws://us-east-1a/"); cloud.KindOf(err) != cloud.DiskNotFound {
		t.Errorf("deleting a malformed ID gave %v", err)
	}
	if disks, err := r.p.Disks(t.Context(), []cloud.DiskID{"*", "vol-*", ""}); len(disks) > 0 || err != nil {
		t.Errorf("wildcards read as %v, %v", disks, err)
	}
}

func TestSettingsSourcesAndTagsReachTheDisk(t *testing.T) {
	r := start(t)
	const name = `pv-*<&>"`
	id, err := r.p.CreateDisk(t.Context(),
		cloud.DiskSpec{
			Name: name, Zone: zoneB, SizeGiB: 10, IOPS: 4000, Throughput: 200, KMSKey: "key",
			Tags: map[string]string{"team": "a&b=c"},
		})
	r.must(err)
	if diff := cmp.Diff(fakeec2.Settings{IOPS: 4000, Throughput: 200, Encrypted: true, KMSKey: "key"},
		r.Settings(string(id))); diff != "" {
		t.Error(diff)
	}
	r.AddDisk(zoneB, 1, map[string]string{nameTag: `pv-other<&>"`})
	found, err := r.p.FindDisks(t.Context(), name)
	if err != nil || len(found) != 1 || found[0].Tags["team"] != "a&b=c" || found[0].Tags[managedTag] != "true" {
		t.Fatalf("found %+v, %v", found, err)
	}
	r.await("a usable disk", func() bool { d, _ := r.Disk(string(id)); return d.Status == "available" })

	snapshot := r.AddSnapshot(string(id))
	for source, spec := range map[string]cloud.DiskSpec{
		string(id): {Name: "clone", Zone: zoneB, SizeGiB: 11, CloneOf: id},
		snapshot: {
			Name: "restore", Zone: zoneA, SizeGiB: 11, Snapshot: cloud.SnapshotID(snapshot), InitializationRate: 100,
		},
	} {
		made, err := r.p.CreateDisk(t.Context(), spec)
		if d, _ := r.Disk(string(made)); err != nil || d.Source != source || d.Type != "gp3" || d.SizeGiB != 11 ||
			d.Name != spec.Name {
			t.Errorf("%s: got %+v, %v", spec.Name, d, err)
		}
	}
}

func TestReadsPassTheFilterLimitAndFollowPages(t *testing.T) {
	r := start(t)
	r.SetPageSize(70)
	disks, machines := []cloud.DiskID{"vol-0bad"}, []cloud.InstanceID{"i-0bad"}
	for range 250 {
		disks, machines = append(disks, r.disk(zoneA)), append(machines, r.machine(zoneA))
	}
	if read, err := r.p.Disks(t.Context(), disks); err != nil || len(read) != 250 {
		t.Errorf("read %d disks, %v", len(read), err)
	}
	if read, err := r.p.Instances(t.Context(), machines); err != nil || len(read) != 250 {
		t.Errorf("read %d instances, %v", len(read), err)
	}
}

func TestAnImpairedZoneHidesOnlyItsOwn(t *testing.T) {
	for _, seenBefore := range []bool{false, true} {
		t.Run(fmt.Sprint("seen before: ", seenBefore), func(t *testing.T) {
			r := start(t)
			disks := []cloud.DiskID{r.disk(zoneA), r.disk(zoneB)}
			machines := []cloud.InstanceID{r.machine(zoneA), r.machine(zoneB), r.machine(zoneA)}
			if seenBefore {
				_, err := r.p.Instances(t.Context(), machines)
				r.must(err)
			}
			r.RemoveInstance(string(machines[2]))
			r.SetImpaired(zoneB, true)
			if read, err := r.p.Disks(t.Context(), disks); err == nil || len(read) != 1 || read[0].ID != disks[0] {
				t.Errorf("read %v, %v; want the sound disk and an error", read, err)
			}
			if read, err := r.p.Instances(t.Context(), machines); err == nil || len(read) != 1 || read[0].ID != machines[0] {
				t.Errorf("read %v, %v; want the sound instance and an error", read, err)
			}
			r.must(r.attach(disks[0], machines[0]))
		})
	}
}

func TestConcurrentAttachesFillBothCardsWithoutARefusal(t *testing.T) {
	r := start(t)
	machine := cloud.InstanceID(r.AddInstanceOfType(zoneA,
		fakeec2.InstanceType{Name: "two-cards", Slots: 32, Dedicated: true, Cards: 2}))
	var attaches sync.WaitGroup
	for range 31 {
		attaches.Go(func() {
			if err := r.attach(r.disk(zoneA), machine); err != nil {
				t.Error(err)
			}
		})
	}
	attaches.Wait()
	if calls := r.Count(opAttach).Calls; calls != 31 {
		t.Errorf("31 attaches took %d calls", calls)
	}
}

func TestATakenDeviceNameIsSetAside(t *testing.T) {
	r := start(t)
	machine, disk := r.machine(zoneA), r.disk(zoneA)
	r.HideDevices(string(machine), deviceNames[0]...)
	r.Observe(func(fakecloud.Call) {
		if r.Count(opAttach).Calls == 3 {
			r.HideDevices(string(machine))
		}
	})
	accepted, err := r.p.Attach(t.Context(), disk, machine)
	r.must(err)
	read, err := r.p.Disks(t.Context(), []cloud.DiskID{disk})
	r.must(err)
	if got := read[0].Attachments[0]; got.Device != accepted.Device || !got.Since.Equal(accepted.Since) ||
		got.Since.IsZero() {
		t.Errorf("accepted %+v, read %+v", accepted, got)
	}
	if holds := len(r.p.devices.holds); holds != 4 {
		t.Errorf("%d names are held, want three refused and one in flight", holds)
	}
}

func TestEveryDeviceNameIsUsedOnceAndAliasesLast(t *testing.T) {
	taken := map[string]int{"/dev/sdf": 0}
	for name := freeName(taken); name != ""; name = freeName(taken) {
		if _, again := taken[name]; again || name == "/dev/xvdf" || (strings.HasPrefix(name, "/dev/sd") && len(taken) < 101) {
			t.Fatalf("chose %s with %d names taken", name, len(taken))
		}
		taken[name] = 0
	}
	if len(taken) != 126 {
		t.Errorf("%d names, want stock's 127 less one alias", len(taken))
	}
}

func TestSlotsFollowTheTypeAndItsInterfaces(t *testing.T) {
	r := start(t)
	shared := r.AddInstance(zoneA)
	dedicated := r.AddInstanceOfType(zoneA, fakeec2.InstanceType{Name: "m7i.large", Slots: 32, Dedicated: true})
	metal := r.AddInstanceOfType(zoneA, fakeec2.InstanceType{Name: "i7i.metal-24xl", Slots: 79})
	for id, want := range map[string]int{shared: 24, dedicated: 32, metal: 79} {
		r.SetInterfaces(id, 4)
		if got := r.instance(id); got.Slots != want || len(got.Disks) != 1 {
			t.Errorf("got %+v, want %d slots and the root disk", got, want)
		}
	}
}

func TestOnlyAStoppedOrTerminatedMachineIsOff(t *testing.T) {
	r := start(t)
	id := r.AddInstance(zoneA)
	r.Hibernate(id)
	if got := r.instance(id).Power; got != cloud.Unsettled {
		t.Errorf("hibernated reads as %s", got)
	}
	for power, want := range map[fakecloud.Power]cloud.Power{
		fakecloud.Running: cloud.Running, fakecloud.Stopping: cloud.Unsettled, fakecloud.Stopped: cloud.Off,
		fakecloud.Terminated: cloud.Terminated,
	} {
		r.SetPower(id, power)
		if r.instance(id).Power != want {
			t.Errorf("%s reads as %s", power, r.instance(id).Power)
		}
	}
}

func TestTheStockDriversEndpointVariableWins(t *testing.T) {
	other := fakeec2.New()
	defer other.Close()
	start(t)
	t.Setenv("AWS_EC2_ENDPOINT", other.URL())
	p, err := New(t.Context())
	if err == nil {
		_, err = p.CreateDisk(t.Context(), cloud.DiskSpec{Name: "pvc-1", Zone: zoneA, SizeGiB: 1})
	}
	if err != nil || len(other.Disks()) != 1 {
		t.Errorf("error %v, and the disks behind that endpoint are %v", err, other.Disks())
	}
}

func TestAMissingRegionIsNamed(t *testing.T) {
	start(t)
	t.Setenv("AWS_REGION", "")
	t.Setenv("AWS_DEFAULT_REGION", "")
	if _, err := New(t.Context()); err == nil || !strings.Contains(err.Error(), "AWS_REGION") {
		t.Errorf("got %v", err)
	}
}

func TestASearchDatesDisksByOurClock(t *testing.T) {
	r := start(t)
	r.SetClockAhead(-24 * time.Hour)
	hourAgo := time.Now().Add(-time.Hour)
	r.must(r.create(cloud.DiskSpec{Name: "pvc-1", Zone: zoneA, SizeGiB: 1}))
	if found, err := r.p.FindDisks(t.Context(), "pvc-1"); len(found) != 1 || found[0].Created.Before(hourAgo) {
		t.Errorf("got %+v, %v", found, err)
	}
}
