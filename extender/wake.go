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

	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/reconcile"
	"moorage.dev/moorage/internal/state"
	"moorage.dev/moorage/internal/volume"
)

// annWoken changes to make the scheduler try a pod again. It does not watch what holds most disks back, such as a
// VolumeAttachment, and would otherwise leave the pod for up to five minutes. The value is the time of the refusal.
const annWoken = volume.Prefix + "retry-refusal-of"

const (
	// Looks at the waiting pods are this far apart, and further by perNode for each node that they cover.
	leastPause = 50 * time.Millisecond
	perNode    = time.Microsecond
	// Offers, reservations and failures also end with time alone.
	longestPause = 5 * time.Second
)

// wakeSnapshot is a refused pod, and whether it still would be.
type wakeSnapshot struct {
	ref state.Ref
	// waiter is nil if the pod waits no more.
	waiter *waiter
	// pod is nil if it is not in the cache, and confirmed says whether a live read agrees.
	pod       *corev1.Pod
	confirmed bool
	passes    bool
}

func (e *extender) wakePods(ctx context.Context, env reconcile.Env) {
	waker := reconcile.New(env, reconcile.Spec[state.Ref, wakeSnapshot]{Name: "wake", Workers: 2, Gather: e.gatherWake, Decide: decideWake})
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { waker.Run(ctx) })
	for {
		pause := leastPause
		for ref, w := range e.waiting.all() {
			waker.Wake(ref)
			pause += time.Duration(len(w.nodes)) * perNode
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
		select {
		case <-e.waiting.changed:
		case <-time.After(longestPause):
		case <-ctx.Done():
			return
		}
	}
}

func (e *extender) gatherWake(ref state.Ref, pass reconcile.Pass) wakeSnapshot {
	s := wakeSnapshot{ref: ref, waiter: e.waiting.get(ref)}
	if s.waiter == nil {
		return s
	}
	if s.pod, s.confirmed = e.cluster.Pods.Confirmed(pass.Live, ref.Namespace, ref.Name); s.pod != nil && s.pod.UID != s.waiter.uid {
		s.pod = nil
	}
	switch {
	case s.pod == nil && !s.confirmed:
	case s.pod == nil, s.pod.Spec.NodeName != "", s.pod.DeletionTimestamp != nil, s.pod.Annotations[annWoken] == s.waiter.token():
		e.waiting.end(ref, s.waiter)
		s.waiter = nil
	default:
		plan, _ := e.plan(s.pod)
		s.passes = slices.ContainsFunc(s.waiter.nodes, func(node unique.Handle[string]) bool { return plan.Check(e.nodeInfos.get(node.Value())) == nil })
	}
	return s
}

func decideWake(s wakeSnapshot, _ time.Time) reconcile.Step {
	switch {
	case s.waiter == nil:
		return reconcile.Done(reason.Settled.Withf("%s does not wait for the extender", s.ref))
	case s.pod == nil:
		return reconcile.Read(s.ref) // The scheduler may have seen it first.
	case !s.passes:
		return reconcile.Wait(reason.StillRefused.Withf("the nodes that were refused for %s still would be", s.ref))
	default:
		return reconcile.Patch(s.pod, reason.ObstacleGone.Withf("a node that was refused for %s can now take its volumes", s.ref), func(pod *corev1.Pod) {
			metav1.SetMetaDataAnnotation(&pod.ObjectMeta, annWoken, s.waiter.token())
		})
	}
}

func (w *waiter) token() string { return w.since.UTC().Format(time.RFC3339Nano) }

// adoptWaiting takes on the pods that were refused before this process began. Which nodes were is not known, so any will do.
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
