package cinder

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/openstack"
)

// These tests cover what only OpenStack does. test/framework/conformance covers what every cloud does.

type bench struct {
	*testing.T
	*Provider
	fake   *openstack.Cloud
	conf   string
	disk   cloud.DiskID
	server cloud.InstanceID
}

func newBench(t *testing.T) *bench {
	t.Parallel()
	fake := openstack.New()
	t.Cleanup(fake.Close)
	b := &bench{T: t, fake: fake, conf: saved(t, fake.CloudConf())[0]}
	b.disk, b.server = cloud.DiskID(fake.AddDisk("a", 1, nil)), cloud.InstanceID(fake.AddInstance("a"))
	b.restart()
	b.want(b.read(), "", "") // It logs in.
	return b
}

func (b *bench) restart() {
	var err error
	b.Provider, err = New(Options{ConfigFiles: []string{b.conf}})
	b.want(err, "", "")
}

// firstCall returns how the first request of a new provider fails.
func firstCall(t *testing.T, configFile string) error {
	provider, err := New(Options{ConfigFiles: []string{configFile}})
	if err != nil {
		t.Fatalf("it does not start: %v", err)
	}
	_, err = provider.FindDisks(t.Context(), "any")
	return err
}

func (b *bench) want(err error, kind cloud.Kind, text string) {
	b.Helper()
	if cloud.KindOf(err) != kind || err != nil && !strings.Contains(err.Error(), text) {
		b.Fatalf("got %q (%v), want %q with %q", cloud.KindOf(err), err, kind, text)
	}
}

func (b *bench) await(what string, done func() bool) {
	b.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.Fatal("gave up waiting for", what)
		}
	}
}

func (b *bench) read() error {
	_, err := b.Disks(b.Context(), []cloud.DiskID{b.disk})
	return err
}

// states returns the disk's status and the states of its attachments.
func (b *bench) states() string {
	b.Helper()
	disks, err := b.Disks(b.Context(), []cloud.DiskID{b.disk})
	b.want(err, "", "")
	text := disks[0].Status
	for _, a := range disks[0].Attachments {
		text += " " + string(a.State)
	}
	return text
}

func (b *bench) awaitStates(want string) {
	b.Helper()
	b.await(want, func() bool { return b.states() == want })
}

func (b *bench) attach() error {
	_, err := b.Attach(b.Context(), b.disk, b.server)
	return err
}

func (b *bench) detach() error { return b.Detach(b.Context(), b.disk, b.server) }

func (b *bench) attached() *bench {
	b.want(b.attach(), "", "")
	b.awaitStates("in-use attached")
	return b
}

func TestADetachIsNotOverWhileNovaHasItsRecord(t *testing.T) {
	b := newBench(t).attached()
	release := b.fake.HoldRecords(openstack.Nova)
	b.want(b.detach(), "", "")
	b.awaitStates("available detaching")
	b.restart()
	b.want(b.detach(), cloud.Busy, "")
	b.awaitStates("available detaching")
	release()
	b.awaitStates("available")
}

func TestADetachIsNotOverWhileCinderHasItsRecord(t *testing.T) {
	b := newBench(t).attached()
	release := b.fake.HoldRecords(openstack.Cinder)
	b.want(b.detach(), "", "")
	b.await("Nova to forget", func() bool { return strings.Contains(fmt.Sprint(b.detach()), "404") })
	b.want(b.detach(), cloud.Busy, "Cinder still lists")
	b.awaitStates("detaching detaching")
	release()
	b.awaitStates("available")
}

func TestAnAttachmentIsNotBelievedWithoutNova(t *testing.T) {
	b := newBench(t).attached()
	free := cloud.DiskID(b.fake.AddDisk("a", 1, nil))
	b.fake.Inject(fakecloud.Fault{
		Call: fakecloud.Call{Op: fakecloud.ReadDisks, Instance: string(b.server)}, Effect: fakecloud.Crash,
	})
	disks, err := b.Disks(b.Context(), []cloud.DiskID{b.disk, free})
	b.want(err, cloud.Unclear, "Nova list attachments: 500")
	if len(disks) != 1 || disks[0].ID != free {
		t.Errorf("got %+v, want only the disk that Nova has no part in", disks)
	}
}

