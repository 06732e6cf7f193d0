//go:build real

package openstack

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakenode"
	"moorage.dev/moorage/test/framework/founding"
	"moorage.dev/moorage/test/framework/outage"
)

// TestProduct runs the built binary with a real control plane and fake nodes, each of which is a server in Nova.
func TestProduct(t *testing.T) {
	observed := observe(connect(t))
	shared := bed.Start(t, bed.Options{Cloud: observed, Nodes: []fakenode.Spec{
		{Name: "a1", Zone: "az1"}, {Name: "a2", Zone: "az1"}, {Name: "b1", Zone: "az2"},
	}, Flags: []string{"--duties=bind,recycle,provision,attach,failover,fence", "--fence-after=20s"}})
	shared.Create(&storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: founding.Class}, Provisioner: shared.Cloud.Driver(),
	})

	// This one stops a compute service, so it runs before the others.
	t.Run("ServerDeletedOnADeadHost", func(t *testing.T) {
		outage.Site{Bed: shared.For(t), Zone: "az2"}.DeleteOnDeadHost(deadHost{observed, "az2"}, true)
	})
	for name, play := range map[string]func(founding.Stage){
		"StartsOnFirstTry":             func(s founding.Stage) { founding.FirstStart(s, 5) },
		"NextPodDuringDetach":          nextPodDuringDetach,
		"DiskLivesAndDiesWithItsClaim": diskLivesWithItsClaim,
		"HungMachineIsFenced":          hungMachineIsFenced,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			play(founding.On(shared, t))
		})
	}
}

// nextPodDuringDetach holds each detach in Nova's hypervisor until the next pod is there.
func nextPodDuringDetach(s founding.Stage) {
	pv, claim := s.DiskVolume("disk", "1Gi", s.Namespace, "az1"), s.Claim("data", "1Gi", s.Namespace)
	disk := pv.Spec.CSI.VolumeHandle
	s.Create(pv, claim)
	s.WaitBound(claim)
	holder := s.PodOn("a1", "first", claim.Name)
	s.Create(holder)
	s.WaitRunning(holder)

	for _, next := range []*corev1.Pod{s.PodOn("a1", "same-node", claim.Name), s.PodOn("a2", "other-node", claim.Name)} {
		lift := s.Cloud.Inject(fakecloud.Fault{
			Call: fakecloud.Call{Op: fakecloud.Detach, Disk: disk}, Effect: fakecloud.Stall,
		})
		s.Delete(holder)
		s.WaitDisk(disk, "detaching")
		s.Create(next)
		s.WaitEvent(next, disk)
		lift()
		s.WaitRunning(next)
		held, _ := s.Cloud.Disk(disk)
		if len(held.Attachments) != 1 || held.Attachments[0].Instance != s.Nodes.Node(next.Spec.NodeName).Instance {
			s.T().Fatalf("pod %s runs, and its disk is %+v", next.Name, held)
		}
		if warnings := s.Warnings(next); len(warnings) > 0 {
			s.T().Errorf("pod %s has the Warnings %q", next.Name, warnings)
		}
		holder = next
	}
}

func diskLivesWithItsClaim(s founding.Stage) {
	class := s.DelayedClass("delayed")
	claim := s.Claim("data", "2Gi", class.Name)
	pod := s.Pod("app", claim.Name)
	pod.Spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: "az2"}
	s.Create(class, claim, pod)
	s.WaitRunning(pod)
	pv := s.WaitBound(claim)
	disk, _ := s.Cloud.Disk(pv.Spec.CSI.VolumeHandle)
	if disk.Zone != "az2" || disk.SizeGiB != 2 || disk.Name != pv.Name || disk.Status != "in-use" ||
		disk.Tags["cinder.csi.openstack.org/cluster"] != bed.ClusterID {
		s.T().Errorf("volume %s is on the disk %+v", pv.Name, disk)
	}
	s.Delete(claim, pod)
	s.WaitGone(pv)
	s.WaitDisk(disk.ID, "")
}

// hungMachineIsFenced adopts a disk too. Its node takes no other test's pod.
func hungMachineIsFenced(s founding.Stage) {
	hung := s.AddNode(fakenode.Spec{
		Name: "hung", Zone: "az1", Taints: []corev1.Taint{{Key: "example.com/hangs", Effect: corev1.TaintEffectNoSchedule}},
	})
	disk := s.Cloud.AddDisk("az1", 1, nil)
	s.Expect(0, []string{"adopt", disk, "--to", s.Namespace + "/data", "--fs-type", "ext4"})
	first := s.PodOn(hung.Name, "first", "data")
	s.Create(first)
	s.WaitRunning(first)
	s.Must(hung.MarkUnreachable(s.T().Context(), time.Minute))
	s.WaitGone(first)
	next := s.PodOn("a1", "next", "data")
	s.Create(next)
	s.WaitRunning(next)
	if s.Cloud.Power(hung.Instance) != fakecloud.Stopped {
		s.T().Errorf("the disk has moved, and the server is %s", s.Cloud.Power(hung.Instance))
	}
}
