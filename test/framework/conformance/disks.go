package conformance

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"moorage.dev/moorage/internal/cloud"
)

func createReadDelete(s *suite) {
	spec := s.spec()
	spec.Zone = s.Zones[1]
	spec.Tags = map[string]string{"example.com/team": "data", "note": `a=b & "c" <d> 100% größer`}
	disk := s.create(spec)
	if disk.Zone != spec.Zone || disk.SizeGiB != spec.SizeGiB || disk.Status != "available" || disk.MultiAttach ||
		disk.InTransit || len(disk.Attachments) != 0 || time.Since(disk.Created).Abs() > 30*time.Minute {
		s.Errorf("asked for %+v, got %+v", spec, disk)
	}
	for key, want := range spec.Tags {
		if got := disk.Tags[key]; got != want {
			s.Errorf("tag %q is %q, want %q", key, got, want)
		}
	}
	s.wantFound(spec.Name, disk.ID)

	s.must(s.DeleteDisk(s.Context(), disk.ID))
	s.awaitDisk(disk.ID, "to be gone", func(d cloud.Disk) bool { return d.ID == "" })
	s.wantFound(spec.Name)
	s.wantKind("deleting it again", s.DeleteDisk(s.Context(), disk.ID), cloud.DiskNotFound)
}

func findIsExact(s *suite) {
	spec := s.spec()
	s.create(spec)
	prefix := spec.Name[:len(spec.Name)-1]
	for _, name := range []string{
		prefix, prefix + "*", prefix + "?", prefix + "%", strings.ToUpper(spec.Name), spec.Name + "&name=x",
	} {
		s.wantFound(name)
	}
}

func clusterDisks(s *suite) {
	cluster := s.spec().Name
	create := func(cluster string) cloud.DiskID {
		spec := s.spec()
		spec.Tags = map[string]string{"kubernetes.io/cluster/" + cluster: "owned"}
		if s.Driver() == cloud.Cinder {
			spec.Tags = map[string]string{"cinder.csi.openstack.org/cluster": cluster}
		}
		return s.create(spec).ID
	}
	ours := create(cluster)
	create(cluster + "-2")
	disks, err := s.ClusterDisks(s.Context(), cluster)
	s.must(err)
	if len(disks) != 1 || disks[0].ID != ours || disks[0].SizeGiB == 0 || disks[0].Created.IsZero() {
		s.Errorf("the cluster's disks are %+v, want only %s, with its size and age", disks, ours)
	}
}

// repeatedCreate shows why Moorage never simply repeats a create: only EC2 honours the idempotency token.
func repeatedCreate(s *suite) {
	spec := s.spec()
	first, second := s.create(spec).ID, s.create(spec).ID
	if s.Driver() == cloud.Cinder {
		s.wantFound(spec.Name, first, second)
		return
	}
	s.wantFound(spec.Name, first)
	spec.SizeGiB++
	_, err := s.CreateDisk(s.Context(), spec)
	s.wantKind("the token with another size", err, cloud.TokenSpent)
}

func refusedCreates(s *suite) {
	disk, _, snapshot := s.unknownIDs()
	refuse := func(what string, change func(*cloud.DiskSpec), kinds ...cloud.Kind) {
		spec := s.spec()
		change(&spec)
		_, err := s.CreateDisk(s.Context(), spec)
		s.wantKind(what, err, kinds...)
		s.wantFound(spec.Name)
	}
	refuse("an unknown type", func(d *cloud.DiskSpec) { d.Type = "floppy" }, cloud.Invalid)
	refuse("no size", func(d *cloud.DiskSpec) { d.SizeGiB = 0 }, cloud.Invalid)
	refuse("an overlong tag", func(d *cloud.DiskSpec) { d.Tags = map[string]string{"k": strings.Repeat("v", 300)} },
		cloud.Invalid)
	refuse("a missing snapshot", func(d *cloud.DiskSpec) { d.Snapshot = snapshot }, cloud.Invalid)
	refuse("a missing source", func(d *cloud.DiskSpec) { d.CloneOf = disk }, cloud.Invalid, cloud.DiskNotFound)
	if s.Driver() == cloud.Cinder {
		refuse("a zone that Cinder lacks", func(d *cloud.DiskSpec) { d.Zone = "compute-only" }, cloud.ZoneUnavailable)
	}
}