func TestNovasRefusals(t *testing.T) {
	b := newBench(t).attached()
	b.fake.SetLocked(string(b.server), true)
	b.want(b.detach(), cloud.Busy, "locked")
	b.fake.SetLocked(string(b.server), false)
	b.fake.SetHostDown(string(b.server), true)
	b.want(b.detach(), cloud.Busy, "evacuate")
	b.fake.SetHostDown(string(b.server), false)

	b.disk = cloud.DiskID(b.fake.AddDisk("a", 1, nil))
	b.fake.Configure(func(s *openstack.Settings) { s.MaxDisks = 1 })
	b.want(b.attach(), cloud.InstanceFull, "request req-")
	b.fake.SetPower(string(b.server), fakecloud.Stopping)
	b.want(b.attach(), cloud.Busy, "powering-off")
}

func TestCindersRefusals(t *testing.T) {
	b := newBench(t)
	create := func(spec cloud.DiskSpec) error {
		spec.Name, spec.SizeGiB = "pv", 1
		_, err := b.CreateDisk(b.Context(), spec)
		return err
	}
	b.want(create(cloud.DiskSpec{Encrypted: true}), cloud.Invalid, "volume type")
	b.fake.Configure(func(s *openstack.Settings) { s.VolumeQuota = 1 })
	b.want(create(cloud.DiskSpec{}), cloud.Quota, "413")

	lift := b.fake.Inject(fakecloud.Fault{Call: fakecloud.Call{Op: fakecloud.Delete}, Effect: fakecloud.Stall})
	b.want(b.DeleteDisk(b.Context(), b.disk), "", "")
	b.want(b.DeleteDisk(b.Context(), b.disk), "", "")
	b.want(create(cloud.DiskSpec{CloneOf: b.disk}), cloud.Busy, "")
	lift()

	b.disk = cloud.DiskID(b.fake.AddDisk("a", 1, nil))
	b.fake.Inject(fakecloud.Fault{Call: fakecloud.Call{Op: fakecloud.Delete}, Effect: fakecloud.FailLate})
	b.want(b.DeleteDisk(b.Context(), b.disk), "", "")
	b.awaitStates("error_deleting")
	b.want(b.DeleteDisk(b.Context(), b.disk), cloud.Busy, "administrator must reset")
}

func TestZonesAreSeparateNameSpaces(t *testing.T) {
	b := newBench(t)
	b.fake.SetVolumeZones("nova")
	_, err := b.CreateDisk(b.Context(), cloud.DiskSpec{Name: "pv", SizeGiB: 1, Zone: "a"})
	b.want(err, cloud.ZoneUnavailable, "'a'")
	b.disk = cloud.DiskID(b.fake.AddDisk("nova", 1, nil))
	b.want(b.attach(), cloud.WrongZone, "")
	b.fake.Configure(func(s *openstack.Settings) { s.CrossZoneAttach = true })
	b.attached()
}

func TestAnIDInCapitalsNamesTheSameDisk(t *testing.T) {
	b := newBench(t)
	b.disk = cloud.DiskID(strings.ToUpper(string(b.disk)) + " ")
	if disks, err := b.attached().Disks(b.Context(), []cloud.DiskID{b.disk}); err != nil || disks[0].ID != b.disk {
		t.Errorf("got %+v, %v; want the disk under the ID that was asked for", disks, err)
	}
}

func TestManyObjectsTakeFewRequests(t *testing.T) {
	b := newBench(t)
	b.fake.Configure(func(s *openstack.Settings) { s.PageSize = 15 })
	var disks []cloud.DiskID
	var machines []cloud.InstanceID
	for range 40 {
		b.disk, b.server = cloud.DiskID(b.fake.AddDisk("a", 1, nil)), cloud.InstanceID(b.fake.AddInstance("a"))
		disks, machines = append(disks, b.disk), append(machines, b.server)
		b.attached()
	}
	b.fake.SetHostDown(string(b.server), true) // which hides it from listings
	requests := func() int { return b.fake.Requests(openstack.Cinder) + b.fake.Requests(openstack.Nova) }
	before := requests()
	gotDisks, err := b.Disks(b.Context(), disks)
	b.want(err, "", "")
	gotMachines, err := b.Instances(b.Context(), machines)
	b.want(err, "", "")
	if n := requests() - before; n > 12 || len(gotDisks) != 40 || len(gotMachines) != 40 {
		t.Errorf("%d requests read %d disks and %d machines, want 40 of each in 12 at most",
			n, len(gotDisks), len(gotMachines))
	}
	for _, disk := range gotDisks {
		if len(disk.Attachments) != 1 || disk.Attachments[0].State != cloud.Attached {
			t.Errorf("got %+v, want it attached", disk)
		}
	}
}

