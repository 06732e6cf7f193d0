package diagnose

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

const diskFull = `PANIC: could not write to file "/data/wal/31": No space left on device`

func (s *scene) starting() { s.pod.Status.Phase = corev1.PodPending }

func (s *scene) crash(exit corev1.ContainerStateTerminated) {
	exit.ExitCode = 1
	s.pod.Status.ContainerStatuses = []corev1.ContainerStatus{{
		Name: "db", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}},
		LastTerminationState: corev1.ContainerState{Terminated: &exit},
	}}
}

func (s *scene) fillDisk() {
	s.crash(corev1.ContainerStateTerminated{Message: diskFull})
	s.class.AllowVolumeExpansion, s.claim.Status.Capacity = new(true), size("5Gi")
}

// addLogVolume gives the scene's pod a second claim, which needs no attachment.
func (s *scene) addLogVolume() {
	_, pv := s.pair("logs", "", zoneA)
	pv.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{Server: "nas", Path: "/l"}}
	source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "logs"}}
	s.pod.Spec.Volumes = append(s.pod.Spec.Volumes, corev1.Volume{Name: "logs", VolumeSource: source})
}

func (s *scene) mount(container string, mounts ...corev1.VolumeMount) {
	s.hasDetails = true
	s.pod.Spec.Containers = append(s.pod.Spec.Containers, corev1.Container{Name: container, VolumeMounts: mounts})
}

// makeEphemeral turns the pod's first volume into an ephemeral one, and returns the name that its claim needs.
func makeEphemeral(pod *corev1.Pod) string {
	pod.Spec.Volumes[0].VolumeSource = corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}}
	return pod.Name + "-" + pod.Spec.Volumes[0].Name
}

func (s *scene) giveClaimTo(pod *corev1.Pod) {
	s.claim.Name = makeEphemeral(pod)
	s.pv.Spec.ClaimRef.Name = s.claim.Name
	s.claim.OwnerReferences = []metav1.OwnerReference{{Kind: "Pod", Name: pod.Name, UID: pod.UID, Controller: new(true)}}
}

func (s *scene) loseMount() {
	ownBy(s.pod, "StatefulSet", "db")
	s.va.Annotations[volume.AnnLostMounts] = string(s.pod.UID)
}

func (s *scene) runContainer() {
	s.pod.Status.ContainerStatuses = []corev1.ContainerStatus{
		{Name: "db", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}},
	}
}

func containerWaits(why, message string) func(*scene) {
	return func(s *scene) {
		s.starting()
		s.pod.Status.ContainerStatuses = []corev1.ContainerStatus{
			{Name: "db", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: why, Message: message}}},
		}
	}
}

func kubeletWarns(why, message string) func(*scene) {
	return func(s *scene) { s.starting(); s.warn(s.pod, why, message) }
}

func rejected(s *scene) {
	ownBy(s.pod, "ReplicaSet", "web-1").Status = corev1.PodStatus{
		Phase: corev1.PodFailed, Reason: facts.ReasonAttachLimit, Message: "Node has reached its volume attachment limit",
	}
}

const (
	crashesOnVolume = "pod: crashes on its volume"
	mountTimeout    = "Unable to attach or mount volumes: timed out waiting for the condition"
	accessDenied    = "mount.nfs: access denied by server while mounting nas:/data"
)