// batchWithBadIDs reads a batch that includes missing and malformed IDs. The batch is larger than a page on every
// target that paginates.
func batchWithBadIDs(s *suite) {
	var want []cloud.DiskID
	for range 12 {
		id, err := s.CreateDisk(s.Context(), s.spec())
		s.must(err)
		want = append(want, id)
	}
	held, holder := s.createAttachedDisk()
	want = append(want, held)
	slices.Sort(want)
	missingDisk, missingInstance, _ := s.unknownIDs()

	var disks []cloud.Disk
	s.await(func() string {
		var err error
		disks, err = s.Disks(s.Context(), append([]cloud.DiskID{missingDisk, "", "detail", "../servers", "*", held}, want...))
		if cloud.KindOf(err) == cloud.Unclear { // another case deleted the last row of a page
			return fmt.Sprint("a listing to succeed: ", err)
		}
		s.must(err)
		return ""
	})
	if got := idsOf(disks); !slices.Equal(got, want) {
		s.Errorf("read %q, want %q", got, want)
	}
	isHeldDisk := func(d cloud.Disk) bool { return d.ID == held && stateOn(d, holder) == cloud.Attached }
	if !slices.ContainsFunc(disks, isHeldDisk) {
		s.Errorf("the batch does not show %s attached to %s: %+v", held, holder, disks)
	}

	instances, err := s.Instances(s.Context(), []cloud.InstanceID{missingInstance, "", "detail", holder})
	s.must(err)
	if len(instances) != 1 || instances[0].ID != holder {
		s.Errorf("read the machines %+v, want only %s", instances, holder)
	}
}

func restore(s *suite) {
	snapshot := cloud.SnapshotID(s.World.AddSnapshot(string(s.create(s.spec()).ID)))
	checkCreateFromSource(s, func(d *cloud.DiskSpec) { d.Snapshot = snapshot })
}

func clone(s *suite) {
	source := s.create(s.spec()).ID
	checkCreateFromSource(s, func(d *cloud.DiskSpec) { d.CloneOf = source })
}

// checkCreateFromSource creates disks from a snapshot or another disk. The cloud must refuse a disk that is smaller
// than the source, which proves that the provider sent the source to the cloud.
func checkCreateFromSource(s *suite, setSource func(*cloud.DiskSpec)) {
	larger, smaller := s.spec(), s.spec()
	setSource(&larger)
	setSource(&smaller)
	larger.SizeGiB++
	smaller.SizeGiB--

	disk := s.create(larger)
	if disk.SizeGiB != larger.SizeGiB || disk.Zone != larger.Zone {
		s.Errorf("asked for %+v, got %+v", larger, disk)
	}
	s.wantFound(larger.Name, disk.ID)
	_, err := s.CreateDisk(s.Context(), smaller)
	s.wantKind("a disk smaller than its source", err, cloud.Invalid)
}

// deleteWithSnapshot checks that EBS deletes a disk that has a snapshot, and that Cinder refuses to.
func deleteWithSnapshot(s *suite) {
	disk := s.create(s.spec()).ID
	s.World.AddSnapshot(string(disk))
	err := s.DeleteDisk(s.Context(), disk)
	if s.Driver() == cloud.EBS {
		s.must(err)
		return
	}
	s.wantKind("deleting it", err, cloud.Busy)
	if got := s.read(disk); got.State != cloud.DiskReady {
		s.Errorf("after the refusal the disk is %+v", got)
	}
}
