package attacher_test

import (
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/records/drift"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakecloud/openstack"
	"moorage.dev/moorage/test/framework/fakenode"
)

// administrator is what both fakes let a test do behind the cluster's back.
type administrator interface {
	DetachOutOfBand(disk, instance string)
	RemoveDisk(id string)
}

func (s *stage) detachOutOfBand(d disk, instance string) {
	s.Cloud.(administrator).DetachOutOfBand(d.id, instance)
}

// otherAttaches is the call of another attacher, or of an administrator. The account's rate limit is shared.
func (s *stage) otherAttaches(d disk, instance string) {
	s.t.Helper()
	s.Eventually("the cloud to accept an attach", func() error {
		_, err := s.other.Attach(s.t.Context(), cloud.DiskID(d.id), cloud.InstanceID(instance))
		return err
	})
}

func (s *stage) waitReport(what string, holds func(drift.Report) bool) {
	s.t.Helper()
	held := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: bed.SystemNamespace, Name: drift.ConfigMapName}}
	s.Eventually("the drift report "+what, func() error {
		if err := s.Refresh(held); err != nil {
			return err
		}
		report, err := drift.Decode(held.Data[drift.Key])
		if err == nil && !holds(report) {
			err = fmt.Errorf("it is %+v", report)
		}
		return err
	})
}

func found(kind drift.Kind, d disk) func(drift.Report) bool {
	return func(report drift.Report) bool {
		return slices.ContainsFunc(report.Findings,
			func(f drift.Finding) bool { return f.Kind == kind && f.Volume == d.pv.Name })
	}
}

func (s *stage) waitSlots(node *fakenode.Node, want int) {
	s.t.Helper()
	s.Eventually(fmt.Sprintf("node %s to have %d slots", node.Name, want), func() error {
		if got := s.Node(node.Name).Annotations[volume.AnnSlots(cloud.Driver(s.Cloud.Driver()))]; got != strconv.Itoa(want) {
			return fmt.Errorf("it has %q", got)
		}
		return nil
	})
}

func outOfBandDetach(s *stage) {
	from, to, kept, moved := s.node("from"), s.node("to"), s.disk("kept"), s.disk("moved")
	stays, leaves := s.pod("stays", from, kept), s.pod("leaves", from, moved)
	s.WaitRunning(stays, leaves)
	s.detachOutOfBand(kept, from.Instance)
	s.detachOutOfBand(moved, from.Instance)
	s.Delete(leaves)
	s.running("arrives", to, moved)

	s.WaitEvent(stays, "DiskDetachedOutside")
	s.Eventually("the disk to be back", s.on(kept, from.Instance, true))
	s.running("joins", from, kept) // It mounts only if the record names the new device.
}

func heldOutside(s *stage) {
	node, d, outsider := s.node("n"), s.disk("data"), s.Cloud.AddInstance(bed.ZoneA)
	s.otherAttaches(d, outsider)
	pod := s.pod("app", node, d)
	s.waitError(s.attachment(d, node), outsider, "never detaches")
	s.waitReport("to name the outside machine", found(drift.HeldOutside, d))
	s.WaitEvent(d.pv, "DiskHeldOutside", outsider)
	s.Must(s.on(d, outsider, true)())

	s.detachOutOfBand(d, outsider)
	s.WaitRunning(pod)
	s.waitReport("to drop the finding", func(r drift.Report) bool { return !found(drift.HeldOutside, d)(r) })
}

func zoneFilledIn(s *stage) {
	pv := s.DiskVolume("data", "1Gi", s.Namespace, bed.ZoneB)
	pv.Spec.NodeAffinity = nil
	s.Create(pv)
	s.WaitFor(pv, "to get its zone", func() bool { return pv.Annotations[volume.AnnZone] == bed.ZoneB })
}

func orphansAndVanished(s *stage) {
	tags := func(cluster string) map[string]string {
		return map[string]string{
			"kubernetes.io/cluster/" + cluster: "owned", "cinder.csi.openstack.org/cluster": cluster, "CSIVolumeName": "pvc-old",
		}
	}
	orphan := s.Cloud.AddDisk(bed.ZoneA, 7, tags(bed.ClusterID))
	s.Cloud.AddDisk(bed.ZoneA, 1, tags("another"))
	s.disk("named", func(pv *corev1.PersistentVolume) {
		pv.Spec.CSI.VolumeHandle = s.Cloud.AddDisk(bed.ZoneA, 1, tags(bed.ClusterID))
	})
	lost := s.disk("lost")
	s.Cloud.(administrator).RemoveDisk(lost.id)

	s.waitReport("to have the orphan and the loss", func(r drift.Report) bool {
		return found(drift.Vanished, lost)(r) && len(r.Orphans) == 1 && string(r.Orphans[0].Disk) == orphan &&
			r.Orphans[0].SizeGiB == 7 && !r.Orphans[0].Created.IsZero()
	})
	s.WaitEvent(lost.pv, "DiskVanished")
	if _, exists := s.Cloud.Disk(orphan); !exists {
		s.t.Error("the orphan was deleted")
	}
	for _, metric := range [][]string{
		{"moorage_orphan_bytes"}, {"moorage_drift_findings", `kind="Vanished"`},
		{"moorage_cloud_calls_total", `operation="list-disks"`, `result="OK"`},
	} {
		if value, err := s.Moorage.Metric(metric[0], metric[1:]...); err != nil || value == 0 {
			s.t.Errorf("%q is %v (%v)", metric, value, err)
		}
	}
}

func interfaces(s *stage) {
	fake := s.Cloud.(*ec2.Cloud)
	instance := fake.AddInstanceOfType(bed.ZoneA, ec2.InstanceType{Name: "t.small", Slots: 4})
	node := s.AddNode(fakenode.Spec{Name: s.Name("n"), Zone: bed.ZoneA, Instance: instance})
	s.waitSlots(node, 3)
	fake.SetInterfaces(instance, 2)
	s.waitSlots(node, 2)
	fake.SetHiddenSlots(instance, 1)
	fillsUp(s, node)
}

func fullServer(s *stage) {
	s.Cloud.(*openstack.Cloud).Configure(func(settings *openstack.Settings) { settings.MaxDisks = 1 })
	defer s.Cloud.(*openstack.Cloud).Configure(func(settings *openstack.Settings) { settings.MaxDisks = 0 })
	fillsUp(s, s.node("n"))
}

// fillsUp takes a node that really has one slot.
func fillsUp(s *stage, node *fakenode.Node) {
	first, extra := s.running("first", node, s.disk("first")), s.disk("extra")
	second := s.pod("second", node, extra)
	s.waitError(s.attachment(extra, node), "no free slot", "(request ")
	s.waitSlots(node, 1)
	s.Delete(first)
	s.WaitRunning(second)
}
