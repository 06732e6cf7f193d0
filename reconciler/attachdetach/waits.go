package attachdetach

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
)

// stuckAfter is how long a routine wait lasts before it becomes a Warning. The kubelet raises no Warning for a disk
// that is never attached.
const stuckAfter = time.Minute

// waitThenWarn waits with the routine reason until stuckAfter has passed since began, and then with the stuck reason.
func waitThenWarn(began, now time.Time, routine, stuck reason.Reason) engine.Step {
	if deadline := began.Add(stuckAfter); now.Before(deadline) {
		return engine.WaitUntil(deadline, routine)
	}
	return engine.Wait(stuck)
}

func awaitAttach(w PodRequest, a Attachment, now time.Time) engine.Step {
	what, node := w.title(), w.Node.Name
	if a.Status.Attached {
		step := engine.Done(reason.VolumeAttached.Withf("%s is attached to node %q", what, node))
		if w.Pod.Status.Phase == corev1.PodPending {
			return step.WithEvent(w.Pod)
		}
		return step
	}
	if failure := a.Status.AttachError; failure != nil {
		why := reason.AttachStuck.Withf("%s cannot be attached to node %q: %s", what, node, failure.Message)
		return engine.Wait(why).WithEvent(w.Pod)
	}
	return waitThenWarn(a.CreationTimestamp.Time, now,
		reason.AttachRequested.Withf("%s is being attached to node %q", what, node),
		whyAttachOverdue(w, a)).WithEvent(w.Pod)
}

func whyAttachOverdue(w PodRequest, a Attachment) reason.Reason {
	node, driver := w.Node.Name, a.Disk.Driver
	overdue := fmt.Sprintf("%s is still not attached to node %q", w.title(), node)
	switch {
	case !w.Registered:
		return reason.AttachStuck.Withf("%s: driver %q has not registered on that node", overdue, driver).
			WithFix("Check that the node plugin of driver %q runs on node %q: kubectl get pods -A --field-selector %s",
				driver, node, terminal.ShellWord("spec.nodeName="+node))
	case len(a.Finalizers) == 0:
		return reason.AttachStuck.Withf("%s: no attacher has started on VolumeAttachment %s", overdue, a.Name).
			WithFix("Check that the controller of driver %q is running", driver)
	default:
		return reason.AttachStuck.Withf("%s: the attacher of driver %q has started, but has not finished", overdue, driver).
			WithFix("%s", howToCheckAttacher(a))
	}
}

func howToCheckAttacher(a Attachment) string {
	return fmt.Sprintf("Search the log of the attacher of driver %q for %s, and check the state of disk %s in the cloud",
		a.Disk.Driver, a.Name, a.Disk)
}

func awaitDetach(a Attachment, now time.Time) engine.Step {
	node := a.Spec.NodeName
	if failure := a.Status.DetachError; failure != nil {
		why := reason.DetachStuck.Withf("disk %s cannot be detached from node %q: %s", a.Disk, node, failure.Message)
		return a.withVolumeEvent(engine.Wait(why))
	}
	step := waitThenWarn(a.DeletionTimestamp.Time, now,
		reason.DetachRequested.Withf("disk %s is being detached from node %q", a.Disk, node),
		reason.DetachStuck.Withf("disk %s is still not detached from node %q, and its attacher reports no error",
			a.Disk, node).WithFix("%s", howToCheckAttacher(a)))
	if step.Why.Trouble {
		return a.withVolumeEvent(step)
	}
	return step
}

// waitForOtherAttachment says why a pod cannot have the disk while another attachment exists.
func (s DiskSnapshot) waitForOtherAttachment(w PodRequest, a Attachment, now time.Time) engine.Step {
	say := func(code reason.Code, cause reason.Reason, fix string) reason.Reason {
		return code.Withf("%s cannot be attached to node %q yet: %s", w.title(), w.Node.Name, cause.Cause()).
			WithFix("%s", cmp.Or(cause.Fix, fix))
	}
	holder := slices.IndexFunc(s.Requests, a.IsFor)
	cause := s.DecideAttachment(a, now).Why
	// ifOverdue is the instruction for a routine cause, which has none of its own, once the wait has become a Warning.
	ifOverdue := "Check the state of the other attachment: kubectl describe volumeattachment " + terminal.ShellWord(a.Name)
	if cause.Code == reason.StillMounted {
		ifOverdue = fmt.Sprintf("Search the kubelet's log on node %q for an unmount error, "+
			"and stop any process that keeps the mount busy", a.Spec.NodeName)
	}
	switch {
	case a.managedElsewhere():
		cause = reason.AttachStuck.Withf("VolumeAttachment %s, which Moorage did not create, has the disk on node %q",
			a.Name, a.Spec.NodeName).
			WithFix("Once nothing on that node uses the disk, delete the attachment: kubectl delete volumeattachment %s",
				terminal.ShellWord(a.Name))
	case holder < 0 || a.deleting():
	case s.Requests[holder].Pod.DeletionTimestamp != nil && volume.Ready(a.Node):
		cause = reason.WaitForDetach.Withf("%s on node %q is still stopping",
			podTitle(s.Requests[holder].Pod, w.Pod), a.Spec.NodeName)
		ifOverdue = howToCheckStopping(s.Requests[holder].Pod, w.Pod)
	case !volume.Ready(a.Node):
		cause = reason.AttachStuck.Withf("%s may still use it on node %q, which is not Ready",
			podTitle(s.Requests[holder].Pod, w.Pod), a.Spec.NodeName).WithFix("%s", howToFreeNode(a.Spec.NodeName))
	case a.Spec.NodeName == w.Node.Name:
		cause = reason.AttachStuck.Withf("%s already uses the disk on that node under the handle %q",
			podTitle(s.Requests[holder].Pod, w.Pod), a.Disk.Handle).
			WithFix("Recreate this pod's volume with the handle spelled %q instead of %q", a.Disk.Handle, w.Disk.Handle)
	default:
		cause = reason.AttachStuck.Withf("%s uses it on node %q, and the disk can be on one node at a time%s",
			podTitle(s.Requests[holder].Pod, w.Pod), a.Spec.NodeName, volume.WhyNotShared(w.Volume)).
			WithFix("Stop the pod that uses the disk on node %q, or run pod %q on that node too", a.Spec.NodeName, w.Pod.Name)
	}
	stuck := say(reason.AttachStuck, cause, ifOverdue)
	if cause.Trouble || a.Node == nil && !a.deleting() && a.mark() == "" {
		return engine.Wait(stuck).WithEvent(w.Pod)
	}
	began := w.Pod.CreationTimestamp.Time
	if a.deleting() || a.mark() != "" {
		began = now // awaitDetach reports a slow detach, so this wait does not become a Warning.
	}
	return waitThenWarn(began, now, say(reason.WaitForDetach, cause, ""), stuck).WithEvent(w.Pod)
}

