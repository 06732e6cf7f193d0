//go:build real

package corpus_test

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/fakenode"
)

// The helpers here play the sidecars of a driver that does not run in the test, and the kubelet. Each acts only on its
// stage's objects, so states can share a driver's name.

type driverChange = func(*storagev1.CSIDriverSpec)

func attachless(spec *storagev1.CSIDriverSpec) { spec.AttachRequired = new(false) }

func (s stage) createDriver(name string, changes ...driverChange) {
	driver := &storagev1.CSIDriver{ObjectMeta: metav1.ObjectMeta{Name: name}}
	for _, change := range changes {
		change(&driver.Spec)
	}
	s.Must(client.IgnoreAlreadyExists(s.Client.Create(s.t.Context(), driver)))
}

func (s stage) registerPlugin(driver, node string) {
	csiNode := &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: node}}
	s.Update(csiNode, func() {
		csiNode.Spec.Drivers = append(csiNode.Spec.Drivers, storagev1.CSINodeDriver{Name: driver, NodeID: node})
	})
}

// install creates a CSIDriver and registers its plugin on the stage's node. It returns the driver's name.
func (s stage) install(driver string, changes ...driverChange) string {
	s.createDriver(driver, changes...)
	s.registerPlugin(driver, s.node)
	return driver
}

// provisioned is the claim "data" on a volume that looks as if the driver had provisioned it.
func (s stage) provisioned(
	driver string, changes ...func(*corev1.PersistentVolume),
) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	pv := s.CSIVolume("v", "10Gi", s.class(of(driver)), driver)
	pv.Annotations = map[string]string{storagehelpers.AnnDynamicallyProvisioned: driver}
	pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
	for _, change := range changes {
		change(pv)
	}
	return s.bind("data", pv)
}

// failProvisioning creates the pod "app" and its claim, which the provisioner fails with that error.
func (s stage) failProvisioning(class, message string, changes ...claimChange) string {
	claim := s.claim("data", class, changes...)
	s.Create(s.pod("app", "data"))
	s.WaitEvent(claim, "ExternalProvisioning")
	s.event(claim, "PersistentVolumeClaim", corev1.EventTypeNormal, "Provisioning",
		fmt.Sprintf(`External provisioner is provisioning volume for claim "%s/data"`, s.Namespace))
	s.event(claim, "PersistentVolumeClaim", corev1.EventTypeWarning, "ProvisioningFailed",
		fmt.Sprintf("failed to provision volume with StorageClass %q: %s", class, message))
	return "pod/app"
}

// answerAttach waits for the volume's VolumeAttachment on the stage's node, and gives it that status.
func (s stage) answerAttach(
	pv *corev1.PersistentVolume, status storagev1.VolumeAttachmentStatus,
) *storagev1.VolumeAttachment {
	va := &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: fakenode.AttachmentName(pv.Spec.CSI.Driver, pv.Spec.CSI.VolumeHandle, s.node)},
	}
	s.WaitFor(va, "to exist", func() bool { return true })
	s.addFinalizer(va, "external-attacher/"+strings.ReplaceAll(pv.Spec.CSI.Driver, ".", "-"))
	s.UpdateStatus(va, func() { va.Status = status })
	return va
}

func volumeError(message string) *storagev1.VolumeError {
	return &storagev1.VolumeError{Time: metav1.Now(), Message: message}
}

// failAttach creates the pod "app", whose volume the attacher fails with that error.
func (s stage) failAttach(pv *corev1.PersistentVolume, message string) *corev1.Pod {
	pod := s.pod("app", "data")
	s.Create(pod)
	s.answerAttach(pv, storagev1.VolumeAttachmentStatus{AttachError: volumeError(message)})
	s.WaitEvent(pod, "FailedAttachVolume")
	s.containerWaits(pod, "ContainerCreating", "")
	return pod
}

