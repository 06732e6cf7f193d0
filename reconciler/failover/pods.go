package failover

import (
	"cmp"
	"slices"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

const (
	// longestPodDelay is the longest that a pod which came to a dead node is left there.
	longestPodDelay = time.Minute
	// longestToleration is how long a pod's tolerationSeconds may keep the taint, and with it a place in the zone's cap.
	longestToleration = 5 * time.Minute
)

// evictingTaint is what Kubernetes' own out-of-service taint is. Moorage's evicts nothing, as stock's eviction
// controller deletes by name, and so can hit a StatefulSet's replacement pod on its new node.
var evictingTaint = &corev1.Taint{
	Key: corev1.TaintNodeOutOfService, Value: volume.FailoverTaintValue, Effect: corev1.TaintEffectNoExecute,
}

// tolerates returns for how long a pod may stay on a node that is out of service.
func tolerates(pod *corev1.Pod) time.Duration {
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

// otherPods returns the pods without disks that evictingTaint would evict. One that came later has bypassed the
// scheduler, and would only come again. It looks at every pod, which is cheaper than an index for the few nodes that
// fail over.
func (g *Gatherer) otherPods(s Snapshot) (pods []*corev1.Pod) {
	for _, pod := range g.Cluster.Pods.List() {
		if pod.Spec.NodeName == s.Machine.Node && !done(pod) && !slices.Contains(s.Pods, pod) && !pinned(pod) &&
			!pod.CreationTimestamp.After(s.taintedAt()) && tolerates(pod) != volume.Never {
			pods = append(pods, pod)
		}
	}
	slices.SortFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return pods
}

// done reports whether nothing is left to force on a pod.
func done(pod *corev1.Pod) bool {
	return volume.Ended(pod) && (pod.DeletionTimestamp == nil || forced(pod))
}

// due is when a pod may be deleted. One that tolerates the taint can be sent back to the dead node again and again, so
// the later it came, the longer it is left.
func (s Snapshot) due(pod *corev1.Pod) time.Time {
	came := pod.CreationTimestamp.Time
	if s.Node == nil || pod.Status.Phase != corev1.PodPending || pod.DeletionTimestamp != nil ||
		!came.After(s.taintedAt()) {
		return time.Time{}
	}
	return came.Add(min(came.Sub(s.taintedAt()), longestPodDelay))
}

// remove ends a pod. It first says why, so that a Job's podFailurePolicy can tell this from a failure of the pod's own.
// Two kinds need a terminal phase: a scrub, whose volume is blocked if it just vanishes (P3), and a pod that a
// finalizer keeps, which would go on wanting its disks.
func (s Snapshot) remove(pod *corev1.Pod, now time.Time) engine.Step {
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
	case forced(pod) || pod.Labels[volume.LabelScrub] != "":
		why := reason.PodMarkedFailed.Withf("pod %q has ended, because %s is %s", pod.Name, s.title(), s.Power.State)
		return engine.PatchStatus(pod, why, func(pod *corev1.Pod) {
			pod.Status.Phase, pod.Status.Reason, pod.Status.Message = corev1.PodFailed, volume.ReasonMachineOff, why.Message
		}).Destructive(duty.DeletesPod, s.nodeRef())
	}
	why := reason.PodForceDeleted.Withf("pod %q is force-deleted, because %s is %s", pod.Name, s.title(), s.Power.State)
	return engine.ForceDelete(pod, why).WithEvent(pod).Destructive(duty.DeletesPod, s.nodeRef())
}
