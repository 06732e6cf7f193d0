//go:build real

package corpus_test

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

const vsphere = "csi.vsphere.vmware.com"

func (s stage) localVolume(node string) *corev1.PersistentVolume {
	pv := s.HostPathVolume("v", "10Gi", s.Namespace, node)
	pv.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/mnt/disks/a"}}
	return pv
}

// deleteMachine deletes a node's machine and then its Node.
func (s stage) deleteMachine(node string) {
	s.Nodes.Node(node).StopHeartbeat()
	s.ec2().RemoveInstance(s.Nodes.Node(node).Instance)
	s.Delete(s.Node(node))
}

// finishGrowth waits until the claim "data" asks for more. The kubelet then grows the filesystem and restarts the pod.
func (s stage) finishGrowth() {
	claim, pod := &corev1.PersistentVolumeClaim{ObjectMeta: s.meta("data")}, &corev1.Pod{ObjectMeta: s.meta("app")}
	s.WaitFor(claim, "to ask for more", func() bool {
		return claim.Spec.Resources.Requests.Storage().Cmp(resource.MustParse("10Gi")) > 0
	})
	s.WaitEvent(claim, "FileSystemResizeRequired")
	s.UpdateStatus(claim, func() {
		claim.Status.Capacity = claim.Spec.Resources.Requests
		claim.Status.Conditions, claim.Status.AllocatedResourceStatuses = nil, nil
	})
	s.UpdateStatus(pod, func() {
		setReady(pod, true)
		pod.Status.ContainerStatuses[0].State = corev1.ContainerState{
			Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()},
		}
	})
}

// causeStates are easy to call stuck. They test that the answer names the cause and the fix.
var causeStates = map[string]state{
	// prometheus/prometheus#8128
	"a container crashes on a full disk": {
		says: `(?i)\bfull\b && "data"`, advises: `\bdata\b && storage|resize`, remedy: byCommand,
		duringCommand: stage.finishGrowth, build: func(s stage) string {
			s.disk()
			return s.crashing(s.pod("app", "data"), "/prometheus", `level=error caller=main.go:764 `+
				`err="opening storage failed: open /prometheus/wal/00000421: no space left on device"`)
		},
	},
	// elastic/cloud-on-k8s#9108
	"a local volume's node was replaced": {
		says: `t\d+-old && (?i)gone|deleted|no longer|not exist`, advises: `delete.*(pvc|persistentvolumeclaim).*data-db-0`,
		remedy: atRisk, build: func(s stage) string {
			old := s.addNode("old")
			s.bind("data-db-0", s.localVolume(old))
			s.Create(s.withTemplate(s.Namespace))
			pod := s.awaitPod(func(pod corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning })
			s.deleteMachine(old)
			s.ForceDelete(pod)
			return "sts/db"
		},
	},
	// cloudnative-pg/cloudnative-pg#3671
	"the only allowed node fails anti-affinity": {
		says: `t\d+-node && (?i)anti-?affinity && db-1`, advises: `db-1|(?i)anti-?affinity`, remedy: anyRemedy,
		build: func(s stage) string {
			s.addNode("other")
			s.bind("data", s.localVolume(s.node))
			first, second := s.PodOn(s.node, "db-1"), s.pod("db-2", "data")
			first.Labels, second.Labels = app.MatchLabels, app.MatchLabels
			second.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
					{LabelSelector: app, TopologyKey: corev1.LabelHostname},
				},
			}}
			s.Create(first)
			s.WaitRunning(first)
			s.Create(second)
			return "pod/db-2"
		},
	},
	// kubernetes-sigs/vsphere-csi-driver#359. The pod stops before its machine is deleted, or stock's controller would
	// wait six minutes to detach. No second pod waits: after a failed detach, that controller attaches elsewhere at once.
	"every detach from a deleted machine fails": {
		says:    `t\d+-node && (?i)gone|deleted|no longer|not exist`,
		advises: `(?i)volumeattachment && csi-[0-9a-f]{64} && finalizers`, remedy: atRisk, build: func(s stage) string {
			_, pv := s.provisioned(s.install(vsphere))
			first := s.PodOn(s.node, "first", "data")
			s.Create(first)
			va := s.answerAttach(pv, storagev1.VolumeAttachmentStatus{Attached: true})
			s.WaitRunning(first)
			s.Delete(first)
			s.WaitFor(va, "to be deleted", func() bool { return va.DeletionTimestamp != nil })
			s.deleteMachine(s.node)
			s.UpdateStatus(va, func() {
				va.Status.DetachError = volumeError(fmt.Sprintf(
					"rpc error: code = Internal desc = failed to find VirtualMachine for node:%q. Error: node wasn't found", s.node))
			})
			return "pv/" + pv.Name
		},
	},
	// The status is what the kubelet's rejectPod writes after an attach has failed with ResourceExhausted.
	"the kubelet rejects a pod at the attachment limit": {
		says: `t\d+-node && (?i)attach && (?i)limit`, advises: `(?i)delete|recreate|(other|different) node`,
		remedy: anyRemedy, build: func(s stage) string {
			const reason = "VolumeAttachmentLimitExceeded"
			const message = "Node has reached its volume attachment limit, rejecting pod. unmounted volumes=[data], " +
				"unattached volumes=[data], failed to process volumes=[]: context deadline exceeded"
			_, pv := s.provisioned(s.install("limited.example.com"))
			pod := s.failAttach(pv, "rpc error: code = ResourceExhausted desc = Attachment limit exceeded")
			s.event(pod, "Pod", corev1.EventTypeWarning, reason, message)
			s.UpdateStatus(pod, func() {
				pod.Status = corev1.PodStatus{
					QOSClass: pod.Status.QOSClass, Phase: corev1.PodFailed, Reason: reason, Message: "Pod was rejected: " + message,
				}
			})
			va := &s.Attachments(pv)[0] // The attacher has nothing to detach.
			s.Update(va, func() { va.Finalizers = nil })
			s.WaitDetached(pv)
			return "pod/app"
		},
	},
}

