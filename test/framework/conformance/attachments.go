package conformance

import (
	"slices"
	"time"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/test/framework/fakecloud"
)

// attachAndDetach moves a disk to a second machine and back. Each step starts as soon as the provider reports the
// previous step as finished, so the case fails if the provider reports that too early.
func attachAndDetach(s *suite) {
	disk, first, second := s.create(s.spec()).ID, s.instance(), s.instance()
	for _, instance := range []cloud.InstanceID{first, second, first} {
		accepted, err := s.Attach(s.Context(), disk, instance)
		s.must(err)
		got := s.awaitHolders(disk, instance)
		if accepted.Instance != instance || accepted.Device == "" || got.Attachments[0].Device != accepted.Device ||
			got.State != cloud.DiskReady {
			s.Errorf("the cloud accepted %+v, and then showed %+v", accepted, got)
		}
		machine := s.awaitPower(instance, cloud.Running)
		if machine.Zone != s.Zones[0] || !slices.Contains(machine.Disks, disk) {
			s.Errorf("with disk %s, the machine is %+v", disk, machine)
		}
		s.must(s.Detach(s.Context(), disk, instance))
		s.awaitHolders(disk)
	}
	s.must(s.DeleteDisk(s.Context(), disk))
}

func oneHolder(s *suite) {
	disk, holder := s.createAttachedDisk()
	other := s.instance()
	s.wantKind("attaching it again", s.attach(disk, holder), cloud.InUse)
	s.wantKind("attaching it elsewhere", s.attach(disk, other), cloud.InUse)
	s.wantKind("detaching it from elsewhere", s.Detach(s.Context(), disk, other), cloud.NotAttached)
	s.wantKind("deleting it", s.DeleteDisk(s.Context(), disk), cloud.InUse)
	if got := s.read(disk); len(got.Attachments) != 1 || stateOn(got, holder) != cloud.Attached {
		s.Errorf("after the refusals the disk is %+v", got)
	}

	s.must(s.Detach(s.Context(), disk, holder))
	s.awaitHolders(disk)
	s.wantKind("detaching it again", s.Detach(s.Context(), disk, holder), cloud.NotAttached)
}

func missingObjects(s *suite) {
	disk, instance := s.create(s.spec()).ID, s.instance()
	noDisk, noInstance, _ := s.unknownIDs()
	for _, id := range []cloud.DiskID{noDisk, "", "../" + disk} {
		s.wantKind("attaching a missing disk", s.attach(id, instance), cloud.DiskNotFound)
		s.wantKind("detaching a missing disk", s.Detach(s.Context(), id, instance), cloud.DiskNotFound)
		s.wantKind("deleting a missing disk", s.DeleteDisk(s.Context(), id), cloud.DiskNotFound)
	}
	for _, id := range []cloud.InstanceID{noInstance, ""} {
		s.wantKind("attaching to a missing machine", s.attach(disk, id), cloud.InstanceNotFound)
		s.wantKind("detaching from a missing machine", s.Detach(s.Context(), disk, id), cloud.InstanceNotFound,
			cloud.NotAttached)
	}
}

func wrongZone(s *suite) {
	disk := s.create(s.spec()).ID
	s.wantKind("attaching", s.attach(disk, cloud.InstanceID(s.World.AddInstance(string(s.Zones[1])))), cloud.WrongZone)
	s.awaitHolders(disk)
}

func multiAttach(s *suite) {
	spec := s.spec()
	spec.MultiAttach, spec.Type = true, "multiattach"
	if s.Driver() == cloud.EBS {
		spec.Type, spec.IOPS = "io2", 100
	}
	disk, first, second := s.create(spec), s.instance(), s.instance()
	if !disk.MultiAttach {
		s.Errorf("asked for %+v, got %+v", spec, disk)
	}
	s.must(s.attach(disk.ID, first))
	s.awaitHolders(disk.ID, first)
	s.must(s.attach(disk.ID, second))
	s.awaitHolders(disk.ID, first, second)
	s.wantKind("attaching it again", s.attach(disk.ID, first), cloud.InUse)

	s.must(s.Detach(s.Context(), disk.ID, first))
	s.awaitDisk(disk.ID, "to leave the first machine", func(d cloud.Disk) bool {
		if stateOn(d, second) != cloud.Attached {
			s.Fatalf("one machine's detach disturbed the other's attachment: %+v", d)
		}
		return stateOn(d, first) == ""
	})
	s.awaitHolders(disk.ID, second)
}

func stoppedMachine(s *suite) {
	disk, instance := s.createAttachedDisk()
	s.World.SetPower(string(instance), fakecloud.Stopped)
	s.awaitPower(instance, cloud.Off)
	s.awaitHolders(disk, instance)
	s.must(s.Detach(s.Context(), disk, instance))
	s.awaitHolders(disk)
	s.must(s.attach(disk, instance))
	s.awaitHolders(disk, instance)

	s.World.SetPower(string(instance), fakecloud.Running)
	s.awaitPower(instance, cloud.Running)
}

func startStamp(s *suite) {
	_, instance := s.createAttachedDisk()
	before := s.awaitPower(instance, cloud.Running).StartStamp
	time.Sleep(time.Second) // The clouds count whole seconds.
	s.World.SetPower(string(instance), fakecloud.Stopped)
	s.awaitPower(instance, cloud.Off)
	s.World.SetPower(string(instance), fakecloud.Running)
	// A stale reading may still be from before the stop.
	s.await(func() string {
		if stamp := s.awaitPower(instance, cloud.Running).StartStamp; !stamp.After(before) {
			return "the start stamp to pass " + before.String()
		}
		return ""
	})
}

func terminatedMachine(s *suite) {
	disk, instance := s.createAttachedDisk()
	s.World.SetPower(string(instance), fakecloud.Terminated)
	s.awaitPower(instance, cloud.Terminated)
	s.awaitHolders(disk)
	s.wantKind("detaching", s.Detach(s.Context(), disk, instance), cloud.NotAttached, cloud.InstanceNotFound)
	s.must(s.attach(disk, s.instance()))
}
