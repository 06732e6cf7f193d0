package diagnose

import (
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

func (s *scene) makeStatic() { s.class.Provisioner = "kubernetes.io/no-provisioner" }

func (s *scene) delayBinding() {
	s.class.VolumeBindingMode = new(storagev1.VolumeBindingWaitForFirstConsumer)
}

// provisioned adds claim new, which the binder has handed to the stock provisioner.
func (s *scene) provisioned() *corev1.PersistentVolumeClaim {
	claim := s.newClaim("new")
	s.settings, claim.Annotations[storagehelpers.AnnStorageProvisioner] = nil, s.class.Provisioner
	return claim
}

func (s *scene) provisionedByMoorage() *corev1.PersistentVolumeClaim {
	settings := s.settings
	claim := s.provisioned()
	s.settings, settings.Duties = settings, config.Duties
	s.hold("kube-system", "ebs-csi-aws-com", "moorage-0")
	return claim
}

func (s *scene) restoredFrom(snapshot string) {
	s.provisioned().Spec.DataSource = &corev1.TypedLocalObjectReference{
		APIGroup: new(snapshotv1.GroupName), Kind: "VolumeSnapshot", Name: snapshot,
	}
}

func (s *scene) clonedFrom(claim string) {
	s.provisioned().Spec.DataSource = &corev1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: claim}
}

func (s *scene) populated() *corev1.PersistentVolumeClaim {
	claim := s.provisioned()
	claim.Spec.DataSourceRef = &corev1.TypedObjectReference{APIGroup: new("example.com"), Kind: "Image", Name: "debian"}
	return claim
}

func (s *scene) freeVolume(name, capacity string) *corev1.PersistentVolume {
	claim, pv := s.pair(name, "vol-"+name, zoneA)
	s.remove(claim)
	pv.Spec.ClaimRef, pv.Spec.Capacity, pv.Status.Phase = nil, size(capacity), corev1.VolumeAvailable
	return pv
}

// resize asks for a larger claim, five minutes ago. stage may be "".
func (s *scene) resize(stage corev1.ClaimResourceStatus) {
	s.class.AllowVolumeExpansion = new(true)
	s.claim.Status.Capacity, s.claim.Spec.Resources.Requests = size("5Gi"), size("10Gi")
	s.claim.Status.AllocatedResourceStatuses = map[corev1.ResourceName]corev1.ClaimResourceStatus{
		corev1.ResourceStorage: stage,
	}
	s.claim.ManagedFields = []metav1.ManagedFieldsEntry{{
		Manager: "kubectl", Operation: metav1.ManagedFieldsOperationUpdate, Time: ago(5 * time.Minute),
	}}
}

func (s *scene) modify(status corev1.PersistentVolumeClaimModifyVolumeStatus) {
	s.claim.Spec.VolumeAttributesClassName = new("fast")
	s.claim.Status.ModifyVolumeStatus = &corev1.ModifyVolumeStatus{TargetVolumeAttributesClassName: "fast", Status: status}
}

func (s *scene) setCondition(kind corev1.PersistentVolumeClaimConditionType, message string) {
	s.claim.Status.Conditions = []corev1.PersistentVolumeClaimCondition{
		{Type: kind, Status: corev1.ConditionTrue, Message: message},
	}
}

func (s *scene) awaitsConsumerUnseen() {
	s.hide(facts.NeedStorage)
	s.inform(s.newClaim("new"), "WaitForFirstConsumer", "waiting for first consumer to be created", time.Minute)
}

func exportedAndApplied(s *scene) {
	s.unused()
	s.claim.Status.Phase, s.pv.Status.Phase = corev1.ClaimLost, corev1.VolumePending
	s.pv.Spec.ClaimRef.UID = "of-another-cluster"
	s.pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
	s.pv.Finalizers = []string{"external-provisioner.volume.kubernetes.io/finalizer"}
}

