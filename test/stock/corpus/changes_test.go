//go:build real

package corpus_test

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakenode"
	"moorage.dev/moorage/test/stock"
)

func (s stage) attributes(claim *corev1.PersistentVolumeClaim, driver string, parameters map[string]string) string {
	if parameters != nil {
		s.Create(&storagev1.VolumeAttributesClass{
			ObjectMeta: metav1.ObjectMeta{Name: s.Name("gold")}, DriverName: driver, Parameters: parameters,
		})
	}
	s.Update(claim, func() { claim.Spec.VolumeAttributesClassName = new(s.Name("gold")) })
	return "pvc/" + claim.Name
}

func (s stage) grownOnTheController(claim *corev1.PersistentVolumeClaim) {
	s.change(claim, sized("20Gi"))
	s.WaitEvent(claim, "FileSystemResizeRequired")
}

var changeStates = map[string]state{
	"the cloud refuses a size": {reason: "VolumeResizeFailed", says: "InvalidParameter", build: func(s stage) string {
		claim, _ := s.disk()
		s.change(claim, sized("500Ti"))
		return "pvc/data"
	}},
	"no resizer runs": {reason: "Resizing", says: "no resizer", build: func(s stage) string {
		claim, _ := s.foreign(served, s.class(of(served)))
		s.change(claim, sized("20Gi"))
		return "pvc/data"
	}},
	// longhorn/longhorn#2749. The test plays that driver's resizer.
	"a driver that resizes only offline": {
		reason: "VolumeResizeFailed", says: "Invalid volume state attached", build: func(s stage) string {
			claim, _ := s.foreign(served, s.class(of(served)))
			s.running("app")
			s.change(claim, sized("20Gi"))
			s.event(claim, "PersistentVolumeClaim", corev1.EventTypeWarning, "VolumeResizeFailed",
				"code = FailedPrecondition desc = Invalid volume state attached for expansion")
			return "pod/app"
		},
	},
	// democratic-csi/democratic-csi#558
	"a mounted filesystem that never grows": {
		reason: "Resizing", says: "the kubelet has not grown", build: func(s stage) string {
			claim, _ := s.disk()
			s.running("app")
			s.grownOnTheController(claim)
			return "pvc/data"
		},
	},
	"the kubelet cannot grow a filesystem": {reason: "VolumeResizeFailed", says: "e2fsck", build: func(s stage) string {
		claim, _ := s.disk()
		s.grownOnTheController(claim)
		s.UpdateStatus(claim, func() {
			claim.Status.Conditions = append(claim.Status.Conditions, corev1.PersistentVolumeClaimCondition{
				Type: corev1.PersistentVolumeClaimNodeResizeError, Status: corev1.ConditionTrue,
				Message: "resize2fs: Please run e2fsck first",
			})
		})
		return "pvc/data"
	}},
	"an attributes class that does not exist": {
		reason: "VolumeModifyFailed", says: "no such class", remedy: byCommand, build: func(s stage) string {
			claim, _ := s.disk()
			return s.attributes(claim, "", nil)
		},
	},
	"an attribute that the driver refuses": {
		reason: "VolumeModifyFailed", says: "(?i)iops", remedy: byCommand, build: func(s stage) string {
			claim, _ := s.disk()
			return s.attributes(claim, s.Cloud.Driver(), map[string]string{"iops": "many"})
		},
	},
	"attributes for a driver that has none": {
		reason: "VolumeModify", says: "no resizer", remedy: byCommand, build: func(s stage) string {
			claim, _ := s.foreign(served, s.Namespace)
			return s.attributes(claim, served, map[string]string{"speed": "high"})
		},
	},
}

func (s stage) heldByFinishedPod(claim *corev1.PersistentVolumeClaim) string {
	pod := s.running("job")
	s.Must(s.Nodes.Finish(pod, 0))
	s.WaitPod(pod, corev1.PodSucceeded)
	s.Delete(claim)
	return "pvc/" + claim.Name
}

