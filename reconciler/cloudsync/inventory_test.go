package cloudsync

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/ebs"
	"moorage.dev/moorage/internal/cloud/poll"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/records/drift"
	"moorage.dev/moorage/reconciler/duty"
	"moorage.dev/moorage/test/framework/conformance"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
)

const zone = "us-east-1a"

// site is a cluster with one node, on a fake EC2.
type site struct {
	*driftWatch
	t       *testing.T
	fake    *ec2.Cloud
	machine string
}

func newSite(t *testing.T) site {
	fake := ec2.New()
	t.Cleanup(fake.Close)
	conformance.SetEnv(t, fake.Env())
	provider, err := ebs.New(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	machine, settings, poller := fake.AddInstance(zone), config.Defaults("own"), poll.New(provider)
	settings.ClusterID, settings.Attacher.DriftInterval = "prod", 10*time.Millisecond
	ctx, stop := context.WithCancel(t.Context())
	var polling sync.WaitGroup
	polling.Go(func() { _ = poller.Start(ctx) })
	t.Cleanup(func() {
		stop()
		polling.Wait()
	})
	api := &cache.API{Cluster: cache.New(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n"}}, &storagev1.CSINode{
		ObjectMeta: metav1.ObjectMeta{Name: "n"},
		Spec:       storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: string(cloud.EBS), NodeID: machine}}},
	})}
	env := duty.Env{Env: engine.Env{API: api, Cloud: provider, Poller: poller}, Settings: settings}
	return site{&driftWatch{Env: env}, t, fake, machine}
}

// attachedDisk adds a disk that the cloud and the cluster both have on the node.
func (s site) attachedDisk(change func(*corev1.PersistentVolume, *storagev1.VolumeAttachment)) cloud.DiskID {
	id := s.fake.AddDisk(zone, 1, nil)
	s.fake.AttachOutOfBand(id, s.machine)
	actual, _ := s.fake.Disk(id)
	pv, va := pvOf(id), attachedTo(s.machine)
	pv.Name, va.Name, va.Spec.Source.PersistentVolumeName = id, id, &id
	va.Status.AttachmentMetadata["devicePath"] = actual.Attachments[0].Device
	change(pv, va)
	s.API.Put(pv)
	s.API.Put(va)
	return cloud.DiskID(id)
}

func (s site) orphan() cloud.DiskID {
	tags := map[string]string{"kubernetes.io/cluster/prod": "owned", "CSIVolumeName": "pvc-1"}
	return cloud.DiskID(s.fake.AddDisk(zone, 1, tags))
}

func (s site) compareOnce() (inventory, comparison) {
	seen := s.readInventory(s.t.Context())
	result := compare(s.API.Cluster, ebs.Traits, seen, true)
	s.history = s.history.addComparison(result, seen, time.Now())
	return seen, result
}

func unchanged(*corev1.PersistentVolume, *storagev1.VolumeAttachment) {}

func TestALargeClusterSkipsOnlyTheDisksThatAreInPlace(t *testing.T) {
	s := newSite(t)
	inPlace, detached := s.attachedDisk(unchanged), s.attachedDisk(unchanged)
	moved := s.attachedDisk(func(_ *corev1.PersistentVolume, va *storagev1.VolumeAttachment) {
		va.Status.AttachmentMetadata["devicePath"] = "/dev/earlier"
	})
	shared := s.attachedDisk(func(pv *corev1.PersistentVolume, _ *storagev1.VolumeAttachment) {
		pv.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
		pv.Spec.VolumeMode = new(corev1.PersistentVolumeBlock)
	})
	stays, goes := s.orphan(), s.orphan()
	s.compareOnce()
	if seen, _ := s.compareOnce(); !slices.Contains(seen.asked, inPlace) {
		t.Error("a small cluster has skipped a disk")
	}

	s.disksAtFullRead = largeCluster + 1
	s.fake.DetachOutOfBand(string(detached), s.machine)
	s.fake.RemoveDisk(string(goes))
	later := s.orphan()
	seen, result := s.compareOnce()
	if want := slices.Sorted(slices.Values([]cloud.DiskID{detached, moved, shared})); !slices.Equal(seen.asked, want) {
		t.Errorf("it read %q, want %q", seen.asked, want)
	}
	if len(result.findings) != 1 || result.findings[0].Kind != drift.Detached || len(result.suspect) != 2 {
		t.Errorf("it found %+v, and suspects %v", result.findings, result.suspect)
	}
	if orphans := confirmed(s.history.orphans); len(orphans) != 1 || orphans[0].Disk != stays {
		t.Errorf("the orphans are %+v, want only %s", orphans, stays)
	}

	s.lastFullRead = s.lastFullRead.Add(-fullReadEvery)
	if seen, _ := s.compareOnce(); !slices.Contains(seen.asked, inPlace) || !slices.Contains(seen.tagged, later) {
		t.Errorf("the next full comparison read %q and listed %q", seen.asked, seen.tagged)
	}
}
