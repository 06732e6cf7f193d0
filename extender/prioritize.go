package extender

import (
	"context"
	"hash/crc32"
	"slices"

	corev1 "k8s.io/api/core/v1"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/placement"
)

const (
	// Free slots give a node a score of up to maxFreeSlotScore. A node that already has one of the pod's disks scores at
	// least minAttachedScore, which is much higher so that it outweighs the scheduler's own scores.
	maxFreeSlotScore = 4
	minAttachedScore = 7
	// freeSlotsCap is the number of free slots above which a node's score stops increasing.
	freeSlotsCap = 32
)

func (e *extender) prioritize(_ context.Context, args *nodeArgs) extenderv1.HostPriorityList {
	scores := make(extenderv1.HostPriorityList, len(args.names))
	for i, name := range args.names {
		scores[i].Host = name
	}
	pod := &args.Pod.Pod
	plan, _ := e.planPod(pod)
	if shared := plan.SharedClaim(); shared != "" && pod.Spec.SchedulingGroup != nil && len(scores) > 0 {
		scores[pickGroupNode(shared, args.names)].Score = extenderv1.MaxExtenderPriority
		return scores
	}
	if !plan.Attaches() || hasPreferences(pod) {
		return scores
	}
	ratings, mostFree := make([]placement.Suitability, len(args.names)), 1
	for i := range ratings {
		ratings[i] = plan.Rate(e.nodeInfoOf(args, i))
		mostFree = max(mostFree, min(ratings[i].Free, freeSlotsCap))
	}
	for i, rating := range ratings {
		scores[i].Score = scoreNode(rating, mostFree)
	}
	return scores
}

// hasPreferences reports whether a pod has soft scheduling preferences. Any score from the extender could outweigh
// them.
func hasPreferences(pod *corev1.Pod) bool {
	a := ptr.Deref(pod.Spec.Affinity, corev1.Affinity{})
	return a.NodeAffinity != nil && len(a.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0 ||
		a.PodAffinity != nil && len(a.PodAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0 ||
		a.PodAntiAffinity != nil && len(a.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0 ||
		slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
			return c.WhenUnsatisfiable == corev1.ScheduleAnyway
		})
}

// pickGroupNode picks the node for the pods of a scheduling group that share a claim. Every pod gets the same node,
// provided that the node passes the filter for all of them.
func pickGroupNode(claim string, nodes []string) (best int) {
	var highest uint32
	for i, node := range nodes {
		if rank := crc32.ChecksumIEEE([]byte(claim + "/" + node)); rank > highest {
			best, highest = i, rank
		}
	}
	return best
}

// scoreNode returns a node's score. It rounds, so that a small difference in free slots does not override how the
// scheduler spreads load.
func scoreNode(m placement.Suitability, mostFree int) int64 {
	if m.Held > 0 {
		return minAttachedScore + (extenderv1.MaxExtenderPriority-minAttachedScore)*int64(m.Held)/int64(m.Disks)
	}
	return int64((maxFreeSlotScore*min(m.Free, freeSlotsCap) + mostFree/2) / mostFree)
}
