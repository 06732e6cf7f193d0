package recycle

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

// Reasons in a pod's status.
const (
	deadlineExceeded = "DeadlineExceeded"
	cancelled        = "RecycleCancelled"
	deletionByPodGC  = "DeletionByPodGC"
)

// followPod handles a scrub pod from its creation to its removal: steps 3 to 5.
func (s Snapshot) followPod(now time.Time) engine.Step {
	pod := s.pod
	recorded := s.pv.Annotations[annPod] == string(pod.UID)
	deadline := pod.CreationTimestamp.Add(s.settings.Deadline + time.Second) // The timestamp is rounded down.
	switch {
	case !recorded && s.pv.Annotations[annPod] != "":
		return s.handleMissingPod(now)
	case !recorded && (volume.Ended(pod) || gated(pod) && (s.scrubbed() || s.cancelReason() != "" || !s.bound())):
		return s.removePod()
	case !recorded:
		why := s.describe(reason.Recycling, "is to be scrubbed by pod %q", s.scrub)
		return s.patchVolume(why, func(pv *corev1.PersistentVolume) {
			annotate(pv, annPod, string(pod.UID))
			delete(pv.Annotations, annScrubbed)
			started := s.record
			started.Started = true
			started.store(pv)
		})
	case hasStopped(pod):
		return s.recordResult(pod, now)
	case volume.Ended(pod):
		return s.blockOnLostPod()
	case pod.DeletionTimestamp != nil:
		return s.waitForNode()
	case s.cancelReason() != "":
		return s.stopPod(cancelled, s.cancelReason())
	case !now.Before(deadline):
		return s.stopPod(deadlineExceeded, describeProgress(pod))
	case !s.bound() && (pod.Spec.NodeName == "" || pod.Status.Phase == corev1.PodPending): // No kubelet would start it.
		return s.stopPod(cancelled, "its claim was deleted or unbound")
	case gated(pod):
		return s.startScrub()
	default:
		why := s.describe(reason.Recycling, "waits for its scrub pod %q: %s", s.scrub, describeProgress(pod))
		return engine.WaitUntil(deadline, why).WithEvent(s.pv)
	}
}

// startScrub removes the pod's scheduling gate. This write goes to the pod, so the PV's resourceVersion does not guard
// it. Everything that it depends on is therefore read live just before (P2).
func (s Snapshot) startScrub() engine.Step {
	if step, held := s.waitIfHeld(); held {
		return step
	}
	if len(s.unreadHolders) > 0 {
		return engine.Read(s.unreadHolders...)
	}
	why := s.describe(reason.ScrubStarted, "is being erased by pod %q", s.scrub)
	return engine.Patch(s.pod, why, func(pod *corev1.Pod) {
		pod.Spec.SchedulingGates = slices.DeleteFunc(pod.Spec.SchedulingGates, isGate)
	}).WithEvent(s.pv).Destructive(duty.StartsScrub, s.holderReads...)
}

// stopPod ends the scrub pod without deleting it, so that the proof that it has stopped survives a Moorage crash. A
// scheduled pod gets an activeDeadlineSeconds that has already passed. A pod without a node is marked Failed directly,
// which no kubelet reverts.
func (s Snapshot) stopPod(podReason, message string) engine.Step {
	why := s.describe(reason.Recycling, "has its scrub pod %q stopped (%s): %s", s.scrub, podReason, message)
	switch {
	case s.pod.Spec.NodeName == "":
		return engine.PatchStatus(s.pod, why, func(pod *corev1.Pod) {
			pod.Status.Phase, pod.Status.Reason, pod.Status.Message = corev1.PodFailed, podReason, message
		}).WithEvent(s.pv)
	case !toldToStop(s.pod):
		return engine.Patch(s.pod, why, func(pod *corev1.Pod) { pod.Spec.ActiveDeadlineSeconds = new(int64(1)) }).
			WithEvent(s.pv)
	default:
		return s.waitForNode()
	}
}

func toldToStop(pod *corev1.Pod) bool { return ptr.Deref(pod.Spec.ActiveDeadlineSeconds, 0) == 1 }

func (s Snapshot) waitForNode() engine.Step {
	return s.waitForOperator(s.describe(reason.RecycleWaiting,
		"waits for node %q to confirm that scrub pod %q has stopped", s.pod.Spec.NodeName, s.scrub).
		WithFix("Only if the machine of node %q is off, force-delete the pod: kubectl delete pod %s -n %s --force",
			s.pod.Spec.NodeName, terminal.ShellWord(s.scrub.Name), terminal.ShellWord(s.scrub.Namespace)))
}