// quietCauseStates need not be stuck, but their answers must still be of use.
var quietCauseStates = map[string]state{
	// kubernetes-sigs/cluster-api#6285
	"a drained node keeps a DaemonSet's volume": {
		verdict: waiting, orVerdicts: []diagnosis.State{fine, idle, diagnosis.Stuck}, says: `agent-\w{5} && \bdata\b`,
		remedy: anyRemedy, build: func(s stage) string {
			s.disk()
			set := &appsv1.DaemonSet{
				ObjectMeta: s.meta("agent"), Spec: appsv1.DaemonSetSpec{Selector: app, Template: s.template("data")},
			}
			s.Create(set)
			s.WaitFor(set, "to be ready", func() bool { return set.Status.NumberReady == 1 })
			s.Tool("kubectl", "drain", s.node, "--ignore-daemonsets")
			return "node/" + s.node
		},
	},
	// The namespace controller deletes the pods first. While one pod stays, the StatefulSet is not yet being deleted, and
	// cannot replace its own pod.
	"a workload in a namespace that is being deleted": {
		verdict: waiting, orVerdicts: []diagnosis.State{idle, diagnosis.Stuck}, says: "(?i)delet|terminat",
		neverAdvises: "controller-manager", remedy: anyRemedy, build: func(s stage) string {
			s.Create(s.withTemplate(s.class()))
			pod := s.awaitPod(func(pod corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning })
			holder := s.pod("backup")
			holder.Finalizers = []string{"backup.example.com/pending"}
			s.Create(holder)
			s.Delete(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}})
			s.WaitGone(pod)
			return "sts/db"
		},
	},
}