var deletionStates = map[string]state{
	"a claim in use is deleted": {
		reason: "DataGoesWithPod", says: "erased as soon as that pod goes", remedy: byCommand, then: "ClaimInUse",
		build: func(s stage) string {
			claim, _ := s.disk()
			s.running("app")
			s.Delete(claim)
			return "pod/app"
		},
	},
	"a finished pod keeps a claim whose data stays": {
		reason: "HeldByFinishedPod", says: `"job"`, remedy: byCommand, build: func(s stage) string {
			claim, _ := s.share()
			return s.heldByFinishedPod(claim)
		},
	},
	"a finished pod keeps a claim whose data goes": {
		reason: "HeldByFinishedPod", says: `"job"`, remedy: atRisk, build: func(s stage) string {
			claim, _ := s.disk()
			return s.heldByFinishedPod(claim)
		},
	},
	// kubernetes-csi/external-snapshotter#1305
	"a snapshot that was never taken keeps its claim": {
		reason: "FinalizerRemains", says: `pvc-as-source-protection.*snapshot controller.*"broken"`, remedy: byCommand,
		build: func(s stage) string {
			claim, _ := s.disk(retaining)
			s.WaitEvent(s.snapshot("broken", claim, "missing"), "GetSnapshotClassFailed")
			stock.WaitReady(s.Bed, s.snapshot("good", claim, "default"))
			s.Delete(claim)
			return "pvc/data"
		},
	},
	// kubernetes/kubernetes#93457
	"a StatefulSet's claim is kept by a backup tool": {
		reason: "FinalizerRemains", says: "the controller of backup.example.com", remedy: atRisk,
		build: func(s stage) string {
			set := s.withTemplate(s.class())
			claim := s.claim(set.Spec.VolumeClaimTemplates[0].Name+"-db-0", s.Name("class"))
			s.addFinalizer(claim, "backup.example.com/pending")
			s.Delete(claim)
			s.Create(set)
			return "sts/db"
		},
	},
	"a bound volume is deleted": {reason: "FinalizerRemains", says: "pv-protection", build: func(s stage) string {
		_, pv := s.share()
		s.Delete(pv)
		return "pv/" + pv.Name
	}},
	// kubernetes-csi/external-attacher#217
	"an attacher leaves its finalizer": {
		reason: "FinalizerRemains", says: "attached nowhere", remedy: byCommand, build: func(s stage) string {
			pv := s.released("data", s.CSIVolume("v", "10Gi", s.Namespace, unserved))
			s.addFinalizer(pv, "external-attacher/idle-example-com")
			s.Delete(pv)
			return "pv/" + pv.Name
		},
	},
	// kubernetes/cloud-provider-openstack#944
	"a detach that fails keeps a deleted volume": {
		reason: "FailedDetachVolume", says: "UnauthorizedOperation", build: func(s stage) string {
			claim, pv := s.disk()
			s.fault(fakecloud.Detach, pv.Spec.CSI.VolumeHandle, fakecloud.Deny)
			s.Delete(s.running("app"), claim, pv)
			return "pv/" + pv.Name
		},
	},
	// longhorn/longhorn#2519
	"an attachment outlives its volume": {
		reason: "FailedDetachVolume", says: "no longer exists", remedy: atRisk, build: func(s stage) string {
			va := &storagev1.VolumeAttachment{
				ObjectMeta: metav1.ObjectMeta{
					Name: fakenode.AttachmentName(unserved, "lun", s.node), Finalizers: []string{"external-attacher/idle-example-com"},
				},
				Spec: storagev1.VolumeAttachmentSpec{
					Attacher: unserved, NodeName: s.node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new("gone")},
				},
			}
			s.Create(va)
			s.Delete(va)
			return "node/" + s.node
		},
	},
	"a released volume whose provisioner is gone": {
		reason: "DeletingDisk", says: "its provisioner", build: func(s stage) string {
			pv := s.CSIVolume("v", "10Gi", s.Namespace, unserved)
			pv.Annotations = map[string]string{storagehelpers.AnnDynamicallyProvisioned: unserved}
			pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
			return "pv/" + s.released("data", pv).Name
		},
	},
	"the cloud denies a deletion": {
		reason: "VolumeFailedDelete", says: "UnauthorizedOperation", build: func(s stage) string {
			claim, pv := s.disk()
			s.fault(fakecloud.Delete, pv.Spec.CSI.VolumeHandle, fakecloud.Deny)
			s.Delete(claim)
			return "pv/" + pv.Name
		},
	},
}