// howToCheckStopping is the instruction, shown on reader, for a pod that is slow to stop.
func howToCheckStopping(pod, reader *corev1.Pod) string {
	if pod.Namespace != reader.Namespace {
		return fmt.Sprintf("Ask a cluster administrator why the Terminating pod on node %q has not stopped",
			pod.Spec.NodeName)
	}
	return fmt.Sprintf("Check why the pod has not stopped: kubectl describe pod %s -n %s",
		terminal.ShellWord(pod.Name), terminal.ShellWord(pod.Namespace))
}

func whyMounted(a Attachment) reason.Reason {
	if !volume.Ready(a.Node) {
		return reason.DetachStuck.Withf("node %q is not Ready, and last said that it has disk %s mounted",
			a.Spec.NodeName, a.Disk).WithFix("%s", howToFreeNode(a.Spec.NodeName))
	}
	return reason.StillMounted.Withf("the kubelet of node %q has yet to unmount disk %s", a.Spec.NodeName, a.Disk)
}

func howToFreeNode(node string) string {
	return fmt.Sprintf("Bring node %q back, or stop its machine. Once you are sure that the machine is off: %s",
		node, volume.TaintCommand(node))
}

func whyHeldWithoutNode(a Attachment, deadline, now time.Time) reason.Reason {
	node, machine := a.Spec.NodeName, a.Annotations[volume.AnnInstance]
	switch {
	case a.machineRuns() && a.NewID != "":
		return reason.NodeGone.Withf(
			"the CSI plugin of node %q now gives the ID %s, but machine %s still has disk %s and is running",
			node, a.NewID, machine, a.Disk).
			WithFix("If node %q is still machine %s, correct the ID that its plugin reports. Otherwise stop machine %[2]s",
				node, machine)
	case a.machineRuns():
		return reason.NodeGone.Withf("node %q is gone, but its machine %s runs and may be writing to disk %s",
			node, machine, a.Disk).WithFix("Stop machine %s in the cloud", machine)
	case a.deletedUnconfirmed():
		cause, fix := volume.DescribeUnconfirmedDeletion(a.Instance, nil, a.Name)
		return reason.NodeGone.Withf("node %q is gone, and keeps disk %s: %s", node, a.Disk, cause).WithFix("%s", fix)
	case now.Before(deadline):
		return reason.NodeGone.Withf(
			"node %q is gone, and its machine may be writing to disk %s. Moorage detaches the disk by force at %s",
			node, a.Disk, deadline.UTC().Format(time.RFC3339)).
			WithFix("Make sure that the machine of node %q is off before then", node)
	default:
		return reason.NodeGone.Withf("node %q is gone, and the cloud has not said whether its machine %s runs. "+
			"Disk %s stays attached until the cloud answers", node, machine, a.Disk).
			WithFix("If this lasts, check that Moorage's credentials can read machine %s in the cloud", machine)
	}
}

// whyForced is the reason for detaching a disk that the node's kubelet has not reported unmounted.
func whyForced(a Attachment, evidence string) reason.Reason {
	return reason.DetachForced.Withf("disk %s is being detached by force from node %q, %s",
		a.Disk, a.Spec.NodeName, evidence).
		WithFix("Keep the machine of node %q off until the disk is detached", a.Spec.NodeName)
}

func (a Attachment) withVolumeEvent(step engine.Step) engine.Step {
	if a.Volume == nil {
		return step.WithEvent(a.VolumeAttachment)
	}
	return step.WithEvent(a.Volume)
}

func (w PodRequest) title() string {
	if w.ClaimName == "" {
		return fmt.Sprintf("volume %q (disk %s)", w.Source.Name, w.Disk)
	}
	return fmt.Sprintf("claim %q (disk %s)", w.ClaimName, w.Disk)
}

// podTitle names pod in a message that is shown on reader. The owner of reader may have no permission to see other
// namespaces.
func podTitle(pod, reader *corev1.Pod) string {
	if pod.Namespace != reader.Namespace {
		return "a pod of another namespace"
	}
	return fmt.Sprintf("pod %q", pod.Name)
}
