package founding

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/test/framework/bed"
)

// NodeStatus runs a pod on a claim whose only class hint is the alpha annotation. It then removes the disk from the
// Node's volumesAttached, and checks that the entry is restored.
func NodeStatus(s Stage) {
	claim := s.alphaClaim("1Gi", "bar")
	_, disk := s.provision(claim)
	pod := s.pod("app", claim)
	took := s.startPod(pod)
	s.expectHeldBy(pod.Spec.NodeName, disk)
	s.Note("the pod runs on %s after %s: the disk is in-use, and the node's status says so", pod.Spec.NodeName, took)
	s.expectEntryRestored(pod.Spec.NodeName, disk)

	// A pod on that node starts only if the kubelet finds the repaired entry under the name that it expects.
	second := s.pod("second", claim)
	second.Spec.NodeName = pod.Spec.NodeName
	s.startPod(second)
}

// LegacyHandle runs a pod on an in-tree EBS PV whose volume ID has the format of 2016: aws://ZONE/ID.
func LegacyHandle(s Stage) {
	disk := s.Cloud.AddDisk(bed.ZoneB, 1, nil)
	source := &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: "aws://" + bed.ZoneB + "/" + disk, FSType: "ext4"}
	pv := s.Volume("legacy", "1Gi", "", corev1.PersistentVolumeSource{AWSElasticBlockStore: source})
	pod := s.pod("legacy", s.bindNewClaim(pv, "legacy"))
	took := s.startPod(pod)
	s.expectHeldBy(pod.Spec.NodeName, disk)
	s.Note("a pod on the handle %s runs on %s after %s", source.VolumeID, pod.Spec.NodeName, took)
	s.expectEntryRestored(pod.Spec.NodeName, disk)
	s.Delete(pod)
	s.waitFree(pv, disk)
}

func (s Stage) alphaClaim(size, hint string) *corev1.PersistentVolumeClaim {
	claim := s.Claim("data", size, "")
	claim.Spec.StorageClassName = nil
	claim.Annotations = map[string]string{"volume.alpha.kubernetes.io/storage-class": hint}
	s.Note("creating a %s claim whose only class hint is the alpha annotation %q", size, hint)
	return claim
}

func (s Stage) expectEntryRestored(name, disk string) {
	s.T().Helper()
	node := s.Node(name)
	s.UpdateStatus(node, func() {
		node.Status.VolumesAttached = slices.DeleteFunc(node.Status.VolumesAttached, entryOf(disk))
	})
	lost := time.Now()
	s.WaitFor(node, "to list disk "+disk+" again",
		func() bool { return slices.ContainsFunc(node.Status.VolumesAttached, entryOf(disk)) })
	s.Note("the disk was wiped from the node's status, and is back after %s", since(lost))
}
