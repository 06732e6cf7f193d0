package provision_test

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/test/framework/fakecloud"
)

func deleteAfterDetach(s stage) {
	claim, pv := s.boundClaim("data")
	disk := pv.Spec.CSI.VolumeHandle
	pod := s.Pod("app", claim.Name)
	s.Create(pod)
	s.WaitRunning(pod)

	finish := s.Cloud.Inject(fakecloud.Fault{
		Call: fakecloud.Call{Op: fakecloud.Detach, Disk: disk}, Effect: fakecloud.Stall,
	})
	s.Delete(claim, pod)
	s.WaitEvent(pv, "DeletionWaits", "attached to node")
	s.keeps(disk)
	finish()
	s.leavesNothing(claim)
}

func copiedTags(s stage) {
	claim, pv := s.boundClaim("data")
	live, _ := s.Cloud.Disk(pv.Spec.CSI.VolumeHandle)
	restored := s.Cloud.AddDisk(live.Zone, live.SizeGiB, live.Tags)
	s.keeps(live.ID, restored)

	s.Delete(claim)
	s.WaitGone(pv)
	s.WaitDisk(live.ID, "")
	s.keeps(restored)
}

func volumeDeletedFirst(s stage) {
	claim, pv := s.boundClaim("data")
	s.Delete(pv)
	s.keeps(pv.Spec.CSI.VolumeHandle)
	s.Delete(claim)
	s.leavesNothing(claim)
}

func retainKeepsTheDisk(s stage) {
	claim, pv := s.boundClaim("data")
	s.Update(pv, func() { pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain })
	s.WaitFor(pv, "to lose stock's finalizer",
		func() bool { return !slices.Contains(pv.Finalizers, storagehelpers.PVDeletionProtectionFinalizer) })
	s.Delete(claim, pv)
	s.WaitGone(claim, pv)
	s.keeps(pv.Spec.CSI.VolumeHandle)
}

func refusedDelete(s stage) {
	claim, pv := s.boundClaim("data")
	lift := s.Cloud.Inject(fakecloud.Fault{
		Call: fakecloud.Call{Op: fakecloud.Delete, Disk: pv.Spec.CSI.VolumeHandle}, Effect: fakecloud.Deny,
	})
	s.Delete(claim)
	s.WaitEvent(pv, "VolumeFailedDelete", "(request ")
	s.Get(pv)
	lift()
	s.leavesNothing(claim)
}
