package extender

import (
	"context"

	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	"moorage.dev/moorage/internal/placement"
)

const (
	// Free slots earn up to roomiest. A node that holds a disk starts well above that, to outweigh the scheduler's own scores.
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
	plan, _ := e.plan(&args.Pod.Pod)
	if !plan.Attaches() {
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

// score rounds, so that a slot more or less among many does not overrule how the scheduler spreads its load.
func score(m placement.Suitability, most int) int64 {
	if m.Held > 0 {
		return holding + (extenderv1.MaxExtenderPriority-holding)*int64(m.Held)/int64(m.Disks)
	}
	return int64((roomiest*min(m.Free, plenty) + most/2) / most)
}
