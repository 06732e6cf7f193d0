package conformance

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/uuid"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/test/framework/fakecloud"
)

const waitTimeout = 3 * time.Minute

// suite is one case's view of the target.
type suite struct {
	*testing.T
	Target
	cloud.Provider
}

// restart replaces the provider, as a restart of Moorage does.
func (s *suite) restart() {
	s.Helper()
	var err error
	s.Provider, err = s.Connect()
	s.must(err)
}

func (s *suite) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// wantKind checks that err has one of the kinds. An error with a cloud error code must also have a request ID.
func (s *suite) wantKind(what string, err error, kinds ...cloud.Kind) {
	s.Helper()
	switch e, ok := errors.AsType[*cloud.Error](err); {
	case !ok || !slices.Contains(kinds, e.Kind):
		s.Errorf("%s: got kind %q (%v), want one of %q", what, cloud.KindOf(err), err, kinds)
	case e.Code != "" && e.RequestID == "":
		s.Errorf("%s: %v has no request ID", what, err)
	}
}

// await repeats check until it returns "", and fails the test after waitTimeout.
func (s *suite) await(check func() (waitingFor string)) {
	s.Helper()
	deadline := time.Now().Add(waitTimeout)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		waitingFor := check()
		if waitingFor == "" {
			return
		}
		if time.Now().After(deadline) {
			s.Fatalf("gave up waiting for %s", waitingFor)
		}
		time.Sleep(pause)
	}
}

func (s *suite) spec() cloud.DiskSpec {
	return cloud.DiskSpec{Name: "pvc-" + uuid.NewString(), Token: rand.Text(), Zone: s.Zones[0], SizeGiB: 4}
}

// unknownIDs returns well-formed IDs of objects that do not exist.
func (s *suite) unknownIDs() (cloud.DiskID, cloud.InstanceID, cloud.SnapshotID) {
	if s.Driver() == cloud.EBS {
		return "vol-0000000000000dead", "i-0000000000000dead", "snap-0000000000000dead"
	}
	id := uuid.NewString()
	return cloud.DiskID(id), cloud.InstanceID(id), cloud.SnapshotID(id)
}

func (s *suite) instance() cloud.InstanceID {
	return cloud.InstanceID(s.World.AddInstance(string(s.Zones[0])))
}

// create makes a disk and waits until it is usable.
func (s *suite) create(spec cloud.DiskSpec) cloud.Disk {
	s.Helper()
	id, err := s.CreateDisk(s.Context(), spec)
	s.must(err)
	return s.awaitDisk(id, "to be ready", func(d cloud.Disk) bool { return d.State == cloud.DiskReady })
}

// read returns a disk, or the zero Disk if there is none.
func (s *suite) read(id cloud.DiskID) cloud.Disk {
	s.Helper()
	disks, err := s.Disks(s.Context(), []cloud.DiskID{id})
	s.must(err)
	return append(disks, cloud.Disk{})[0]
}

func (s *suite) awaitDisk(id cloud.DiskID, what string, done func(cloud.Disk) bool) (disk cloud.Disk) {
	s.Helper()
	s.await(func() string {
		disk = s.read(id)
		if !done(disk) {
			return fmt.Sprintf("disk %s %s; it is %+v", id, what, disk)
		}
		return ""
	})
	return disk
}

// awaitHolders waits until the disk is attached to exactly these machines, with no attach or detach in progress.
func (s *suite) awaitHolders(id cloud.DiskID, instances ...cloud.InstanceID) cloud.Disk {
	s.Helper()
	return s.awaitDisk(id, fmt.Sprintf("to be attached to %q", instances), func(d cloud.Disk) bool {
		return d.ID != "" && !d.InTransit && len(d.Attachments) == len(instances) &&
			!slices.ContainsFunc(instances, func(i cloud.InstanceID) bool { return stateOn(d, i) != cloud.Attached })
	})
}

func (s *suite) awaitPower(id cloud.InstanceID, power cloud.Power) (instance cloud.Instance) {
	s.Helper()
	s.await(func() string {
		instances, err := s.Instances(s.Context(), []cloud.InstanceID{id})
		s.must(err)
		instance = append(instances, cloud.Instance{})[0]
		if instance.Power != power {
			return fmt.Sprintf("machine %s to be %s; it is %+v", id, power, instance)
		}
		return ""
	})
	return instance
}

func stateOn(disk cloud.Disk, instance cloud.InstanceID) cloud.AttachmentState {
	for _, a := range disk.Attachments {
		if a.Instance == instance {
			return a.State
		}
	}
	return ""
}

// attach is Attach for a case that needs only the error.
func (s *suite) attach(disk cloud.DiskID, instance cloud.InstanceID) error {
	_, err := s.Attach(s.Context(), disk, instance)
	return err
}

// createAttachedDisk creates a disk and a machine, and attaches the disk to the machine.
func (s *suite) createAttachedDisk() (cloud.DiskID, cloud.InstanceID) {
	s.Helper()
	disk, instance := s.create(s.spec()).ID, s.instance()
	s.must(s.attach(disk, instance))
	s.awaitHolders(disk, instance)
	return disk, instance
}

// injectFault injects a fault for one disk until the test ends. For a create, pass the disk's name instead of its ID.
func (s *suite) injectFault(effect fakecloud.Effect, op fakecloud.Op, disk cloud.DiskID) (lift func()) {
	lift = s.Inject(fakecloud.Fault{Call: fakecloud.Call{Op: op, Disk: string(disk)}, Effect: effect})
	s.Cleanup(lift)
	return lift
}

func (s *suite) wantFound(name string, want ...cloud.DiskID) {
	s.Helper()
	disks, err := s.FindDisks(s.Context(), name)
	s.must(err)
	if got := idsOf(disks); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		s.Errorf("the disks named %q are %q, want %q", name, got, want)
	}
}

func idsOf(disks []cloud.Disk) []cloud.DiskID {
	var ids []cloud.DiskID
	for _, disk := range disks {
		ids = append(ids, disk.ID)
	}
	slices.Sort(ids)
	return ids
}
