package extender

import (
	"maps"
	"slices"
	"sync"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/trigger"
)

// waiting tracks the pods for which the extender has refused every node.
type waiting struct {
	// changed fires when the cause of a refusal may have gone away.
	changed trigger.Trigger

	mu   sync.Mutex
	pods map[cache.Ref]*waiter
}

// waiter records one refusal of a pod. It is immutable.
type waiter struct {
	uid   types.UID
	nodes []unique.Handle[string]
	since time.Time
}

func newWaiting() *waiting {
	return &waiting{changed: trigger.New(), pods: map[cache.Ref]*waiter{}}
}

// addRefusal records that these nodes were refused for a pod, in addition to the nodes that were refused earlier.
func (w *waiting) addRefusal(pod *corev1.Pod, nodes []string, now time.Time) {
	if pod.Name == "" {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	refused := make(map[unique.Handle[string]]bool, len(nodes))
	for _, node := range nodes {
		refused[unique.Make(node)] = true
	}
	if before := w.pods[cache.RefOf(pod)]; before != nil && before.uid == pod.UID {
		for _, node := range before.nodes {
			refused[node] = true
		}
	}
	w.pods[cache.RefOf(pod)] = &waiter{uid: pod.UID, nodes: slices.Collect(maps.Keys(refused)), since: now}
	waitingPods.Set(float64(len(w.pods)))
	w.changed.Fire() // The cause may have gone away while the refusal was being computed.
}

func (w *waiting) get(pod cache.Ref) *waiter {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.pods[pod]
}

func (w *waiting) all() map[cache.Ref]*waiter {
	w.mu.Lock()
	defer w.mu.Unlock()
	return maps.Clone(w.pods)
}

func (w *waiting) removePod(pod *corev1.Pod) {
	ref := cache.RefOf(pod)
	if current := w.get(ref); current != nil && current.uid == pod.UID {
		w.removeRefusal(ref, current)
	}
}

// removeRefusal removes one refusal. It keeps a later refusal of the same pod.
func (w *waiting) removeRefusal(pod cache.Ref, ended *waiter) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.pods[pod] == ended {
		delete(w.pods, pod)
		waitingPods.Set(float64(len(w.pods)))
	}
}