// mountStates are the common failures to mount a volume, or to use it once it is mounted.
var mountStates = map[string]state{
	// longhorn/longhorn#2644
	"a corrupt filesystem": {
		says: "(?i)corrupt|damaged|inconsisten", advises: "fsck && (?i)snapshot|back ?up|copy", remedy: anyRemedy,
		build: func(s stage) string {
			_, pv := s.disk()
			return s.failMount(s.hold(s.pod("app", "data")), "MountDevice", pv, "rpc error: code = Internal desc = "+
				"'fsck' found errors on device /dev/nvme1n1 but could not correct them: fsck from util-linux 2.31.1\n"+
				"/dev/nvme1n1: Group descriptor 0 checksum is 0x0000, should be 0x2452.\n\n"+
				"/dev/nvme1n1: UNEXPECTED INCONSISTENCY; RUN fsck MANUALLY.\n\t(i.e., without -a or -p options)\n")
		},
	},
	"a filesystem of the wrong type": {
		says: "(?i)file ?system && xfs", advises: "(?i)fsType", remedy: anyRemedy, build: func(s stage) string {
			_, pv := s.disk(with("csi.storage.k8s.io/fstype", "xfs"))
			return s.failMount(s.hold(s.pod("app", "data")), "MountDevice", pv, fmt.Sprintf(
				`rpc error: code = Internal desc = could not format "/dev/nvme1n1" and mount it at %q: %s`, stagingPath(pv),
				mountError("-t xfs -o nouuid,defaults /dev/nvme1n1 "+stagingPath(pv), "mount: "+stagingPath(pv)+
					": wrong fs type, bad option, bad superblock on /dev/nvme1n1, "+
					"missing codepage or helper program, or other error.")))
		},
	},
	"a filesystem was remounted read-only": {
		says: `(?i)read-only && "data"`, advises: `(?i)(delete|recreate|restart).*\bpod`, remedy: anyRemedy,
		build: func(s stage) string {
			s.disk()
			return s.crashing(s.pod("app", "data"), "/var/lib/postgresql/data",
				"chmod: changing permissions of '/var/lib/postgresql/data': Read-only file system\n")
		},
	},
	// k3s-io/k3s#5165
	"a subPath that the kubelet cannot prepare": {
		says: "subPath && testdata", advises: "(?i)subPath|testdata && (?i)permission|squash", remedy: anyRemedy,
		build: func(s stage) string {
			const message = `failed to prepare subPath for volumeMount "data" of container "app"`
			s.share()
			pod := s.pod("app", "data")
			pod.Spec.Containers[0].VolumeMounts[0].SubPath = "testdata"
			s.containerWaits(s.hold(pod), "CreateContainerConfigError", message)
			s.event(pod, "Pod", corev1.EventTypeWarning, "Failed", "Error: "+message)
			return "pod/app"
		},
	},
	// kubernetes/kubernetes#133424
	"two pods with different SELinux labels": {
		says: `SELinux && \bfirst\b`, advises: "seLinuxOptions|seLinuxChangePolicy", remedy: anyRemedy,
		build: func(s stage) string {
			_, pv := s.disk()
			first, second := s.pod("first", "data"), s.pod("second", "data")
			first.Spec.SecurityContext = &corev1.PodSecurityContext{SELinuxOptions: &corev1.SELinuxOptions{Level: "s0:c0,c2"}}
			second.Spec.SecurityContext = &corev1.PodSecurityContext{SELinuxOptions: &corev1.SELinuxOptions{Level: "s0:c8,c9"}}
			s.Create(first)
			s.WaitRunning(first)
			s.containerWaits(s.hold(second), "ContainerCreating", "")
			s.event(second, "Pod", corev1.EventTypeWarning, "FailedMount", "Unable to attach or mount volumes: "+
				"unmounted volumes=[data], unattached volumes=[], failed to process volumes=[data]: "+
				"conflicting SELinux labels of volume "+pv.Name+`: "system_u:object_r:container_file_t:s0:c0,c2" and `+
				`"system_u:object_r:container_file_t:s0:c8,c9"`)
			return "pod/second"
		},
	},
	"a volume that the container's user does not own": {
		says: `(?i)permission|\bown && "data"`, advises: "fsGroup", remedy: anyRemedy, build: func(s stage) string {
			s.disk()
			pod := s.pod("app", "data")
			pod.Spec.SecurityContext = &corev1.PodSecurityContext{RunAsUser: new(int64(472))}
			return s.crashing(pod, "/var/lib/grafana", "GF_PATHS_DATA='/var/lib/grafana' is not writable.\n"+
				"mkdir: can't create directory '/var/lib/grafana/plugins': Permission denied\n")
		},
	},
	"a volume's Secret does not exist": {
		says: "smbcreds", advises: "(?i)create && smbcreds", remedy: anyRemedy, build: func(s stage) string {
			_, pv := s.provisioned(s.install("smb.csi.k8s.io", attachless), func(pv *corev1.PersistentVolume) {
				pv.Spec.CSI.NodeStageSecretRef = &corev1.SecretReference{Namespace: s.Namespace, Name: "smbcreds"}
			})
			return s.failMount(s.hold(s.pod("app", "data")), "MountDevice", pv, fmt.Sprintf(
				"fetching NodeStageSecretRef %[1]s/smbcreds failed: kubernetes.io/csi: failed to find the secret smbcreds "+
					`in the namespace %[1]s with error: secrets "smbcreds" not found`, s.Namespace))
		},
	},
	"a node lacks the driver's plugin": {
		says: `nfs\.csi\.k8s\.io && t\d+-node`, advises: `(?i)plugin|DaemonSet && nfs\.csi\.k8s\.io|t\d+-node`,
		remedy: anyRemedy, build: func(s stage) string {
			const driver = "nfs.csi.k8s.io"
			s.createDriver(driver, attachless)
			_, pv := s.provisioned(driver)
			return s.failMount(s.hold(s.pod("app", "data")), "MountDevice", pv, "kubernetes.io/csi: attacher.MountDevice "+
				"failed to create newCsiDriverClient: driver name "+driver+" not found in the list of registered CSI drivers")
		},
	},
}