// hold creates a pod whose containers do not start. It first attaches these volumes, which have no attacher.
func (s stage) hold(pod *corev1.Pod, attach ...*corev1.PersistentVolume) *corev1.Pod {
	hook := s.Nodes.HoldStart(fakenode.Named(pod))
	s.Create(pod)
	for _, pv := range attach {
		s.answerAttach(pv, storagev1.VolumeAttachmentStatus{Attached: true})
	}
	s.Until("the node to reach the pod's start", hook.Reached)
	return pod
}

// failMount reports a failure of the kubelet's operation MountDevice or SetUp.
func (s stage) failMount(pod *corev1.Pod, operation string, pv *corev1.PersistentVolume, message string) string {
	s.containerWaits(pod, "ContainerCreating", "")
	s.event(pod, "Pod", corev1.EventTypeWarning, "FailedMount",
		fmt.Sprintf("MountVolume.%s failed for volume %q : %s", operation, pv.Name, message))
	return "pod/" + pod.Name
}

// mountError is how k8s.io/mount-utils reports a failure of the program mount.
func mountError(arguments, output string) string {
	return "mount failed: exit status 32\nMounting command: mount\nMounting arguments: " + arguments +
		"\nOutput: " + output + "\n"
}

func stagingPath(pv *corev1.PersistentVolume) string {
	return "/var/lib/kubelet/plugins/kubernetes.io/csi/pv/" + pv.Name + "/globalmount"
}

// mountAt sets where the container mounts the claim. It also has the kubelet copy the end of a failed container's log
// into the pod's status, which it does not do by default.
func mountAt(spec *corev1.PodSpec, path string) {
	spec.Containers[0].VolumeMounts[0].MountPath = path
	spec.Containers[0].TerminationMessagePolicy = corev1.TerminationMessageFallbackToLogsOnError
}

// crashing creates a pod that mounts its claim at that path, and whose container keeps exiting with that message.
func (s stage) crashing(pod *corev1.Pod, path, message string) string {
	mountAt(&pod.Spec, path)
	s.Create(pod)
	s.WaitRunning(pod)
	s.crashLoop(pod, message)
	return "pod/" + pod.Name
}

func (s stage) crashLoop(pod *corev1.Pod, message string) {
	which := fmt.Sprintf("%s_%s(%s)", pod.Name, pod.Namespace, pod.UID)
	s.UpdateStatus(pod, func() {
		pod.Status.Phase = corev1.PodRunning
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "app", Image: "app"}}
		setReady(pod, false)
		status := &pod.Status.ContainerStatuses[0]
		status.RestartCount = 3
		status.State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{
			Reason: "CrashLoopBackOff", Message: "back-off 40s restarting failed container=app pod=" + which,
		}}
		status.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{
			ExitCode: 1, Reason: "Error", Message: message,
			StartedAt: metav1.NewTime(time.Now().Add(-time.Second)), FinishedAt: metav1.Now(),
		}
	})
	s.event(pod, "Pod", corev1.EventTypeWarning, "BackOff", "Back-off restarting failed container app in pod "+which)
}

func setReady(pod *corev1.Pod, ready bool) {
	pod.Status.ContainerStatuses[0].Ready, pod.Status.ContainerStatuses[0].Started = ready, &ready
	condition := corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionFalse}
	if ready {
		condition.Status = corev1.ConditionTrue
	}
	condition.LastTransitionTime = metav1.Now()
	pod.Status.Conditions = append(slices.DeleteFunc(pod.Status.Conditions,
		func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady }), condition)
}

// awaitPod waits for a pod of the stage that a controller creates.
func (s stage) awaitPod(match func(corev1.Pod) bool) (found *corev1.Pod) {
	s.Until("a controller to create a pod", func() bool {
		var pods corev1.PodList
		s.Must(s.Client.List(s.t.Context(), &pods, client.InNamespace(s.Namespace)))
		for _, pod := range pods.Items {
			if match(pod) {
				found = &pod
			}
		}
		return found != nil
	})
	return found
}
