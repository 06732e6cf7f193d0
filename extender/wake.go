package extender

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// annWoken is changed on a pod to make the scheduler retry the pod. The scheduler does not watch most of the objects
// that block a disk, such as VolumeAttachments, and would otherwise not retry for up to five minutes. The value is the
// time of the refusal.
const annWoken = volume.Prefix + "retry-refusal-of"

const (
	// Rechecks of a namespace's waiting pods are at least minRecheckInterval apart. The interval grows with the work:
	// recheckIntervalPerNode, times the namespace's refused nodes, times the number of namespaces with waiting pods. All
	// rechecks together then use about a tenth of a core, shared equally among the namespaces.
	minRecheckInterval     = 50 * time.Millisecond
	recheckIntervalPerNode = 15 * time.Microsecond
	// idleRecheckInterval applies when nothing changes, because offers, reservations and attach failures also expire.
	idleRecheckInterval = 5 * time.Second
)

// wakeSnapshot describes a refused pod, and whether it would still be refused.
type wakeSnapshot struct {
	ref cache.Ref
	// waiter is nil if the pod is no longer waiting.
	waiter *waiter
	// pod is nil if the pod is not in the cache. confirmed says whether a live read has confirmed the cached state.
	pod       *corev1.Pod
	confirmed bool
	passes    bool
}

func (e *extender) wakePods(ctx context.Context, env engine.Env) {
	waker := engine.New(env, engine.Spec[cache.Ref, wakeSnapshot]{
		Name: "wake", Workers: 2, Tenant: cache.Ref.Tenant, Gather: e.gatherWake, Decide: decideWake,
	})
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { waker.Run(ctx) })
	var pacer recheckPacer
	for {
		due, untilNext := pacer.duePods(e.waiting.all(), time.Now())
		for _, ref := range due {
			waker.Wake(ref)
		}
		select {
		case <-time.After(minRecheckInterval):
		case <-ctx.Done():
		}
		select {
		case <-e.waiting.changed:
			pacer.changed = time.Now()
		case <-time.After(untilNext):
		case <-ctx.Done():
			return
		}
	}
}

// recheckPacer schedules the rechecks of each namespace's waiting pods, so that a namespace with many pods does not
// delay the others.
type recheckPacer struct {
	// changed is the last time at which the cause of a refusal may have gone away.
	changed time.Time
	last    map[string]time.Time
}

// duePods returns the pods to recheck now, and the time until the next recheck if nothing changes meanwhile.
func (l *recheckPacer) duePods(waiting map[cache.Ref]*waiter, now time.Time) (refs []cache.Ref, next time.Duration) {
	pods, nodes := map[string][]cache.Ref{}, map[string]int{}
	for ref, w := range waiting {
		pods[ref.Namespace], nodes[ref.Namespace] = append(pods[ref.Namespace], ref), nodes[ref.Namespace]+len(w.nodes)
	}
	before := l.last
	l.last, next = map[string]time.Time{}, idleRecheckInterval
	for namespace := range pods {
		last, interval := before[namespace], time.Duration(nodes[namespace]*len(pods))*recheckIntervalPerNode
		if l.changed.Before(last) {
			interval = max(interval, idleRecheckInterval)
		}
		if left := interval - now.Sub(last); last.IsZero() || left <= 0 {
			refs, last = append(refs, pods[namespace]...), now
		} else {
			next = min(next, left)
		}
		l.last[namespace] = last
	}
	return refs, next
}

func (e *extender) gatherWake(ref cache.Ref, pass engine.Pass) wakeSnapshot {
	s := wakeSnapshot{ref: ref, waiter: e.waiting.get(ref)}
	if s.waiter == nil {
		return s
	}
	s.pod, s.confirmed = e.cluster.Pods.Confirmed(pass.Live, ref.Namespace, ref.Name)
	if s.pod != nil && s.pod.UID != s.waiter.uid {
		s.pod = nil
	}
	switch {
	case s.pod == nil && !s.confirmed:
	case s.pod == nil, s.pod.Spec.NodeName != "", s.pod.DeletionTimestamp != nil,
		s.pod.Annotations[annWoken] == s.waiter.token():
		e.waiting.removeRefusal(ref, s.waiter)
		s.waiter = nil
	default:
		plan, _ := e.planPod(s.pod)
		s.passes = slices.ContainsFunc(s.waiter.nodes, func(node unique.Handle[string]) bool {
			return plan.Check(e.nodeInfos.get(node.Value())) == nil
		})
	}
	return s
}

func decideWake(s wakeSnapshot, _ time.Time) engine.Step {
	switch {
	case s.waiter == nil:
		return engine.Done(reason.Settled.Withf("%s does not wait for the extender", s.ref))
	case s.pod == nil:
		return engine.Read(s.ref) // The scheduler may have seen the pod before the cache did.
	case !s.passes:
		return engine.Wait(reason.StillRefused.Withf(
			"the nodes that were refused for %s still cannot take its volumes", s.ref))
	default:
		why := reason.ObstacleGone.Withf("a node that was refused for %s can now take its volumes", s.ref)
		return engine.Patch(s.pod, why, func(pod *corev1.Pod) {
			metav1.SetMetaDataAnnotation(&pod.ObjectMeta, annWoken, s.waiter.token())
		})
	}
}

func (w *waiter) token() string { return w.since.UTC().Format(time.RFC3339Nano) }

// restoreWaitingPods tracks the pods that were refused before this process started. The refused nodes are not known, so
// such a pod is woken as soon as any node passes.
func (e *extender) restoreWaitingPods() {
	var nodes []string
	for _, node := range e.cluster.Nodes.List() {
		nodes = append(nodes, node.Name)
	}
	refused := func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && strings.Contains(c.Message, refusalSuffix)
	}
	for _, pod := range e.cluster.Pods.List() {
		if pod.Spec.NodeName == "" && slices.ContainsFunc(pod.Status.Conditions, refused) {
			e.waiting.addRefusal(pod, nodes, e.now())
		}
	}
}
