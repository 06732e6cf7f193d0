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
	// refusalSuffix ends each refusal message. It tells users that the refusal came from Moorage. It also lets a restarted
	// extender find the pods that it refused.
	refusalSuffix = " (Moorage)"
	// readTimeout limits the live reads of a filter request, because the scheduler's whole queue waits for them.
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

	e.waiting.removePod(pod)
	switch {
	case passed > 0 && pod.Spec.SchedulingGroup != nil:
		// No pod of a group is bound until all have passed the filter, so none may wait for another's binding.
	case passed > 0:
		e.reservations.replaceOffer(pod, plan.Unheld(), e.now())
	case len(verdicts) > 0:
		e.reservations.replaceOffer(pod, nil, e.now())
		e.waiting.addRefusal(pod, args.names, e.now())
	}
	return resultOf(args, verdicts, passed)
}

// resultOf builds the reply. It has full Nodes or only node names, whichever the request had.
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
			result.FailedNodes[name] = refused.addNode(why)
		default:
			result.FailedAndUnresolvableNodes[name] = refused.addNode(why)
		}
	}
	refused.recordMetrics(verbFilter)
	if args.Nodes != nil {
		result.Nodes = &wireNodes{Items: whole}
	} else {
		result.NodeNames = &names
	}
	return result
}

// nodeInfoOf returns the NodeInfo of the request's node i. If the cache has not seen that node yet, it uses the
// scheduler's copy.
func (e *extender) nodeInfoOf(args *nodeArgs, i int) *placement.NodeInfo {
	if nodeInfo := e.nodeInfos.get(args.names[i]); nodeInfo != nil || args.Nodes == nil {
		return nodeInfo
	}
	return placement.NewNodeInfo(e.cluster, args.Nodes.Items[i].node())
}

// planPod builds a pod's plan, taking into account the pods that are being bound. If the pod must wait for another
// pod's binding, planPod also returns that pod's offer.
func (e *extender) planPod(pod *corev1.Pod) (*placement.Plan, *offer) {
	now := e.now()
	e.reservations.mu.Lock()
	defer e.reservations.mu.Unlock()
	plan := e.planPodLocked(pod, now)
	ahead := e.reservations.competingOfferLocked(pod, plan.Unheld(), now)
	if ahead != nil {
		plan.Behind(ahead.pod)
	}
	return plan, ahead
}

func (e *extender) planPodLocked(pod *corev1.Pod, now time.Time) *placement.Plan {
	options := placement.Options{ZoneMap: e.zoneMap, Now: now, Reserved: e.reservations.reservedPodsLocked(now)}
	return placement.Prepare(e.cluster, pod, options)
}

// planWithLiveReads is like planPod, but reads from the API server wherever the scheduler must have newer data than the
// cache.
func (e *extender) planWithLiveReads(ctx context.Context, pod *corev1.Pod) *placement.Plan {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	log := logr.FromContextOrDiscard(ctx)
	if err := e.readClaims(ctx, pod, e.isDelayed); err != nil {
		log.Error(err, "filtering on the cache alone", "pod", cache.RefOf(pod).String())
	}
	plan, ahead := e.planPod(pod)
	if ahead == nil {
		return plan
	}
	// Wait for the other pod's binding, which usually takes milliseconds. A refusal would cost this pod a Warning event
	// and a back-off of one second.
	select {
	case <-ahead.ended:
	case <-ctx.Done():
	case <-time.After(ahead.made.Add(offerGrace).Sub(e.now())):
		if err := e.server.readLive(ctx, cache.RefOf(ahead.pod)); err != nil {
			log.Error(err, "filtering on the cache alone", "pod", cache.RefOf(pod).String())
		} else {
			first := e.cluster.Pods.Get(ahead.pod.Namespace, ahead.pod.Name)
			if first == nil || first.UID != ahead.pod.UID || first.Spec.NodeName != "" {
				e.reservations.releasePod(ahead.pod.UID)
			}
		}
	}
	plan, _ = e.planPod(pod)
	return plan
}

// readClaims reads live each of a pod's claims that the cache does not show as bound, and then the claim's PV.
func (e *extender) readClaims(
	ctx context.Context, pod *corev1.Pod, skip func(*corev1.PersistentVolumeClaim) bool,
) error {
	for _, use := range e.cluster.Uses(pod) {
		if use.ClaimName == "" || use.Volume != nil || use.Claim != nil && skip(use.Claim) {
			continue
		}
		claimRef := cache.Ref{Kind: cache.Claim, Namespace: pod.Namespace, Name: use.ClaimName}
		if err := e.server.readLive(ctx, claimRef); err != nil {
			return err
		}
		if claim := e.cluster.Claims.Get(pod.Namespace, use.ClaimName); claim != nil && claim.Spec.VolumeName != "" {
			if err := e.server.readLive(ctx, cache.Ref{Kind: cache.Volume, Name: claim.Spec.VolumeName}); err != nil {
				return err
			}
		}
	}
	return nil
}

// isDelayed reports whether a claim is unbound and has a WaitForFirstConsumer class. The scheduler filters nodes for no
// other kind of unbound claim.
func (e *extender) isDelayed(claim *corev1.PersistentVolumeClaim) bool {
	return claim.Spec.VolumeName == "" && volume.Delayed(e.cluster.Classes.Get("", volume.ClassOf(claim)))
}

// preempt drops the nodes that the filter would refuse even without their victims, so that no pod is evicted in vain.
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
			refused.addNode(why)
			dropped = append(dropped, node)
		} else if len(leaving) > 0 { // The scheduler treats a node without victims as an error.
			kept[node] = victims
		}
	}
	refused.recordMetrics(verbPreempt)
	if len(kept) == 0 && len(dropped) > 0 {
		// Retry the pod once one of these nodes passes the check, because evicting its victims can then help.
		e.waiting.addRefusal(pod, dropped, e.now())
	}
	return extenderv1.ExtenderPreemptionResult{NodeNameToMetaVictims: kept}
}
