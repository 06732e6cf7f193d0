package conformance

import (
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/test/framework/fakecloud"
)

func whileCreating(s *suite) {
	spec, instance := s.spec(), s.instance()
	finish := s.injectFault(fakecloud.Stall, fakecloud.Create, cloud.DiskID(spec.Name))
	disk, err := s.CreateDisk(s.Context(), spec)
	s.must(err)
	s.awaitDisk(disk, "to be creating", func(d cloud.Disk) bool { return d.State == cloud.DiskCreating })
	s.wantFound(spec.Name, disk)
	s.wantKind("attaching", s.attach(disk, instance), cloud.Busy)
	s.wantKind("deleting", s.DeleteDisk(s.Context(), disk), cloud.Busy)

	finish()
	s.awaitDisk(disk, "to be ready", func(d cloud.Disk) bool { return d.State == cloud.DiskReady })
	s.must(s.attach(disk, instance))
}

func whileAttaching(s *suite) {
	disk, instance := s.create(s.spec()).ID, s.instance()
	finish := s.injectFault(fakecloud.Stall, fakecloud.Attach, disk)
	s.must(s.attach(disk, instance))
	wantUnderWay(s, disk, instance, cloud.Attaching)
	finish()
	s.awaitHolders(disk, instance)
}

func whileDetaching(s *suite) {
	disk, instance := s.createAttachedDisk()
	finish := s.injectFault(fakecloud.Stall, fakecloud.Detach, disk)
	s.must(s.Detach(s.Context(), disk, instance))
	wantUnderWay(s, disk, instance, cloud.Detaching)
	s.wantKind("attaching it again", s.attach(disk, instance), cloud.InUse)
	if err := s.Detach(s.Context(), disk, instance); err != nil {
		s.wantKind("detaching it again", err, cloud.Busy)
	}
	finish()
	s.awaitHolders(disk)
}

// wantUnderWay checks that an unfinished operation looks neither finished nor absent, even to a new process (P4).
func wantUnderWay(s *suite, disk cloud.DiskID, instance cloud.InstanceID, state cloud.AttachmentState) {
	s.Helper()
	if got := s.read(disk); stateOn(got, instance) != state {
		s.Errorf("want the disk %s, got %+v", state, got)
	}
	s.restart()
	if got := s.read(disk); stateOn(got, instance) != state && (stateOn(got, instance) != "" || !got.InTransit) {
		s.Errorf("after a restart, want the disk %s or in transit, got %+v", state, got)
	}
	s.wantKind("attaching it elsewhere", s.attach(disk, s.instance()), cloud.InUse)
	s.wantKind("deleting it", s.DeleteDisk(s.Context(), disk), cloud.InUse)
}

// createFailsLate checks a create that fails after it was accepted. On EC2 the disk disappears. On Cinder it stays in
// the error state until it is deleted.
func createFailsLate(s *suite) {
	spec := s.spec()
	s.injectFault(fakecloud.FailLate, fakecloud.Create, cloud.DiskID(spec.Name))
	disk, err := s.CreateDisk(s.Context(), spec)
	s.must(err)
	s.awaitDisk(disk, "to fail", func(d cloud.Disk) bool {
		if d.State == cloud.DiskReady {
			s.Fatalf("the disk looks usable: %+v", d)
		}
		return d.State == cloud.DiskFailed || d.ID == "" && s.Driver() == cloud.EBS
	})
	if s.Driver() == cloud.Cinder {
		s.must(s.DeleteDisk(s.Context(), disk))
		s.awaitDisk(disk, "to be gone", func(d cloud.Disk) bool { return d.ID == "" })
	}
}

func attachFailsLate(s *suite) {
	disk, instance := s.create(s.spec()).ID, s.instance()
	lift := s.injectFault(fakecloud.FailLate, fakecloud.Attach, disk)
	s.must(s.attach(disk, instance))
	s.awaitDisk(disk, "to be free again", func(d cloud.Disk) bool {
		if stateOn(d, instance) == cloud.Attached {
			s.Fatalf("the disk looks attached: %+v", d)
		}
		return len(d.Attachments) == 0 && !d.InTransit
	})
	lift()
	s.must(s.attach(disk, instance))
	s.awaitHolders(disk, instance)
}

func detachFailsLate(s *suite) {
	disk, instance := s.createAttachedDisk()
	lift := s.injectFault(fakecloud.FailLate, fakecloud.Detach, disk)
	s.must(s.Detach(s.Context(), disk, instance))
	s.awaitHolders(disk, instance)
	lift()
	s.must(s.Detach(s.Context(), disk, instance))
	s.awaitHolders(disk)
}

// lostReplies drops the reply to every attempt, so a provider that repeats a create leaves more than one disk.
func lostReplies(s *suite) {
	spec, instance := s.spec(), s.instance()
	s.injectFault(fakecloud.LoseReply, fakecloud.Create, cloud.DiskID(spec.Name))
	_, err := s.CreateDisk(s.Context(), spec)
	s.wantKind("creating", err, cloud.Unclear)
	found, err := s.FindDisks(s.Context(), spec.Name)
	s.must(err)
	if len(found) != 1 {
		s.Fatalf("one create left the disks %+v", found)
	}
	disk := s.awaitDisk(found[0].ID, "to be ready", func(d cloud.Disk) bool { return d.State == cloud.DiskReady }).ID

	for _, op := range []fakecloud.Op{fakecloud.Attach, fakecloud.Detach, fakecloud.Delete} {
		s.injectFault(fakecloud.LoseReply, op, disk)
	}
	s.wantKind("attaching", s.attach(disk, instance), cloud.Unclear)
	s.awaitHolders(disk, instance)
	s.wantKind("detaching", s.Detach(s.Context(), disk, instance), cloud.Unclear)
	s.awaitHolders(disk)
	s.wantKind("deleting", s.DeleteDisk(s.Context(), disk), cloud.Unclear)
	s.awaitDisk(disk, "to be gone", func(d cloud.Disk) bool { return d.ID == "" })
}

// refusedCalls checks that each call reports the fault as the given kind of error. In particular, a failed read must
// not look like a missing disk.
func refusedCalls(effect fakecloud.Effect, kind cloud.Kind) func(*suite) {
	return func(s *suite) {
		spec := s.spec()
		disk, instance := s.createAttachedDisk()
		s.injectFault(effect, fakecloud.Create, cloud.DiskID(spec.Name))
		for _, op := range []fakecloud.Op{fakecloud.Attach, fakecloud.Detach, fakecloud.Delete, fakecloud.ReadDisks} {
			s.injectFault(effect, op, disk)
		}
		_, err := s.CreateDisk(s.Context(), spec)
		s.wantKind("creating", err, kind)
		s.wantKind("attaching", s.attach(disk, instance), kind)
		s.wantKind("detaching", s.Detach(s.Context(), disk, instance), kind)
		s.wantKind("deleting", s.DeleteDisk(s.Context(), disk), kind)
		_, err = s.Disks(s.Context(), []cloud.DiskID{disk})
		s.wantKind("reading", err, kind)
	}
}