func TestThrottlingSlowsTheCallsDown(t *testing.T) {
	b := newBench(t)
	b.fake.Inject(fakecloud.Fault{Call: fakecloud.Call{Op: fakecloud.Delete}, Effect: fakecloud.Throttle})
	b.want(b.DeleteDisk(b.Context(), b.disk), cloud.Throttled, "429")
	var group sync.WaitGroup
	for range 45 { // within the burst of a cloud that does not throttle
		group.Go(func() { _ = b.DeleteDisk(b.Context(), b.disk) })
	}
	group.Wait()
	if n := b.fake.Requests(openstack.Cinder); n > 44 {
		t.Errorf("%d of 46 calls went out", n)
	}
}

func TestAnExpiredTokenIsReplacedOnceForAll(t *testing.T) {
	b := newBench(t)
	b.fake.ExpireTokens()
	var group sync.WaitGroup
	for i := range 10 {
		group.Go(func() {
			if _, err := b.CreateDisk(b.Context(), cloud.DiskSpec{Name: fmt.Sprint("pv-", i), SizeGiB: 1}); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	if logins, disks := b.fake.Requests(openstack.Keystone), len(b.fake.Disks()); logins != 2 || disks != 11 {
		t.Errorf("got %d logins and %d disks, want 2 and 11", logins, disks)
	}
}

func TestARevokedCredentialIsDeniedUntilTheFileIsRotated(t *testing.T) {
	b := newBench(t)
	b.fake.Configure(func(s *openstack.Settings) { s.Secret = "rotated" })
	b.fake.ExpireTokens()
	for range 20 {
		b.want(b.read(), cloud.Denied, "Keystone log in: 401")
	}
	if n := b.fake.Requests(openstack.Keystone); n > 10 {
		t.Errorf("20 calls made %d logins", n)
	}
	b.want(firstCall(t, b.conf), cloud.Denied, "Check auth-url, the credentials")

	b.want(os.WriteFile(b.conf, []byte(b.fake.CloudConf()), 0o600), "", "")
	b.await("the new secret to be used", func() bool { return b.read() == nil })
}

func TestKeystoneMayBeDownAtTheStart(t *testing.T) {
	b := newBench(t)
	b.fake.Configure(func(s *openstack.Settings) { s.KeystoneDown = true })
	b.restart()
	b.want(b.read(), cloud.Unclear, "503")
	b.fake.Configure(func(s *openstack.Settings) { s.KeystoneDown = false })
	b.await("a login", func() bool { return b.read() == nil })
}

func TestATokenIsRenewedBeforeItIsRefused(t *testing.T) {
	b := newBench(t)
	g := *b.session.current.Load()
	if left := time.Until(g.renewAt); left < 30*time.Minute || left > 50*time.Minute {
		t.Errorf("a token of an hour is due in %s", left)
	}
	g.renewAt = time.Now()
	b.session.current.Store(&g)
	b.fake.Configure(func(s *openstack.Settings) { s.KeystoneDown = true })
	b.want(b.read(), "", "") // the old token still serves
	if n := b.fake.Requests(openstack.Keystone); n != 2 {
		t.Errorf("got %d logins, want 2", n)
	}
}

func TestTheRegionIsNeverGuessed(t *testing.T) {
	b := newBench(t)
	b.fake.Configure(func(s *openstack.Settings) { s.Regions = []string{"Other", openstack.Region, "Third"} })
	b.restart()
	b.want(b.read(), "", "")
	for _, region := range []string{"", "Fourth"} {
		err := firstCall(t, saved(t, strings.Replace(b.fake.CloudConf(), openstack.Region, region, 1))[0])
		b.want(err, cloud.Denied, `["Other" "RegionOne" "Third"]: set region`)
	}
}

func TestAProxysNotFoundProvesNothing(t *testing.T) {
	b := newBench(t)
	b.fake.Configure(func(s *openstack.Settings) { s.Regions = []string{"Other"} }) // whose paths lead nowhere
	b.conf = saved(t, strings.Replace(b.fake.CloudConf(), openstack.Region, "Other", 1))[0]
	b.restart()
	_, err := b.Instances(b.Context(), []cloud.InstanceID{b.server})
	for _, err := range []error{err, b.read(), b.detach(), b.DeleteDisk(b.Context(), b.disk)} {
		b.want(err, cloud.Invalid, "404")
	}
}

func TestAnEchoedSecretIsNotRepeated(t *testing.T) {
	for _, format := range []string{`{"error": {"message": %q}}`, `<html>%s</html>`} {
		keystone := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			w.WriteHeader(http.StatusBadRequest)
			fmt.Fprintf(w, format, body)
		}))
		err := firstCall(t, saved(t, strings.Replace(cleanConf, address, keystone.URL, 1))[0])
		keystone.Close()
		if err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want an error without the password", err)
		}
	}
}

