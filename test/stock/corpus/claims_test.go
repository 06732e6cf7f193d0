//go:build real

package corpus_test

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/test/framework/fakecloud"
)

const noProvisioner = "kubernetes.io/no-provisioner"

var claimStates = map[string]state{
	"a class that does not exist": {reason: "StorageClassMissing", says: `"gp4"`, build: func(s stage) string {
		return "pvc/" + s.claim("data", "gp4").Name
	}},
	"no class, and no default": {reason: "FailedBinding", says: "without a class", build: func(s stage) string {
		// With a single class in the cluster, a command would fix it.
		s.Create(s.DelayedClass("one"), s.DelayedClass("other"))
		return "pvc/" + s.claim("data", "", func(c *corev1.PersistentVolumeClaim) {
			c.Spec.StorageClassName, c.Spec.VolumeMode = nil, new(corev1.PersistentVolumeBlock)
		}).Name
	}},
	"the only volume is too small": {reason: "FailedBinding", says: `-small" holds 5Gi`, build: func(s stage) string {
		s.Create(s.NFSVolume("small", "5Gi", ""))
		return "pvc/" + s.claim("data", "").Name
	}},
	// kubernetes-sigs/sig-storage-local-static-provisioner#424
	"one local volume is 10G, and one Released": {
		reason: "FailedBinding", says: `10G \(9.31Gi\).* is Released`, remedy: atRisk, build: func(s stage) string {
			class := s.class(of(noProvisioner))
			s.released("earlier", s.HostPathVolume("used", "10Gi", class, s.node))
			s.Create(s.HostPathVolume("decimal", "10G", class, s.node), s.pod("app", s.claim("data", class).Name))
			return "pod/app"
		},
	},
	"a named volume that does not exist": {
		reason: "FailedBinding", says: `"nowhere", which does not exist`, build: func(s stage) string {
			return "pvc/" + s.claim("data", "", naming("nowhere")).Name
		},
	},
	"a named volume of another mode": {reason: "VolumeMismatch", says: "volumeMode", build: func(s stage) string {
		pv := s.NFSVolume("v", "10Gi", s.Namespace)
		s.Create(pv)
		return "pvc/" + s.claim("data", s.Namespace, naming(pv.Name), raw).Name
	}},
	"a named volume of another claim": {reason: "VolumeTaken", says: "for another claim", build: func(s stage) string {
		_, pv := s.share()
		return "pvc/" + s.claim("second", s.Namespace, naming(pv.Name)).Name
	}},
	"a retained volume and its claim's successor": {
		reason: "VolumeRetained", says: "earlier claim", remedy: byCommand, build: func(s stage) string {
			s.released("data", s.NFSVolume("v", "10Gi", s.Namespace))
			return "pvc/" + s.claim("data", s.Namespace).Name
		},
	},
	"a volume that was removed by force": {reason: "ClaimLost", says: "has lost its volume", build: func(s stage) string {
		_, pv := s.share()
		s.Delete(pv)
		s.Update(pv, func() { pv.Finalizers = nil })
		return "pvc/data"
	}},
	"a claim and a volume that were exported and applied": {
		reason: "ClaimMisbound", says: "UID of an earlier claim", remedy: byCommand, build: func(s stage) string {
			pv := s.NFSVolume("v", "10Gi", s.Namespace)
			pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: s.Namespace, Name: "data", UID: "of-another-cluster"}
			s.Create(pv)
			s.claim("data", s.Namespace, naming(pv.Name), func(c *corev1.PersistentVolumeClaim) {
				c.Annotations = map[string]string{storagehelpers.AnnBindCompleted: "yes"}
			})
			return "pvc/data"
		},
	},
	"a provisioner that is not installed": {reason: "ExternalProvisioning", says: unserved, build: func(s stage) string {
		return "pvc/" + s.claim("data", s.class(of(unserved)), selected(s.node)).Name
	}},
	"the class has come, and its provisioner has not": {
		reason: "ExternalProvisioning", says: unserved, build: func(s stage) string {
			s.WaitEvent(s.claim("data", s.Name("class"), selected(s.node)), "ProvisioningFailed", "not found")
			s.class(of(unserved))
			return "pvc/data"
		},
	},
	"a misspelt parameter": {reason: "ProvisioningFailed", says: "encryption", build: func(s stage) string {
		return "pvc/" + s.claim("data", s.class(with("encryption", "true")), selected(s.node)).Name
	}},
	"a disabled KMS key": {reason: "ProvisioningFailed", says: "KMS|available|NotFound", build: func(s stage) string {
		s.ec2().SetKeyDisabled("alias/revoked", true)
		class := s.class(func(c *storagev1.StorageClass) {
			c.Parameters = map[string]string{"encrypted": "true", "kmsKeyId": "alias/revoked"}
		})
		claim := s.claim("data", class, selected(s.node))
		s.WaitEvent(claim, "ProvisioningFailed")
		for range 5 { // Also between two tries.
			var report diagnosis.Report
			s.run(&report, "explain", "pvc/data")
			if s.moorage && !strings.Contains(report.Verdict.Cause+report.Verdict.CloudError, "alias/revoked") {
				s.t.Errorf("at one moment the verdict is %+v", report.Verdict)
			}
		}
		return "pvc/data"
	}},
	"the cloud denies a creation": {
		reason: "ProvisioningFailed", says: "UnauthorizedOperation", build: func(s stage) string {
			claim := s.claim("data", s.class())
			s.fault(fakecloud.Create, "pvc-"+string(claim.UID), fakecloud.Deny)
			s.change(claim, selected(s.node))
			return "pvc/data"
		},
	},
	// kubernetes/kubernetes#100485
	"a selected node that is gone": {
		reason: "SelectedNodeGone", says: "scaled-away", remedy: byCommand, build: func(s stage) string {
			return "pvc/" + s.claim("data", s.class(of(unserved)), selected("scaled-away")).Name
		},
	},
	"a delayed claim, and a pod with nodeName": {
		reason: "SchedulerBypassed", says: "nodeName", remedy: byCommand, build: func(s stage) string {
			s.Create(s.PodOn(s.node, "app", s.claim("data", s.class()).Name))
			return "pod/app"
		},
	},
}
