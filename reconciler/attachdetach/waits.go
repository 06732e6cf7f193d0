package attachdetach

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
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
	cause := fmt.Sprintf(
		"the attacher of driver %q has begun, and has not finished. See its log, and the disk in the cloud", a.Disk.Driver)
	if !w.Registered {
		cause = fmt.Sprintf("driver %q has not registered there. Check its node plugin", a.Disk.Driver)
	} else if len(a.Finalizers) == 0 {
		cause = fmt.Sprintf("no attacher has taken it on. Check that the controller of driver %q is running", a.Disk.Driver)
	}
	return waitThenWarn(a.CreationTimestamp.Time, now,
		reason.AttachRequested.Withf("%s is being attached to node %q", what, node),
		reason.AttachStuck.Withf("%s is still not attached to node %q: %s", what, node, cause)).WithEvent(w.Pod)
}

func awaitDetach(a Attachment, now time.Time) engine.Step {
	node := a.Spec.NodeName
	if failure := a.Status.DetachError; failure != nil {
		why := reason.DetachStuck.Withf("disk %s cannot be detached from node %q: %s", a.Disk, node, failure.Message)
		return a.withVolumeEvent(engine.Wait(why))
	}
	step := waitThenWarn(a.DeletionTimestamp.Time, now,
		reason.DetachRequested.Withf("disk %s is being detached from node %q", a.Disk, node),
		reason.DetachStuck.Withf(
			"disk %s is still not detached from node %q. Check the attacher of driver %q, and the disk in the cloud",
			a.Disk, node, a.Disk.Driver))
	if step.Why.Trouble {
		return a.withVolumeEvent(step)
	}
	return step
}

// waitForOtherAttachment says why a pod cannot have the disk while another attachment exists.
func (s DiskSnapshot) waitForOtherAttachment(w PodRequest, a Attachment, now time.Time) engine.Step {
	say := func(code reason.Code, cause string) reason.Reason {
		return code.Withf("%s cannot be attached to node %q yet: %s", w.title(), w.Node.Name, cause)
	}
	holder := slices.IndexFunc(s.Requests, a.IsFor)
	cause := s.DecideAttachment(a, now).Why
	switch {
	case a.managedElsewhere():
		cause = reason.AttachStuck.Withf(
			"VolumeAttachment %s, which Moorage did not make, has it on node %q. Delete that once it is not needed",
			a.Name, a.Spec.NodeName)
	case holder < 0 || a.deleting():
	case s.Requests[holder].Pod.DeletionTimestamp != nil && volume.Ready(a.Node):
		cause = reason.WaitForDetach.Withf("%s on node %q is still stopping",
			podTitle(s.Requests[holder].Pod, w.Pod), a.Spec.NodeName)
	case !volume.Ready(a.Node):
		cause = reason.AttachStuck.Withf("%s may still use it on node %q, which is not Ready. %s",
			podTitle(s.Requests[holder].Pod, w.Pod), a.Spec.NodeName, taintHint(a.Spec.NodeName))
	case a.Spec.NodeName == w.Node.Name:
		cause = reason.AttachStuck.Withf("%s has it there under the handle %q. Spell the handle in one way",
			podTitle(s.Requests[holder].Pod, w.Pod), a.Disk.Handle)
	default:
		cause = reason.AttachStuck.Withf(
			"%s uses it on node %q, and it can be on one node at a time. Stop that pod, or run both on one node%s",
			podTitle(s.Requests[holder].Pod, w.Pod), a.Spec.NodeName, volume.WhyNotShared(w.Volume))
	}
	if cause.Trouble || a.Node == nil && !a.deleting() && a.mark() == "" {
		return engine.Wait(say(reason.AttachStuck, cause.Message)).WithEvent(w.Pod)
	}
	began := w.Pod.CreationTimestamp.Time
	if a.deleting() || a.mark() != "" {
		began = now // awaitDetach reports a slow detach, so this wait does not become a Warning.
	}
	return waitThenWarn(began, now, say(reason.WaitForDetach, cause.Message), say(reason.AttachStuck, cause.Message)).
		WithEvent(w.Pod)
}

func whyMounted(a Attachment) reason.Reason {
	if !volume.Ready(a.Node) {
		return reason.DetachStuck.Withf("node %q is not Ready, and last said that it has disk %s mounted. %s",
			a.Spec.NodeName, a.Disk, taintHint(a.Spec.NodeName))
	}
	return reason.StillMounted.Withf("the kubelet of node %q has yet to unmount disk %s", a.Spec.NodeName, a.Disk)
}

func taintHint(node string) string {
	return fmt.Sprintf("Once you are sure that the machine is off: kubectl taint node %s %s=nodeshutdown:NoExecute",
		node, corev1.TaintNodeOutOfService)
}

func whyHeldWithoutNode(a Attachment, deadline, now time.Time) reason.Reason {
	node, machine := a.Spec.NodeName, a.Annotations[volume.AnnInstance]
	switch {
	case a.machineRuns() && a.NewID != "":
		return reason.NodeGone.Withf("the CSI plugin of node %q now gives the ID %s, but machine %s has disk %s, and runs. "+
			"If the node is still that machine, correct the plugin's ID. Otherwise stop the machine", node, a.NewID,
			machine, a.Disk)
	case a.machineRuns():
		return reason.NodeGone.Withf(
			"node %q is gone, but its machine %s runs and may be writing to disk %s. Stop the machine", node, machine, a.Disk)
	case a.deletedUnconfirmed():
		return reason.NodeGone.Withf("node %q is gone, and keeps disk %s: %s",
			node, a.Disk, volume.DescribeUnconfirmedDeletion(a.Instance, nil, a.Name))
	case now.Before(deadline):
		return reason.NodeGone.Withf(
			"node %q is gone, and its machine may be writing to disk %s. The disk is taken from it at %s",
			node, a.Disk, deadline.UTC().Format(time.RFC3339))
	default:
		return reason.NodeGone.Withf("node %q is gone, and the cloud has not said whether its machine %s runs. "+
			"Disk %s stays until it does", node, machine, a.Disk)
	}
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
