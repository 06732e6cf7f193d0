package failover

import (
	"slices"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

const (
	// longestPodDelay is the longest delay before deleting a pod that was scheduled to a dead node.
	longestPodDelay = time.Minute
	// longestToleration is the largest tolerationSeconds that a failover waits for. While it waits, the node keeps its
	// taint and counts against the zone's limit.
	longestToleration = 5 * time.Minute
)

// evictingTaint is the usual NoExecute form of the out-of-service taint. Moorage's own taint evicts nothing, because
// stock's eviction controller deletes pods by name, and so can delete a StatefulSet's replacement pod on its new node.
var evictingTaint = &corev1.Taint{
	Key: corev1.TaintNodeOutOfService, Value: volume.FailoverTaintValue, Effect: corev1.TaintEffectNoExecute,
}

// toleratedFor returns how long a pod may stay on a node that is out of service.
func toleratedFor(pod *corev1.Pod) time.Duration {
	tolerated, least := false, volume.Never
	for _, toleration := range pod.Spec.Tolerations {
		if !toleration.ToleratesTaint(logr.Discard(), evictingTaint, false) {
			continue
		}
		if seconds := toleration.TolerationSeconds; seconds != nil && *seconds <= int64(longestToleration.Seconds()) {
			least = min(least, time.Duration(max(*seconds, 0))*time.Second)
		}
		tolerated = true
	}
	if !tolerated {
		return 0
	}
	return least
}

// otherPods returns the pods without disks that evictingTaint would evict. It skips a pod that was created after the
// taint: that pod has bypassed the scheduler, and so would its replacement. It scans every pod, which is cheaper than
// an index because few nodes fail over.
func (g *Gatherer) otherPods(s Snapshot) (pods []*corev1.Pod) {
	for _, pod := range g.Cluster.Pods.List() {
		if pod.Spec.NodeName == s.Machine.Node && !needsNoForce(pod) && !slices.Contains(s.Pods, pod) && !pinned(pod) &&
			!pod.CreationTimestamp.After(s.taintedAt()) && toleratedFor(pod) != volume.Never {
			pods = append(pods, pod)
		}
	}
	slices.SortFunc(pods, cache.CompareNames)
	return pods
}

// needsNoForce reports whether a pod has ended and needs no further forced step.
func needsNoForce(pod *corev1.Pod) bool {
	return volume.Ended(pod) && (pod.DeletionTimestamp == nil || forceDeleted(pod))
}

// deletableAt returns when a pod may be deleted. A pod that tolerates the taint can be recreated on the dead node again
// and again. So the longer after the taint a pod was created, the longer its deletion is delayed.
func (s Snapshot) deletableAt(pod *corev1.Pod) time.Time {
	came := pod.CreationTimestamp.Time
	if s.Node == nil || pod.Status.Phase != corev1.PodPending || pod.DeletionTimestamp != nil ||
		!came.After(s.taintedAt()) {
		return time.Time{}
	}
	return came.Add(min(came.Sub(s.taintedAt()), longestPodDelay))
}

// removePod returns the next step to force-delete a pod. It first sets the DisruptionTarget condition, so that a Job's
// podFailurePolicy can tell the deletion from a failure of the pod itself. Two kinds of pod also need a terminal phase.
// A scrub pod that just vanished would leave its volume blocked (P3). A pod that a finalizer keeps would still need its
// disks.
func (s Snapshot) removePod(pod *corev1.Pod, now time.Time) engine.Step {
	disrupted := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.DisruptionTarget && c.Status == corev1.ConditionTrue
	})
	switch {
	case volume.Ended(pod):
	case !disrupted:
		why := reason.FailoverUnderWay.Withf("pod %q is about to be deleted, because %s is %s",
			pod.Name, s.title(), s.Power.State)
		return engine.SetPodCondition(pod, corev1.PodCondition{
			Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(now),
			Reason: volume.ReasonMachineOff, Message: why.Message,
		}, why)
	case forceDeleted(pod) || pod.Labels[volume.LabelScrub] != "":
		why := reason.PodMarkedFailed.Withf("pod %q has ended, because %s is %s", pod.Name, s.title(), s.Power.State)
		return engine.PatchStatus(pod, why, func(pod *corev1.Pod) {
			pod.Status.Phase, pod.Status.Reason, pod.Status.Message = corev1.PodFailed, volume.ReasonMachineOff, why.Message
		}).Destructive(duty.DeletesPod, s.nodeRef())
	}
	why := reason.PodForceDeleted.Withf("pod %q is force-deleted, because %s is %s", pod.Name, s.title(), s.Power.State)
	return engine.ForceDelete(pod, why).WithEvent(pod).Destructive(duty.DeletesPod, s.nodeRef())
}
