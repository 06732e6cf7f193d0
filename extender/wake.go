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

// annWoken changes to make the scheduler try a pod again. The scheduler does not watch what holds most disks back, such
// as a VolumeAttachment, and would otherwise leave the pod for up to five minutes. The value is the time of the
// refusal.
const annWoken = volume.Prefix + "retry-refusal-of"

const (
	// Looks at a namespace's waiting pods are this far apart, and further by perNode for each node that they cover and
	// each namespace that waits. Together they then take about a tenth of a core, in equal shares.
	leastPause = 50 * time.Millisecond
	perNode    = 15 * time.Microsecond
	// Offers, reservations and failures also end with time alone.
	longestPause = 5 * time.Second
)

// wakeSnapshot is a refused pod, and whether it still would be.
type wakeSnapshot struct {
	ref cache.Ref
	// waiter is nil if the pod waits no more.
	waiter *waiter
	// pod is nil if it is not in the cache, and confirmed says whether a live read agrees.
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
	var paced looks
	for {
		due, owed := paced.due(e.waiting.all(), time.Now())
		for _, ref := range due {
			waker.Wake(ref)
		}
		select {
		case <-time.After(leastPause):
		case <-ctx.Done():
		}
		select {
		case <-e.waiting.changed:
			paced.changed = time.Now()
		case <-time.After(owed):
		case <-ctx.Done():
			return
		}
	}
}

// looks paces the looks at each namespace's waiting pods, so that one with many does not delay another's.
type looks struct {
	// changed is when an obstacle may last have gone.
	changed time.Time
	last    map[string]time.Time
}

// due returns the pods to look at now, and the time until the next look if nothing changes meanwhile.
func (l *looks) due(waiting map[cache.Ref]*waiter, now time.Time) (refs []cache.Ref, next time.Duration) {
	pods, nodes := map[string][]cache.Ref{}, map[string]int{}
	for ref, w := range waiting {
		pods[ref.Namespace], nodes[ref.Namespace] = append(pods[ref.Namespace], ref), nodes[ref.Namespace]+len(w.nodes)
	}
	before := l.last
	l.last, next = map[string]time.Time{}, longestPause
	for namespace := range pods {
		last, pause := before[namespace], time.Duration(nodes[namespace]*len(pods))*perNode
		if l.changed.Before(last) {
			pause = max(pause, longestPause)
		}
		if left := pause - now.Sub(last); last.IsZero() || left <= 0 {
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
		e.waiting.end(ref, s.waiter)
		s.waiter = nil
	default:
		plan, _ := e.plan(s.pod)
		s.passes = slices.ContainsFunc(s.waiter.nodes,
			func(node unique.Handle[string]) bool { return plan.Check(e.nodeInfos.get(node.Value())) == nil })
	}
	return s
}

func decideWake(s wakeSnapshot, _ time.Time) engine.Step {
	switch {
	case s.waiter == nil:
		return engine.Done(reason.Settled.Withf("%s does not wait for the extender", s.ref))
	case s.pod == nil:
		return engine.Read(s.ref) // The scheduler may have seen it first.
	case !s.passes:
		return engine.Wait(reason.StillRefused.Withf("the nodes that were refused for %s still would be", s.ref))
	default:
		return engine.Patch(s.pod,
			reason.ObstacleGone.Withf("a node that was refused for %s can now take its volumes", s.ref), func(pod *corev1.Pod) {
				metav1.SetMetaDataAnnotation(&pod.ObjectMeta, annWoken, s.waiter.token())
			})
	}
}

func (w *waiter) token() string { return w.since.UTC().Format(time.RFC3339Nano) }

// adoptWaiting takes on the pods that were refused before this process began. Which nodes were is not known, so any
// will do.
func (e *extender) adoptWaiting() {
	var nodes []string
	for _, node := range e.cluster.Nodes.List() {
		nodes = append(nodes, node.Name)
	}
	refused := func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && strings.Contains(c.Message, signature)
	}
	for _, pod := range e.cluster.Pods.List() {
		if pod.Spec.NodeName == "" && slices.ContainsFunc(pod.Status.Conditions, refused) {
			e.waiting.add(pod, nodes, e.now())
		}
	}
}
