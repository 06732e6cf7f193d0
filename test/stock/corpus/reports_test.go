//go:build real

package corpus_test

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakenode"
	"moorage.dev/moorage/test/stock"
)

const cinder, gce = "cinder.csi.openstack.org", "pd.csi.storage.gke.io"

func sharedByNodes(claim *corev1.PersistentVolumeClaim) {
	claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
}

// reportedStates are reduced from public reports in which the scheduler, a controller or a cloud fails.
var reportedStates = map[string]state{
	// freelawproject/courtlistener#3245
	"no node is left in the disk's zone": {
		says: "us-east-1c", advises: "us-east-1c|moorage move", remedy: anyRemedy, build: func(s stage) string {
			s.bind("data", s.DiskVolume("v", "10Gi", s.Namespace, "us-east-1c"))
			s.Create(s.statefulSet("data"))
			return "sts/db"
		},
	},
	// openebs/rawfile-localpv#25
	"a driver publishes no capacity": {
		says: "CSIStorageCapacity|(?i)(no|not) .*capacity", advises: `rawfile\.csi\.openebs\.io|(?i)storageCapacity`,
		remedy: anyRemedy, build: func(s stage) string {
			driver := s.install("rawfile.csi.openebs.io", attachless,
				func(spec *storagev1.CSIDriverSpec) { spec.StorageCapacity = new(true) })
			pod := s.pod("app", s.claim("data", s.class(of(driver))).Name)
			s.Create(pod)
			s.WaitEvent(pod, "did not have enough free storage")
			return "pod/app"
		},
	},
	// aws-samples/amazon-eks-machine-learning-with-terraform-and-kubeflow#22.
	// The selector keeps the other states' volumes out of the answer.
	"a static claim leaves out its volume's class": {
		says: `t\d+-efs && t\d+-class`, advises: `recreate claim "data" with storageClassName "t\d+-class"`,
		remedy: anyRemedy,
		build: func(s stage) string {
			driver := s.install("efs.csi.aws.com", attachless)
			pv := s.CSIVolume("efs", "10Gi", s.class(of(driver)), driver)
			pv.Labels = map[string]string{pool: s.Namespace}
			pv.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
			s.Create(pv)
			s.claim("data", "", sharedByNodes, func(claim *corev1.PersistentVolumeClaim) {
				claim.Spec.Selector = &metav1.LabelSelector{MatchLabels: pv.Labels}
			})
			s.Create(s.pod("app", "data"))
			return "pod/app"
		},
	},
	// kubernetes-sigs/aws-ebs-csi-driver#848
	"a tainted node has no EBS plugin": {
		says: `t\d+-tainted && (?i)plugin|driver`, advises: "(?i)tolerat|taint\\b", remedy: anyRemedy,
		build: func(s stage) string {
			node := s.AddNode(fakenode.Spec{
				Name: s.Name("tainted"), Zone: bed.ZoneA, NoCloudDriver: true, Labels: map[string]string{pool: s.Name("db")},
				Taints: []corev1.Taint{{Key: "dedicated", Value: "db", Effect: corev1.TaintEffectNoSchedule}},
			})
			claim := s.claim("data", s.class())
			pod := s.Pod("app", claim.Name)
			pod.Spec.NodeSelector = node.Labels
			pod.Spec.Tolerations = []corev1.Toleration{{Key: "dedicated", Operator: corev1.TolerationOpExists}}
			s.Create(pod)
			if s.moorage { // Moorage creates the disk, and gives the plugin time to register before it fails the attach.
				s.WaitEvent(pod, "FailedAttachVolume")
			} else {
				s.WaitEvent(claim, "ProvisioningFailed")
			}
			return "pod/app"
		},
	},
	// rook/rook#5936, hobby-kube/guide#88
	"ReadWriteMany on Ceph RBD": {
		says: "ReadWriteMany|multi node access", advises: "ReadWriteOnce", remedy: anyRemedy, build: func(s stage) string {
			return s.failProvisioning(s.class(of(s.install("rook-ceph.rbd.csi.ceph.com"))),
				"rpc error: code = InvalidArgument desc = multi node access modes are only supported on rbd `block` type volumes",
				sharedByNodes)
		},
	},
	// remche/terraform-openstack-rke#74, kubernetes/cloud-provider-openstack#1735
	"Cinder lacks the node's zone": {
		says: bed.ZoneA, advises: "availability|ignore-volume-az", remedy: anyRemedy, build: func(s stage) string {
			return s.failProvisioning(s.class(of(s.install(cinder))),
				"rpc error: code = Internal desc = CreateVolume failed with error Bad request with: "+
					"[POST https://cinder.invalid/v3/922d27f0/volumes], error message: "+
					`{"badRequest": {"message": "Availability zone '`+bed.ZoneA+`' is invalid.", "code": 400}}`)
		},
	},
	// googlecodelabs/feedback#440, openshift/installer#2292
	"a GCE quota is used up": {
		says: "SSD_TOTAL_GB", advises: "(?i)quota && SSD_TOTAL_GB|(?i)raise|increase", remedy: anyRemedy,
		build: func(s stage) string {
			return s.failProvisioning(s.class(of(s.install(gce)), with("type", "pd-ssd")),
				"rpc error: code = ResourceExhausted desc = CreateVolume failed: googleapi: Error 403: "+
					"Quota 'SSD_TOTAL_GB' exceeded. Limit: 100.0 in region us-west1., quotaExceeded", sized("100Gi"))
		},
	},
	// astronomer/astronomer#2463
	"a disk type that the machine type cannot attach": {
		says: "pd-balanced && c4-standard-16", advises: "(?i)(machine|instance|disk) type|hyperdisk", remedy: anyRemedy,
		build: func(s stage) string {
			node := s.Node(s.node)
			s.Update(node, func() { node.Labels[corev1.LabelInstanceTypeStable] = "c4-standard-16" })
			_, pv := s.provisioned(s.install(gce))
			s.failAttach(pv, "rpc error: code = InvalidArgument desc = Failed to Attach: failed when waiting for zonal op: "+
				"rpc error: code = InvalidArgument desc = operation operation-1734768000494-629c3266fecf7 failed "+
				"(UNSUPPORTED_OPERATION): [pd-balanced, c4-standard-16] features are not compatible for creating instance.")
			return "pod/app"
		},
	},
	// kubernetes-sigs/azuredisk-csi-driver#767 and #2169
	"an Azure VM has disks that Kubernetes does not count": {
		says: `t\d+-node && (?i)maximum|limit`, advises: "(?i)(other|different) node|limit|slot", remedy: anyRemedy,
		build: func(s stage) string {
			_, pv := s.provisioned(s.install("disk.csi.azure.com"))
			s.failAttach(pv, "rpc error: code = Internal desc = Retriable: false, RetryAfter: 0s, HTTPStatusCode: 409, "+
				`RawError: {
  "error": {
    "code": "OperationNotAllowed",
    "message": "The maximum number of data disks allowed to be attached to a VM of this size is 4.",
    "target": "dataDisks"
  }
}`)
			return "pod/app"
		},
	},
	// kubernetes/kubernetes#131397. The fake EC2 has no such limit, so the test plays the resizer of another driver.
	"an EBS disk is resized again too soon": {
		says: "VolumeModificationRateExceeded|6 hours", advises: "(?i)wait|hours", remedy: anyRemedy,
		orVerdicts: []diagnosis.State{waiting}, build: func(s stage) string {
			claim, pv := s.provisioned(served)
			s.running("app")
			s.change(claim, sized("20Gi"))
			message := fmt.Sprintf("rpc error: code = Internal desc = Could not resize volume %[1]q: "+
				"rpc error: code = Internal desc = Could not modify volume %[1]q: operation error EC2: ModifyVolume, "+
				"https response error StatusCode: 400, RequestID: f4a49e65, api error VolumeModificationRateExceeded: "+
				"You've reached the maximum modification rate per volume limit. "+
				"Wait at least 6 hours between modifications per EBS volume.", pv.Spec.CSI.VolumeHandle)
			s.UpdateStatus(claim, func() {
				claim.Status.Conditions = []corev1.PersistentVolumeClaimCondition{
					{Type: corev1.PersistentVolumeClaimResizing, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()},
					{
						Type: corev1.PersistentVolumeClaimControllerResizeError, Status: corev1.ConditionTrue,
						LastTransitionTime: metav1.Now(), Message: "failed to expand pvc with " + message,
					},
				}
			})
			s.event(claim, "PersistentVolumeClaim", corev1.EventTypeWarning, "VolumeResizeFailed",
				fmt.Sprintf("resize volume %q by resizer %q failed: %s", pv.Name, served, message))
			return "pvc/data"
		},
	},
	// kubernetes-csi/external-snapshotter#489
	"a snapshot of an in-tree volume": {
		says: "CSI", advises: "CSI|moorage move", remedy: anyRemedy, build: func(s stage) string {
			pv := s.DiskVolume("v", "10Gi", s.Namespace, bed.ZoneA)
			pv.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{
				AWSElasticBlockStore: &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: pv.Spec.CSI.VolumeHandle, FSType: "ext4"},
			}
			claim, _ := s.bind("data", pv)
			s.WaitEvent(s.snapshot("nightly", claim, "default"), "cannot find CSI PersistentVolumeSource")
			return "volumesnapshot/nightly"
		},
	},
	// apecloud/kubeblocks#1747
	"no default snapshot class for the driver": {
		says: "default && (?i)snapshot ?class", advises: "(?i)snapshot ?class && " + served, remedy: anyRemedy,
		build: func(s stage) string {
			claim, _ := s.provisioned(served)
			snapshot := stock.Snapshot("nightly", claim)
			s.Create(snapshot)
			s.WaitEvent(snapshot, "cannot find default snapshot class")
			return "volumesnapshot/nightly"
		},
	},
	// kubernetes/cloud-provider-openstack#2181
	"Cinder keeps a volume that has snapshots": {
		says: "snapshot", advises: "(?i)snapshot", remedy: anyRemedy, build: func(s stage) string {
			claim, pv := s.provisioned(s.install(cinder))
			s.Delete(claim)
			s.WaitVolume(pv, corev1.VolumeReleased)
			s.Create(&corev1.Event{
				ObjectMeta:     metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, GenerateName: "event-"},
				InvolvedObject: corev1.ObjectReference{Kind: "PersistentVolume", Name: pv.Name, UID: pv.UID},
				Type:           corev1.EventTypeWarning, Reason: "VolumeFailedDelete", LastTimestamp: metav1.Now(),
				Message: "rpc error: code = Internal desc = DeleteVolume failed with error Bad request with: " +
					"[DELETE https://cinder.invalid/v3/922d27f0/volumes/" + pv.Spec.CSI.VolumeHandle + "], error message: " +
					`{"badRequest": {"code": 400, "message": "Invalid volume: Volume status must be available or error or ` +
					"error_restoring or error_extending or error_managing and must not be migrating, attached, belong to a " +
					`group, have snapshots or be disassociated from snapshots after volume transfer."}}`,
			})
			return "pv/" + pv.Name
		},
	},
}
