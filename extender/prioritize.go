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
	// Free slots earn up to roomiest. A node that holds a disk starts well above that, to outweigh the scheduler's own
	// scores.
	roomiest = 4
	holding  = 7
	// plenty is the number of free slots beyond which more make no node better.
	plenty = 32
)

func (e *extender) prioritize(_ context.Context, args *nodeArgs) extenderv1.HostPriorityList {
	scores := make(extenderv1.HostPriorityList, len(args.names))
	for i, name := range args.names {
		scores[i].Host = name
	}
	pod := &args.Pod.Pod
	plan, _ := e.plan(pod)
	if shared := plan.SharedClaim(); shared != "" && pod.Spec.SchedulingGroup != nil && len(scores) > 0 {
		scores[meetingPoint(shared, args.names)].Score = extenderv1.MaxExtenderPriority
		return scores
	}
	if !plan.Attaches() || hasPreferences(pod) {
		return scores
	}
	merits, most := make([]placement.Suitability, len(args.names)), 1
	for i := range merits {
		merits[i] = plan.Rate(e.nodeInfoOf(args, i))
		most = max(most, min(merits[i].Free, plenty))
	}
	for i, merit := range merits {
		scores[i].Score = score(merit, most)
	}
	return scores
}

// hasPreferences reports whether a pod says where it would rather run. Any score of the extender's could outweigh that.
func hasPreferences(pod *corev1.Pod) bool {
	a := ptr.Deref(pod.Spec.Affinity, corev1.Affinity{})
	return a.NodeAffinity != nil && len(a.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0 ||
		a.PodAffinity != nil && len(a.PodAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0 ||
		a.PodAntiAffinity != nil && len(a.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0 ||
		slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
			return c.WhenUnsatisfiable == corev1.ScheduleAnyway
		})
}

// meetingPoint picks the node for the pods of a group that share a claim. Each comes to the same one, if it passes for
// all.
func meetingPoint(claim string, nodes []string) (best int) {
	var highest uint32
	for i, node := range nodes {
		if rank := crc32.ChecksumIEEE([]byte(claim + "/" + node)); rank > highest {
			best, highest = i, rank
		}
	}
	return best
}

// score rounds, so that a slot more or less among many does not overrule how the scheduler spreads its load.
func score(m placement.Suitability, most int) int64 {
	if m.Held > 0 {
		return holding + (extenderv1.MaxExtenderPriority-holding)*int64(m.Held)/int64(m.Disks)
	}
	return int64((roomiest*min(m.Free, plenty) + most/2) / most)
}