func TestPower(t *testing.T) {
	for _, c := range []struct {
		status, task string
		power        servers.PowerState
		want         cloud.Power
	}{
		{"ACTIVE", "", servers.RUNNING, cloud.Running},
		{"ACTIVE", "image_snapshot", servers.RUNNING, cloud.Running},
		{"ACTIVE", "powering-off", servers.RUNNING, cloud.Unsettled},
		{"SHUTOFF", "", servers.SHUTDOWN, cloud.Off},
		{"SHUTOFF", "powering-on", servers.SHUTDOWN, cloud.Unsettled},
		{"SHUTOFF", "", servers.RUNNING, cloud.Unsettled},
		{"SHELVED_OFFLOADED", "", servers.SHUTDOWN, cloud.Off},
		{"ACTIVE", "deleting", servers.RUNNING, cloud.Unconfirmed},
		{"DELETED", "", servers.RUNNING, cloud.Unconfirmed},
		{"SOFT_DELETED", "", servers.SHUTDOWN, cloud.Off},
		{"SOFT_DELETED", "", servers.RUNNING, cloud.Unconfirmed},
		{"SOFT_DELETED", "", servers.NOSTATE, cloud.Unconfirmed},
		{"SUSPENDED", "", servers.SHUTDOWN, cloud.Unsettled},
		{"PAUSED", "", servers.PAUSED, cloud.Unsettled},
		{"ERROR", "", servers.NOSTATE, cloud.Unsettled},
		{"UNKNOWN", "", servers.NOSTATE, cloud.Unsettled},
	} {
		if got := powerOf(servers.Server{Status: c.status, TaskState: c.task, PowerState: c.power}); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestTheActionLogOfAServerThatIsDeletedOnADeadHost(t *testing.T) {
	type entry struct{ action, event string }
	stop := entry{"stop", "compute_stop_instance"}
	for name, c := range map[string]struct {
		log      []entry
		archived bool
		want     cloud.Power
	}{
		"stopped, two pages back": {
			log: append([]entry{stop}, slices.Repeat([]entry{{"detach_volume", ""}}, 4)...), want: cloud.Terminated,
		},
		"shelved":      {log: []entry{{"shelve", "compute_shelve_instance"}}, want: cloud.Terminated},
		"soft-deleted": {log: []entry{{"delete", "compute_soft_delete_instance"}}, want: cloud.Terminated},
		"soft-deleted and restored": {
			log: []entry{{"delete", "compute_soft_delete_instance"}, {"restore", ""}}, want: cloud.Unconfirmed,
		},
		"an unknown action since":      {log: []entry{stop, {"wake", ""}}, want: cloud.Unconfirmed},
		"only another event succeeded": {log: []entry{{"delete", "compute_confirm_resize"}}, want: cloud.Unconfirmed},
		"archived":                     {log: []entry{stop}, archived: true},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.fake.Configure(func(s *openstack.Settings) { s.PageSize = 2 })
			for _, e := range c.log {
				b.fake.AddAction(string(b.server), e.action, e.event)
			}
			b.fake.SetHostDown(string(b.server), true)
			b.fake.SetPower(string(b.server), fakecloud.Terminated)
			if c.archived {
				b.fake.ArchiveDeleted()
			}
			found, err := b.Instances(b.Context(), []cloud.InstanceID{b.server})
			if got := append(found, cloud.Instance{})[0].Power; got != c.want || err != nil {
				t.Errorf("got %q, %v; want %q", got, err, c.want)
			}
		})
	}
}

func TestASearchDatesDisksByOurClock(t *testing.T) {
	b := newBench(t)
	b.fake.Configure(func(s *openstack.Settings) { s.ClockAhead = -24 * time.Hour })
	hourAgo := time.Now().Add(-time.Hour)
	_, err := b.CreateDisk(t.Context(), cloud.DiskSpec{Name: "pvc-1", Zone: "a", SizeGiB: 1})
	b.want(err, "", "")
	if found, err := b.FindDisks(t.Context(), "pvc-1"); len(found) != 1 || found[0].Created.Before(hourAgo) {
		t.Errorf("got %+v, %v", found, err)
	}
}
