package extender

import (
	"context"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/placement"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

const (
	// signature ends each refusal. It tells people who spoke, and a restarted extender which pods wait for it.
	signature = " (Moorage)"
	// readTimeout bounds the live reads of a filter, for which the scheduler's whole queue waits.
	readTimeout = time.Second
)

func (e *extender) filter(ctx context.Context, args *nodeArgs) filterResult {
	pod := &args.Pod.Pod
	e.anonymizeIfMadeUp(ctx, pod)
	plan := e.planWithLiveReads(ctx, pod)

	verdicts, passed := make([]*reason.Reason, len(args.names)), len(args.names)
	if plan.Restricts() {
		for i := range verdicts {
			verdicts[i] = plan.Check(e.nodeInfoOf(args, i))
			if verdicts[i] != nil {
				passed--
			}
		}
	}

	e.waiting.drop(pod)
	switch {
	case passed > 0 && pod.Spec.SchedulingGroup != nil:
		// No pod of a group is bound before all have passed, so none may wait for another's binding.
	case passed > 0:
		e.reservations.offer(pod, plan.Unheld(), e.now())
	case len(verdicts) > 0:
		e.reservations.offer(pod, nil, e.now())
		e.waiting.add(pod, args.names, e.now())
	}
	return resultOf(args, verdicts, passed)
}

// resultOf answers in the form of the request.
func resultOf(args *nodeArgs, verdicts []*reason.Reason, passed int) filterResult {
	result := filterResult{
		FailedNodes:                extenderv1.FailedNodesMap{},
		FailedAndUnresolvableNodes: make(extenderv1.FailedNodesMap, len(verdicts)-passed),
	}
	names, whole, refused := make([]string, 0, passed), []*wireNode{}, refusalCounts{}
	for i, name := range args.names {
		switch why := verdicts[i]; {
		case why == nil && args.Nodes != nil:
			whole = append(whole, args.Nodes.Items[i])
		case why == nil:
			names = append(names, name)
		case why.Code == reason.NoFreeSlot: // Only here could preemption help.
			result.FailedNodes[name] = refused.add(why)
		default:
			result.FailedAndUnresolvableNodes[name] = refused.add(why)
		}
	}
	refused.count(verbFilter)
	if args.Nodes != nil {
		result.Nodes = &wireNodes{Items: whole}
	} else {
		result.NodeNames = &names
	}
	return result
}

// nodeInfoOf falls back on the scheduler's own copy of a node that the cache has yet to see.
func (e *extender) nodeInfoOf(args *nodeArgs, i int) *placement.NodeInfo {
	if nodeInfo := e.nodeInfos.get(args.names[i]); nodeInfo != nil || args.Nodes == nil {
		return nodeInfo
	}
	return placement.NewNodeInfo(e.cluster, args.Nodes.Items[i].node())
}

// plan prepares a pod, with the pods that are on their way to a node. If one of those goes first, it returns its offer.
func (e *extender) plan(pod *corev1.Pod) (*placement.Plan, *offer) {
	now := e.now()
	e.reservations.mu.Lock()
	defer e.reservations.mu.Unlock()
	plan := e.prepareLocked(pod, now)
	ahead := e.reservations.aheadOfLocked(pod, plan.Unheld(), now)
	if ahead != nil {
		plan.Behind(ahead.pod)
	}
	return plan, ahead
}

func (e *extender) prepareLocked(pod *corev1.Pod, now time.Time) *placement.Plan {
	return placement.Prepare(e.cluster, pod,
		placement.Options{ZoneMap: e.zoneMap, Now: now, Reserved: e.reservations.reservedLocked(now)})
}

// planWithLiveReads is plan, with a live look wherever the scheduler must know more than the cache does.
func (e *extender) planWithLiveReads(ctx context.Context, pod *corev1.Pod) *placement.Plan {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	log := logr.FromContextOrDiscard(ctx)
	if err := e.readClaims(ctx, pod, e.delayed); err != nil {
		log.Error(err, "filtering on the cache alone", "pod", cache.RefOf(pod).String())
	}
	plan, ahead := e.plan(pod)
	if ahead == nil {
		return plan
	}
	// A binding usually lands within milliseconds, and a refusal would cost this pod a Warning and a second's back-off.
	select {
	case <-ahead.ended:
	case <-ctx.Done():
	case <-time.After(ahead.made.Add(offerGrace).Sub(e.now())):
		if err := e.server.read(ctx, cache.RefOf(ahead.pod)); err != nil {
			log.Error(err, "filtering on the cache alone", "pod", cache.RefOf(pod).String())
		} else if first := e.cluster.Pods.Get(ahead.pod.Namespace, ahead.pod.Name); first == nil ||
			first.UID != ahead.pod.UID || first.Spec.NodeName != "" {
			e.reservations.settle(ahead.pod.UID)
		}
	}
	plan, _ = e.plan(pod)
	return plan
}

// readClaims reads those of a pod's claims, and their volumes, that the cache does not show as bound.
func (e *extender) readClaims(
	ctx context.Context, pod *corev1.Pod, skip func(*corev1.PersistentVolumeClaim) bool,
) error {
	for _, use := range e.cluster.Uses(pod) {
		if use.ClaimName == "" || use.Volume != nil || use.Claim != nil && skip(use.Claim) {
			continue
		}
		if err := e.server.read(ctx,
			cache.Ref{Kind: cache.Claim, Namespace: pod.Namespace, Name: use.ClaimName}); err != nil {
			return err
		}
		if claim := e.cluster.Claims.Get(pod.Namespace, use.ClaimName); claim != nil && claim.Spec.VolumeName != "" {
			if err := e.server.read(ctx, cache.Ref{Kind: cache.Volume, Name: claim.Spec.VolumeName}); err != nil {
				return err
			}
		}
	}
	return nil
}

// delayed reports whether a claim is of the only kind that a scheduler filters for before it is bound.
func (e *extender) delayed(claim *corev1.PersistentVolumeClaim) bool {
	return claim.Spec.VolumeName == "" && volume.Delayed(e.cluster.Classes.Get("", volume.ClassOf(claim)))
}

// preempt drops the nodes that the filter would refuse even with their victims gone, so that nobody is evicted in vain.
func (e *extender) preempt(ctx context.Context, args *preemptArgs) extenderv1.ExtenderPreemptionResult {
	pod := &args.Pod.Pod
	e.anonymizeIfMadeUp(ctx, pod)
	plan := e.planWithLiveReads(ctx, pod)
	kept, refused := map[string]*extenderv1.MetaVictims{}, refusalCounts{}
	var dropped []string
	for node, victims := range args.NodeNameToMetaVictims {
		var leaving []types.UID
		for _, victim := range victims.Pods {
			leaving = append(leaving, types.UID(victim.UID))
		}
		if why := plan.Check(placement.NewNodeInfo(e.cluster, e.cluster.Nodes.Get("", node), leaving...)); why != nil {
			refused.add(why)
			dropped = append(dropped, node)
		} else if len(leaving) > 0 { // The scheduler takes a node without victims for an error.
			kept[node] = victims
		}
	}
	refused.count(verbPreempt)
	if len(kept) == 0 && len(dropped) > 0 {
		// Once such a node would pass as it is, its victims are worth evicting after all.
		e.waiting.add(pod, dropped, e.now())
	}
	return extenderv1.ExtenderPreemptionResult{NodeNameToMetaVictims: kept}
}
