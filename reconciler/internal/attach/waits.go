package attach

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/guard"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// stuckAfter is when a wait that is routine becomes a Warning. The kubelet raises none for a disk that never comes.
const stuckAfter = time.Minute

// overdue waits with a routine reason until stuckAfter has passed since began, and from then on with the other.
func overdue(began, now time.Time, routine, stuck reason.Reason) guard.Step {
	if deadline := began.Add(stuckAfter); now.Before(deadline) {
		return guard.WaitUntil(deadline, routine)
	}
	return guard.Wait(stuck)
}

func awaitAttach(w Want, a Attachment, now time.Time) guard.Step {
	what, node := w.title(), w.Node.Name
	if a.Status.Attached {
		step := guard.Done(reason.VolumeAttached.Sayf("%s is attached to node %q", what, node))
		if w.Pod.Status.Phase == corev1.PodPending {
			return step.Tell(w.Pod)
		}
		return step
	}
	if failure := a.Status.AttachError; failure != nil {
		return guard.Wait(reason.AttachStuck.Sayf("%s cannot be attached to node %q: %s", what, node, failure.Message)).Tell(w.Pod)
	}
	cause := fmt.Sprintf("the attacher of driver %q has begun, and has not finished. See its log, and the disk in the cloud", a.Disk.Driver)
	if !w.Registered {
		cause = fmt.Sprintf("driver %q has not registered there. Check its node plugin", a.Disk.Driver)
	} else if len(a.Finalizers) == 0 {
		cause = fmt.Sprintf("no attacher has taken it on. Check that the controller of driver %q is running", a.Disk.Driver)
	}
	return overdue(a.CreationTimestamp.Time, now,
		reason.AttachRequested.Sayf("%s is being attached to node %q", what, node),
		reason.AttachStuck.Sayf("%s is still not attached to node %q: %s", what, node, cause)).Tell(w.Pod)
}

func awaitDetach(a Attachment, now time.Time) guard.Step {
	node := a.Spec.NodeName
	if failure := a.Status.DetachError; failure != nil {
		return a.tellVolume(guard.Wait(reason.DetachStuck.Sayf("disk %s cannot be detached from node %q: %s", a.Disk, node, failure.Message)))
	}
	step := overdue(a.DeletionTimestamp.Time, now,
		reason.DetachRequested.Sayf("disk %s is being detached from node %q", a.Disk, node),
		reason.DetachStuck.Sayf("disk %s is still not detached from node %q. Check the attacher of driver %q, and the disk in the cloud", a.Disk, node, a.Disk.Driver))
	if step.Why.Trouble {
		return a.tellVolume(step)
	}
	return step
}

// awaitTurn says why a pod cannot have the disk while another attachment exists.
func (s DiskSnapshot) awaitTurn(w Want, a Attachment, now time.Time) guard.Step {
	say := func(code reason.Code, cause string) reason.Reason {
		return code.Sayf("%s cannot be attached to node %q yet: %s", w.title(), w.Node.Name, cause)
	}
	holder := slices.IndexFunc(s.Wants, a.Serves)
	cause := s.Tend(a, now).Why
	switch {
	case a.foreign():
		cause = reason.AttachStuck.Sayf("VolumeAttachment %s, which Moorage did not make, has it on node %q. Delete that once it is not needed", a.Name, a.Spec.NodeName)
	case holder < 0 || a.deleting():
	case s.Wants[holder].Pod.DeletionTimestamp != nil && volume.Ready(a.Node):
		cause = reason.WaitForDetach.Sayf("%s on node %q is still stopping", podTitle(s.Wants[holder].Pod, w.Pod), a.Spec.NodeName)
	case !volume.Ready(a.Node):
		cause = reason.AttachStuck.Sayf("%s may still use it on node %q, which is not Ready. %s", podTitle(s.Wants[holder].Pod, w.Pod), a.Spec.NodeName, ifOff(a.Spec.NodeName))
	case a.Spec.NodeName == w.Node.Name:
		cause = reason.AttachStuck.Sayf("%s has it there under the handle %q. Spell the handle in one way", podTitle(s.Wants[holder].Pod, w.Pod), a.Disk.Handle)
	default:
		cause = reason.AttachStuck.Sayf("%s uses it on node %q, and it can be on one node at a time. Stop that pod, or run both on one node",
			podTitle(s.Wants[holder].Pod, w.Pod), a.Spec.NodeName)
	}
	if cause.Trouble || a.Node == nil && !a.deleting() && a.mark() == "" {
		return guard.Wait(say(reason.AttachStuck, cause.Message)).Tell(w.Pod)
	}
	began := w.Pod.CreationTimestamp.Time
	if a.deleting() || a.mark() != "" {
		began = now // The detach has a clock of its own.
	}
	return overdue(began, now, say(reason.WaitForDetach, cause.Message), say(reason.AttachStuck, cause.Message)).Tell(w.Pod)
}

func whyMounted(a Attachment) reason.Reason {
	if !volume.Ready(a.Node) {
		return reason.DetachStuck.Sayf("node %q is not Ready, and last said that it has disk %s mounted. %s", a.Spec.NodeName, a.Disk, ifOff(a.Spec.NodeName))
	}
	return reason.StillMounted.Sayf("the kubelet of node %q has yet to unmount disk %s", a.Spec.NodeName, a.Disk)
}

// WhyNotReady says why the disks of a node that is not Ready stay on it.
func WhyNotReady(node string) reason.Reason {
	return reason.NodeNotReady.Sayf("node %q is not Ready, and its disks stay because it may still be writing to them. %s", node, ifOff(node))
}

func ifOff(node string) string {
	return fmt.Sprintf("Once you are sure that the machine is off: kubectl taint node %s %s=nodeshutdown:NoExecute", node, corev1.TaintNodeOutOfService)
}

func whyHeldWithoutNode(a Attachment, deadline, now time.Time) reason.Reason {
	node, machine := a.Spec.NodeName, a.Annotations[volume.AnnInstance]
	switch {
	case a.Power == cloud.Running:
		return reason.NodeGone.Sayf("node %q is gone, but its machine %s runs and may be writing to disk %s. Stop the machine", node, machine, a.Disk)
	case now.Before(deadline):
		return reason.NodeGone.Sayf("node %q is gone, and its machine may be writing to disk %s. The disk is taken from it at %s", node, a.Disk, deadline.UTC().Format(time.RFC3339))
	default:
		return reason.NodeGone.Sayf("node %q is gone, and the cloud has not said whether its machine %s runs. Disk %s stays until it does", node, machine, a.Disk)
	}
}

func (a Attachment) tellVolume(step guard.Step) guard.Step {
	if a.Volume == nil {
		return step.Tell(a.VolumeAttachment)
	}
	return step.Tell(a.Volume)
}

func (w Want) title() string {
	if w.ClaimName == "" {
		return fmt.Sprintf("volume %q (disk %s)", w.Source.Name, w.Disk)
	}
	return fmt.Sprintf("claim %q (disk %s)", w.ClaimName, w.Disk)
}

// podTitle names a pod to the owner of another, who may not be allowed to know of other namespaces.
func podTitle(pod, reader *corev1.Pod) string {
	if pod.Namespace != reader.Namespace {
		return "a pod of another namespace"
	}
	return fmt.Sprintf("pod %q", pod.Name)
}