func (s Snapshot) removePod() engine.Step {
	if s.pod.DeletionTimestamp != nil {
		return s.wait(reason.Recycling, "waits for its scrub pod %q to be deleted", s.scrub)
	}
	return engine.Delete(s.pod, s.describe(reason.Recycling, "needs its scrub pod no more"))
}

// recordResult stores on the PV how the scrub pod ended, before the pod is deleted: step 4.
func (s Snapshot) recordResult(pod *corev1.Pod, now time.Time) engine.Step {
	switch {
	case pod.Status.Phase == corev1.PodSucceeded && !s.claimRefChanged():
		why := s.describe(reason.Recycling, "was emptied by pod %q", s.scrub)
		return s.patchVolume(why, func(pv *corev1.PersistentVolume) {
			delete(pv.Annotations, annPod)
			annotate(pv, annScrubbed, string(pv.Spec.ClaimRef.UID))
		})
	case s.cancelReason() != "":
		why := s.describe(reason.Recycling, "is left alone by pod %q", s.scrub)
		return s.patchVolume(why, func(pv *corev1.PersistentVolume) {
			delete(pv.Annotations, annPod)
		})
	default:
		return s.failAttempt(fmt.Sprintf("pod %q %s", s.scrub, s.describeFailure(pod)), now)
	}
}

// handleMissingPod handles a scrub pod that the PV records, but that no longer exists.
func (s Snapshot) handleMissingPod(now time.Time) engine.Step {
	switch {
	case s.lastPod != nil && string(s.lastPod.UID) == s.pv.Annotations[annPod]:
		return s.recordResult(s.lastPod, now)
	case len(s.unreadOwn) > 0:
		return engine.Read(s.unreadOwn...)
	default:
		return s.blockOnLostPod()
	}
}

// blockOnLostPod waits for an operator (P3). Another scrub would not help, because the lost pod may still be running
// and could erase the next tenant's data.
func (s Snapshot) blockOnLostPod() engine.Step {
	return s.waitForOperator(s.describe(reason.ScrubLost,
		"is blocked: no node has confirmed that its scrub pod %q stopped, so it may still be erasing", s.scrub).
		WithFix("Make sure that the pod's container has ended or that its machine is off. Then run: "+
			"kubectl annotate pv %s %s-", terminal.ShellWord(s.pv.Name), annPod))
}

// hasStopped reports whether a pod can no longer write. Phase Failed is not enough: the pod garbage collector fails the
// pods of a lost node without knowing whether they have stopped.
func hasStopped(pod *corev1.Pod) bool {
	if pod.Status.Phase != corev1.PodFailed {
		return pod.Status.Phase == corev1.PodSucceeded
	}
	if pod.Status.Reason == volume.ReasonMachineOff {
		return true
	}
	for _, status := range pod.Status.ContainerStatuses {
		if status.State.Running != nil {
			return false
		}
	}
	collected := slices.ContainsFunc(pod.Status.Conditions,
		func(c corev1.PodCondition) bool { return c.Reason == deletionByPodGC })
	return !collected || pod.Spec.NodeName == ""
}

func describeProgress(pod *corev1.Pod) string {
	if pod.Spec.NodeName == "" {
		for _, condition := range pod.Status.Conditions {
			if condition.Reason == corev1.PodReasonUnschedulable {
				return "it has no node: " + condition.Message
			}
		}
		return "it has no node"
	}
	return cmp.Or(waitingFor(pod), fmt.Sprintf("it is on node %q", pod.Spec.NodeName))
}

func waitingFor(pod *corev1.Pod) string {
	for _, status := range pod.Status.ContainerStatuses {
		if waiting := status.State.Waiting; waiting != nil && waiting.Message != "" {
			return fmt.Sprintf("it cannot start on node %q: %s: %s", pod.Spec.NodeName, waiting.Reason, waiting.Message)
		}
	}
	return ""
}

func (s Snapshot) describeFailure(pod *corev1.Pod) string {
	detail := pod.Status.Message
	for _, status := range pod.Status.ContainerStatuses {
		if ended := status.State.Terminated; ended != nil && ended.ExitCode != 0 {
			output := strings.ReplaceAll(strings.TrimSpace(ended.Message), "\n", "; ")
			detail = cmp.Or(detail, output, fmt.Sprintf("%s, exit code %d", ended.Reason, ended.ExitCode))
		}
	}
	detail = cmp.Or(detail, "no cause was reported")
	if pod.Status.Reason == deadlineExceeded {
		return fmt.Sprintf("did not finish within --scrub-deadline=%s: %s",
			s.settings.Deadline, cmp.Or(waitingFor(pod), detail))
	}
	return "failed: " + detail
}