const binderDecides, byLastEvent = "pvc: binder's decision", "pvc: last event, volumes unknown"

var claimCases = []testCase{
	{"a claim in use", "pvc/data", "pvc: bound", isFine, func(*scene) {}},
	{"no pod", "pvc/data", "pvc: unused", isIdle, (*scene).unused},
	{"a retained volume", "pvc/data", "pvc: its volume is retained", stuck, func(s *scene) {
		s.unused()
		s.released(corev1.PersistentVolumeReclaimRetain)
		s.newClaim("data")
	}},
	{"a pod with nodeName, on stock", "pod/pinned", "pvc: scheduler bypassed", stuck, func(s *scene) {
		s.settings = nil
		s.delayBinding()
		s.newClaim("late")
		s.newPod("pinned", "n2", "late")
	}},
	{"static volumes that almost fit", "pod/app", "pvc: no static volume for its pod", stuck, func(s *scene) {
		s.makeStatic()
		s.delayBinding()
		s.freeVolume("small", "5G")
		s.freeVolume("slow", "5Gi").Spec.StorageClassName = "slow"
		s.newClaim("new")
		s.newPod("app", "", "new")
	}},
	{"a Released volume without a claimRef", "pvc/new", "pvc: no volume fits", stuck, func(s *scene) {
		s.makeStatic()
		s.freeVolume("small", "1Gi").Status.Phase = corev1.VolumeReleased
		s.newClaim("new")
	}},
	{"a claim without a class", "pvc/bar", "pvc: no class", stuck, func(s *scene) {
		s.settings, s.newClaim("bar").Spec.StorageClassName = nil, nil
	}},
	{"a claim without a class, and two classes", "pvc/bar", "pvc: no class", stuck, func(s *scene) {
		s.newClaim("bar").Spec.StorageClassName = nil
		s.add(&storagev1.StorageClass{ObjectMeta: meta("", "io2"), Provisioner: s.class.Provisioner})
	}},
	{"a cluster without a class", "pvc/bar", "pvc: no class", stuck, func(s *scene) {
		s.newClaim("bar").Spec.StorageClassName = nil
		s.remove(s.class)
	}},
	{"a mistyped class", "pvc/new", "pvc: class missing", stuck, func(s *scene) {
		s.newClaim("new").Spec.StorageClassName = new("gp4")
	}},
	{"the only volume is taken", "pvc/second", "pvc: no volume fits", stuck, func(s *scene) {
		s.makeStatic()
		s.newClaim("second")
	}},
	{"a claim that was exported and applied", "pvc/data", "pv: binder's decision", stuck, exportedAndApplied},
	{"the volume is lost", "pvc/data", binderDecides, stuck, func(s *scene) { s.unused(); s.remove(s.pv) }},
	{"a lost claim whose provisioning once failed", "pvc/data", binderDecides, stuck, func(s *scene) {
		s.remove(s.pv, s.va)
		s.claim.Status.Phase, s.claim.Annotations[storagehelpers.AnnStorageProvisioner] = corev1.ClaimLost, "ebs"
		s.warn(s.claim, "ProvisioningFailed", "error 42")
	}},
	{"the binder is down", "pvc/new", binderDecides, stuck, func(s *scene) {
		s.freeVolume("free", "5Gi")
		s.newClaim("new")
	}},
	{"a claim names a volume that is too small", "pvc/new", binderDecides, stuck, func(s *scene) {
		s.newClaim("new").Spec.VolumeName = s.freeVolume("small", "1Gi").Name
	}},
	{"a claim names another's volume", "pvc/new", binderDecides, stuck, func(s *scene) {
		s.newClaim("new").Spec.VolumeName = s.pv.Name
	}},
	{"a claim names a missing volume", "pvc/new", binderDecides, stuck, func(s *scene) {
		s.newClaim("new").Spec.VolumeName = "pv-typo"
	}},
	{"a lost claim, for a restricted user", "pvc/data", "pvc: lost, volumes unknown", stuck, func(s *scene) {
		s.hide(facts.NeedStorage)
		s.claim.Status.Phase = corev1.ClaimLost
	}},
	{"no consumer, for a restricted user", "pvc/new", byLastEvent, isIdle, (*scene).awaitsConsumerUnseen},
	{"nodeName, for a restricted user", "pvc/new", byLastEvent, stuck, func(s *scene) {
		s.awaitsConsumerUnseen()
		s.newPod("pinned", "n2", "new")
	}},
	{"no volume, for a restricted user", "pvc/new", byLastEvent, stuck, func(s *scene) {
		s.hide(facts.NeedStorage)
		s.inform(s.newClaim("new"), "FailedBinding", "no persistent volumes available for this claim", time.Minute)
	}},
	{"no event, for a restricted user", "pvc/new", "pvc: unbound, cause unknown", stuck, func(s *scene) {
		s.hide(facts.NeedStorage)
		s.newClaim("new")
	}},

	{"the selected node is gone", "pvc/new", "pvc: selected node is gone", stuck, func(s *scene) {
		s.delayBinding()
		s.provisioned().Annotations[storagehelpers.AnnSelectedNode] = "n9"
	}},
	{"a restore of a missing snapshot", "pvc/new", "pvc: snapshot not ready", stuck, func(s *scene) {
		s.restoredFrom("nightly")
	}},
	{"a restore of an unfinished snapshot", "pvc/new", "pvc: snapshot not ready", waits, func(s *scene) {
		s.restoredFrom("nightly")
		s.begunSnapshot().Status.CreationTime = ago(time.Hour)
	}},
	{"a clone of a missing claim", "pvc/new", "pvc: original not ready", stuck, func(s *scene) { s.clonedFrom("dta") }},
	{"a clone of a claim that has no pod", "pvc/new", "pvc: original not ready", stuck, func(s *scene) {
		s.clonedFrom("late")
		s.newClaim("late").Spec.StorageClassName = new("late")
		s.add(&storagev1.StorageClass{
			ObjectMeta: meta("", "late"), Provisioner: s.class.Provisioner,
			VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
		})
	}},
	{"a populator at work", "pvc/new", "pvc: populator", waits, func(s *scene) { s.populated() }},
	{"no populator", "pvc/new", "pvc: populator", stuck, func(s *scene) {
		s.warn(s.populated(), "UnrecognizedDataSourceKind", "The datasource does not match any registered VolumePopulator")
	}},
	{"the provisioner's Lease is free", "pvc/new", "pvc: nobody provisions", stuck, func(s *scene) {
		s.provisioned()
		s.abandon("kube-system", "ebs-csi-aws-com")
	}},
	{"a parameter that Moorage refuses", "pvc/new", "pvc: Moorage cannot provision", stuck, func(s *scene) {
		s.provisionedByMoorage()
		s.class.Parameters = map[string]string{"iops": "many"}
	}},
	{"the provisioner fails", "pvc/new", "pvc: provisioning fails", stuck, func(s *scene) {
		s.warn(s.provisioned(), "ProvisioningFailed", "Availability zone 'az2' is invalid")
	}},
	{"an unknown error, and the sidecar's pod", "pvc/new", "pvc: provisioning fails", stuck, func(s *scene) {
		s.warn(s.provisioned(), "ProvisioningFailed", "error 42")
		s.hasDetails = true
		s.hold("kube-system", "ebs-csi-aws-com", "ebs-csi-controller-7d9")
		s.add(&corev1.Pod{ObjectMeta: meta("kube-system", "ebs-csi-controller-7d9"), Spec: corev1.PodSpec{
			Containers: []corev1.Container{{Name: "driver", Image: "ebs"}, {Name: "sidecar", Image: "csi-provisioner:v5"}},
		}})
	}},
	{"the provisioner has no capacity", "pod/app", "pvc: provisioner gave the node back", stuck, func(s *scene) {
		s.delayBinding()
		s.warn(s.provisioned(), "ProvisioningFailed", "rpc error: code = ResourceExhausted desc = no enough space left on VG")
		s.newPod("app", "", "new")
	}},
	{"a provisioner that does not finish", "pvc/new", "pvc: provisioner at work", stuck, func(s *scene) {
		s.inform(s.provisioned(), "Provisioning", "External provisioner is provisioning volume", 9*time.Minute)
	}},
	{"the driver times out on a slow disk", "pvc/new", "pvc: provisioner silent", waits, func(s *scene) {
		claim := s.provisioned()
		claim.CreationTimestamp = *ago(time.Minute)
		s.warn(claim, "ProvisioningFailed",
			"code = Aborted desc = timed out waiting for volume to create: timed out waiting for the condition")
	}},
	{"a silent provisioner", "pvc/new", "pvc: provisioner silent", stuck, func(s *scene) { s.provisioned() }},
	{"Moorage does not provision", "pvc/new", "pvc: provisioner silent", stuck, func(s *scene) {
		s.provisionedByMoorage()
	}},
	{"a driver that is not installed", "pvc/new", "pvc: provisioner silent", stuck, func(s *scene) {
		s.class.Provisioner = "nfs.csi.k8s.io"
		s.provisioned()
	}},

	{"the resizer fails", "pvc/data", "pvc: resize fails", stuck, func(s *scene) {
		s.resize(corev1.PersistentVolumeClaimControllerResizeInfeasible)
		s.setCondition(corev1.PersistentVolumeClaimControllerResizeError, "error 42")
	}},
	{"a resize comes too soon", "pvc/data", "pvc: resize fails", waits, func(s *scene) {
		s.resize(corev1.PersistentVolumeClaimControllerResizeInProgress)
		s.warn(s.claim, "VolumeResizeFailed", "VolumeModificationRateExceeded")
	}},
	{"the kubelet cannot resize", "pvc/data", "pvc: resize fails", stuck, func(s *scene) {
		s.resize(corev1.PersistentVolumeClaimNodeResizeInProgress)
		s.warn(s.pod, "FileSystemResizeFailed", "error 42")
	}},
	{"the resizer has lost a race", "pvc/data", "pvc: filesystem not grown", stuck, func(s *scene) {
		s.resize(corev1.PersistentVolumeClaimNodeResizePending)
		s.warn(s.claim, "VolumeResizeFailed", "can't patch status of PVC: the object has been modified")
	}},
	{"a mounted filesystem has not grown", "pvc/data", "pvc: filesystem not grown", stuck, func(s *scene) {
		s.resize(corev1.PersistentVolumeClaimNodeResizePending)
	}},
	{"an unmounted filesystem has not grown", "pvc/data", "pvc: filesystem not grown", waits, func(s *scene) {
		s.unused()
		s.resize(corev1.PersistentVolumeClaimNodeResizePending)
	}},
	{"no resizer", "pvc/data", "pvc: resize pending", stuck, func(s *scene) { s.resize("") }},
	{"a missing VolumeAttributesClass", "pvc/data", "pvc: attributes refused", stuck, func(s *scene) {
		s.modify(corev1.PersistentVolumeClaimModifyVolumePending)
	}},
	{"invalid attributes", "pvc/data", "pvc: attributes refused", stuck, func(s *scene) {
		s.modify(corev1.PersistentVolumeClaimModifyVolumeInfeasible)
		s.setCondition(corev1.PersistentVolumeClaimVolumeModifyVolumeError, "iops is too high")
		s.claim.Status.CurrentVolumeAttributesClassName = new("slow")
	}},
	{"attributes that nobody changes", "pvc/data", "pvc: attributes pending", stuck, func(s *scene) { s.modify("") }},
}