var podCases = []testCase{
	{"a mount that is declared read-only", "pod/db-0", crashesOnVolume, stuck, func(s *scene) {
		s.crash(corev1.ContainerStateTerminated{Message: "open /data/wal: read-only file system"})
		s.mount("db", corev1.VolumeMount{Name: "data", MountPath: "/data", ReadOnly: true})
	}},
	{"another pod has the lock", "pod/db-0", crashesOnVolume, stuck, func(s *scene) {
		s.crash(corev1.ContainerStateTerminated{Message: "lock DB directory: resource temporarily unavailable"})
		s.newPod("backup", "n1", "data").Status.Phase = corev1.PodRunning
	}},
	{"a healthy pod", "pod/db-0", "pod: runs", isFine, func(*scene) {}},
	{"a pod without volumes", "pod/db-0", "pod: runs", isIdle, func(s *scene) { s.pod.Spec.Volumes = nil }},
	{"a finished pod", "pod/db-0", "pod: finished", isIdle, func(s *scene) { s.pod.Status.Phase = corev1.PodSucceeded }},
	{"an evicted pod", "pod/db-0", "pod: failed", isIdle, func(s *scene) {
		s.pod.Status = corev1.PodStatus{Phase: corev1.PodFailed, Reason: "Evicted", Message: "The node was low on memory"}
	}},
	{"a pod that failed on a full disk", "pod/db-0", "pod: failed (DiskFull)", isIdle, func(s *scene) {
		s.fillDisk()
		s.pod.Status.Phase = corev1.PodFailed
	}},
	{"a pod's finalizer", "pod/db-0", "pod: kept by a finalizer", stuck, func(s *scene) {
		markDeleted(s.pod, "batch.kubernetes.io/job-tracking")
	}},
	{"containers that do not stop", "pod/db-0", "pod: not stopped", stuck, func(s *scene) {
		markDeleted(s.pod)
		s.runContainer()
	}},
	{"an unmount that does not end", "pod/db-0", "pod: not stopped", stuck, func(s *scene) { markDeleted(s.pod) }},
	{"rejected by the kubelet", "pod/db-0", "pod: rejected at the attach limit", stuck, rejected},
	{"rejected, and replaced", "pod/db-0", "pod: rejected at the attach limit", isIdle, func(s *scene) {
		rejected(s)
		s.newPod("db-1", "n2", "data")
	}},
	{"a lost mount", "pod/db-0", "pod: mount lost", stuck, (*scene).loseMount},
	{"a lost mount, with no controller", "pod/db-0", "pod: mount lost", stuck, func(s *scene) {
		s.loseMount()
		s.pod.OwnerReferences = nil
	}},
	{"a lost mount, with a deleted claim", "pod/db-0", "pod: mount lost", stuck, func(s *scene) {
		s.loseMount()
		s.claim.DeletionTimestamp, s.claim.Finalizers = ago(time.Second), []string{volume.ClaimProtection}
	}},
	{"a lost mount, with an ephemeral volume", "pod/db-0", "pod: mount lost", stuck, func(s *scene) {
		s.loseMount()
		s.giveClaimTo(s.pod)
	}},
	{"an in-tree volume", "pod/db-0", "pod: volume never attached", stuck, func(s *scene) {
		s.starting()
		s.pv.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{ISCSI: &corev1.ISCSIPersistentVolumeSource{}}
	}},
	{"an attach under way", "pod/db-0", "pod: waits for a volume", isFine, func(s *scene) {
		s.starting()
		s.va.Status.Attached, s.va.CreationTimestamp = false, *ago(4 * time.Second)
	}},

	{"a full disk", "pod/db-0", crashesOnVolume + " (DiskFull)", stuck, (*scene).fillDisk},
	{"a full disk whose class forbids growth", "pod/db-0", crashesOnVolume, stuck, func(s *scene) {
		s.fillDisk()
		s.class.AllowVolumeExpansion = nil
	}},
	{"a full disk that is already growing", "pod/db-0", crashesOnVolume, stuck, func(s *scene) {
		s.fillDisk()
		s.resize(corev1.PersistentVolumeClaimControllerResizeInProgress)
	}},
	{"a full static volume", "pod/db-0", crashesOnVolume, stuck, func(s *scene) { s.fillDisk(); s.makeStatic() }},
	{"a full disk, for a restricted user", "pod/db-0", crashesOnVolume, stuck, func(s *scene) {
		s.fillDisk()
		s.hide(facts.NeedStorage)
	}},
	{"a full disk, and two volumes", "pod/db-0", crashesOnVolume, stuck, func(s *scene) {
		s.fillDisk()
		s.addLogVolume()
	}},
	{"the path tells which volume is full", "pod/db-0", crashesOnVolume, stuck, func(s *scene) {
		s.fillDisk()
		s.addLogVolume()
		s.mount("db", corev1.VolumeMount{Name: "logs", MountPath: "/data"},
			corev1.VolumeMount{Name: "data", MountPath: "/data/wal"})
	}},
	{"the container mounts one of two volumes", "pod/db-0", crashesOnVolume, stuck, func(s *scene) {
		s.fillDisk()
		s.addLogVolume()
		s.mount("db", corev1.VolumeMount{Name: "data", MountPath: "/var/lib/db"})
	}},
	{"a full emptyDir", "pod/db-0", "pod: crashes", stuck, func(s *scene) {
		s.fillDisk()
		s.mount("db", corev1.VolumeMount{Name: "data", MountPath: "/data"},
			corev1.VolumeMount{Name: "scratch", MountPath: "/data/wal"})
	}},
	{"a full disk in a container that mounts no claim", "pod/db-0", "pod: crashes", stuck, func(s *scene) {
		s.fillDisk()
		s.mount("db")
		s.mount("other", corev1.VolumeMount{Name: "data", MountPath: "/var/lib/db"})
	}},
	{"a corrupt filesystem", "pod/db-0", crashesOnVolume + " (FilesystemCorrupt)", stuck, func(s *scene) {
		s.crash(corev1.ContainerStateTerminated{Message: "ls: cannot access '/data/db': Structure needs cleaning"})
	}},
	{"a crash loop in an old pod", "pod/db-0", "pod: crashes", stuck, func(s *scene) {
		s.crash(corev1.ContainerStateTerminated{Message: "unknown flag --fast"})
		s.pod.CreationTimestamp = *ago(90 * 24 * time.Hour)
		s.pod.Status.Conditions = []corev1.PodCondition{
			{Type: corev1.PodReady, Status: corev1.ConditionFalse, LastTransitionTime: *ago(4 * time.Minute)},
		}
	}},
	{"out of memory", "pod/db-0", "pod: crashes", stuck, func(s *scene) {
		s.crash(corev1.ContainerStateTerminated{Reason: "OOMKilled"})
	}},
	{"a subPath fails", "pod/db-0", "pod: container cannot be set up", stuck, containerWaits(
		"CreateContainerConfigError", `failed to create subPath directory for volumeMount "data" of container "db"`)},
	{"a wrong image", "pod/db-0", "pod: container waits", stuck, containerWaits(
		"ImagePullBackOff", `Back-off pulling image "postgress"`)},
	{"an unknown error of the runtime", "pod/db-0", "pod: container waits", stuck, containerWaits(
		"CreateContainerError", "error 42")},
	{"an init container runs", "pod/db-0", "pod: containers are starting", waits, func(s *scene) {
		s.starting()
		s.runContainer()
	}},

	{"an image is being pulled", "pod/db-0", "pod: kubelet at work", waits, func(s *scene) {
		s.starting()
		s.inform(s.pod, "Pulling", `Pulling image "postgres"`, 5*time.Minute)
	}},
	{"a change of owner takes hours", "pod/db-0", "pod: kubelet at work", stuck, func(s *scene) {
		s.starting()
		s.pod.CreationTimestamp = *ago(3 * time.Hour)
		s.raise(s.pod, corev1.EventTypeWarning, "VolumePermissionChangeInProgress", "processed 9000000 files", 2*time.Hour)
	}},
	{"a timeout follows the real error", "pod/db-0", "pod: well-known mount failure (ServerDenied)", stuck,
		func(s *scene) {
			kubeletWarns("FailedMount", accessDenied)(s)
			s.raise(s.pod, corev1.EventTypeWarning, "FailedMount", mountTimeout, time.Second)
		}},
	{"an unknown mount error", "pod/db-0", "pod: mount failure", stuck, kubeletWarns("FailedMount", "error 42")},
	{"an attach error, for a restricted user", "pod/db-0", "pod: attach failure in an event", stuck, func(s *scene) {
		kubeletWarns("FailedAttachVolume", "AttachmentLimitExceeded")(s)
		s.hide(facts.NeedStorage)
	}},
	{"an unknown attach error, for a restricted user", "pod/db-0", "pod: attach failure in an event", stuck,
		func(s *scene) {
			kubeletWarns("FailedAttachVolume", "error 42")(s)
			s.hide(facts.NeedStorage)
		}},
	{"the network fails after a mount error", "pod/db-0", "pod: other warning", stuck, func(s *scene) {
		kubeletWarns("FailedMount", accessDenied)(s)
		s.raise(s.pod, corev1.EventTypeWarning, "FailedCreatePodSandBox", "failed to assign an IP address", time.Second)
	}},
	{"a silent kubelet", "pod/db-0", "pod: kubelet silent", stuck, (*scene).starting},
	{"a pod that has not started, and no events", "pod/db-0", "pod: not started, events unknown", stuck, func(s *scene) {
		s.starting()
		s.hide(facts.NeedEvents)
	}},
}
