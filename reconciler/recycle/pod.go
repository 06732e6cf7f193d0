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
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

// Reasons in a pod's status.
const (
	deadlineExceeded = "DeadlineExceeded"
	cancelled        = "RecycleCancelled"
	deletionByPodGC  = "DeletionByPodGC"
)

// followPod sees a scrub pod from its creation to its removal: steps 3 to 5.
func (s Snapshot) followPod(now time.Time) engine.Step {
	pod := s.pod
	named := s.pv.Annotations[annPod] == string(pod.UID)
	deadline := pod.CreationTimestamp.Add(s.settings.Deadline + time.Second) // The timestamp is rounded down.
	switch {
	case !named && s.pv.Annotations[annPod] != "":
		return s.missingPod(now)
	case !named && (volume.Ended(pod) || gated(pod) && (s.scrubbed() || s.cancelReason() != "" || !s.bound())):
		return s.removePod()
	case !named:
		return s.patch(s.describe(reason.Recycling, "is to be scrubbed by pod %q", s.scrub),
			func(pv *corev1.PersistentVolume) {
				annotate(pv, annPod, string(pod.UID))
				delete(pv.Annotations, annScrubbed)
				started := s.record
				started.Started = true
				started.store(pv)
			})
	case stopped(pod):
		return s.recordResult(pod, now)
	case volume.Ended(pod):
		return s.lost()
	case pod.DeletionTimestamp != nil:
		return s.waitForNode()
	case s.cancelReason() != "":
		return s.stop(cancelled, s.cancelReason())
	case !now.Before(deadline):
		return s.stop(deadlineExceeded, progress(pod))
	case !s.bound() && (pod.Spec.NodeName == "" || pod.Status.Phase == corev1.PodPending): // No kubelet would start it.
		return s.stop(cancelled, "its claim was deleted or unbound")
	case gated(pod):
		return s.start()
	default:
		return engine.WaitUntil(deadline,
			s.describe(reason.Recycling, "waits for its scrub pod %q: %s", s.scrub, progress(pod))).WithEvent(s.pv)
	}
}

// start lets the pod run. The write is to the pod, so no guard on the PV covers it: all is read live just before (P2).
func (s Snapshot) start() engine.Step {
	if step, held := s.held(); held {
		return step
	}
	if len(s.unreadHolders) > 0 {
		return engine.Read(s.unreadHolders...)
	}
	return engine.Patch(s.pod, s.describe(reason.ScrubStarted, "is being erased by pod %q", s.scrub),
		func(pod *corev1.Pod) {
			pod.Spec.SchedulingGates = slices.DeleteFunc(pod.Spec.SchedulingGates, isGate)
		}).WithEvent(s.pv).Destructive(duty.StartsScrub, s.holderReads...)
}

// stop ends a pod without deleting it, so the proof that it has stopped outlasts a crash. Its kubelet is given a
// deadline that has passed. One with no node is failed outright, which no kubelet undoes.
func (s Snapshot) stop(podReason, message string) engine.Step {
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
	return s.block(s.describe(reason.RecycleWaiting,
		"waits for node %q to confirm that scrub pod %q has stopped. If that machine is off, force-delete the pod",
		s.pod.Spec.NodeName, s.scrub))
}

func (s Snapshot) removePod() engine.Step {
	if s.pod.DeletionTimestamp != nil {
		return s.wait(reason.Recycling, "waits for its scrub pod %q to go", s.scrub)
	}
	return engine.Delete(s.pod, s.describe(reason.Recycling, "needs its scrub pod no more"))
}

// recordResult writes down how a pod ended, before that proof is deleted: step 4.
func (s Snapshot) recordResult(pod *corev1.Pod, now time.Time) engine.Step {
	switch {
	case pod.Status.Phase == corev1.PodSucceeded && !s.taken():
		return s.patch(s.describe(reason.Recycling, "was emptied by pod %q", s.scrub), func(pv *corev1.PersistentVolume) {
			delete(pv.Annotations, annPod)
			annotate(pv, annScrubbed, string(pv.Spec.ClaimRef.UID))
		})
	case s.cancelReason() != "":
		return s.patch(s.describe(reason.Recycling, "is left alone by pod %q", s.scrub), func(pv *corev1.PersistentVolume) {
			delete(pv.Annotations, annPod)
		})
	default:
		return s.fail(fmt.Sprintf("pod %q %s", s.scrub, s.failureOf(pod)), now)
	}
}

// missingPod is for a pod that the PV names, and that is gone.
func (s Snapshot) missingPod(now time.Time) engine.Step {
	switch {
	case s.lastPod != nil && string(s.lastPod.UID) == s.pv.Annotations[annPod]:
		return s.recordResult(s.lastPod, now)
	case len(s.unreadOwn) > 0:
		return engine.Read(s.unreadOwn...)
	default:
		return s.lost()
	}
}

// lost keeps P3. No later scrub could: the lost one may go on erasing under the next tenant.
func (s Snapshot) lost() engine.Step {
	return s.block(s.describe(reason.ScrubLost,
		"is blocked: no node has confirmed that its scrub pod %q stopped, so it may still be erasing. "+
			"Make sure that its container has ended or that its machine is off, then run: kubectl annotate pv %s %s-",
		s.scrub, s.pv.Name, annPod))
}

// stopped reports whether a pod can write no more. The garbage collector fails the pods of a lost node without knowing
// that.
func stopped(pod *corev1.Pod) bool {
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

func progress(pod *corev1.Pod) string {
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

func (s Snapshot) failureOf(pod *corev1.Pod) string {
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
