package extender

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	"moorage.dev/moorage/internal/cache"
	pt "moorage.dev/moorage/internal/placement/placementtest"
)

var everyNode = []string{"a1", "a2", "b1"}

// rig is an extender over a cluster that only the test changes, so that a binding shows in the cache as late as it
// likes. Races with a real API server are in test/e2e/extender.
type rig struct {
	*extender
	t     testing.TB
	clock time.Time
	// unseen are objects that only a live read finds.
	unseen  pt.Objects
	bindErr error

	mu    sync.Mutex
	bound map[string]string
}

// newRig has the nodes a1, a2 and b1, with two slots each, and the claim "data" on a disk in zone A.
func newRig(t testing.TB, objects ...pt.Objects) *rig {
	base := slices.Concat(pt.Node("a1", pt.ZoneA, 2), pt.Node("a2", pt.ZoneA, 2), pt.Node("b1", pt.ZoneB, 2),
		pt.Bound(pt.Volume("data", pt.ZoneA)))
	r := &rig{t: t, clock: time.Unix(1e9, 0), bound: map[string]string{}}
	r.extender = newExtender(cache.New(append(base, slices.Concat(objects...)...)...), r, nil)
	r.now = func() time.Time { return r.clock }
	r.watchCluster(t.Context())
	return r
}

func (r *rig) readLive(_ context.Context, refs ...cache.Ref) error {
	for _, obj := range r.unseen {
		if slices.Contains(refs, cache.RefOf(obj)) {
			r.cluster.Put(obj)
		}
	}
	return nil
}

func (r *rig) createBinding(_ context.Context, binding *corev1.Binding) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.bindErr == nil {
		r.bound[binding.Name] = binding.Target.Name
	}
	return r.bindErr
}

func (r *rig) put(objects ...cache.Object) {
	for _, obj := range objects {
		r.cluster.Put(obj)
	}
}

func (r *rig) post(v verb, body []byte) *httptest.ResponseRecorder {
	reply := httptest.NewRecorder()
	r.handler(false).ServeHTTP(reply, httptest.NewRequest(http.MethodPost, "/"+string(v), bytes.NewReader(body)))
	return reply
}

// call speaks in the scheduler's own types.
func call[R, A any](r *rig, v verb, args A) (result R) {
	r.t.Helper()
	switch asked := any(args).(type) { // The scheduler asks only about pods that exist.
	case extenderv1.ExtenderArgs:
		r.unseen = append(r.unseen, asked.Pod)
	case extenderv1.ExtenderPreemptionArgs:
		r.unseen = append(r.unseen, asked.Pod)
	}
	reply := r.post(v, encode(r.t, args))
	if err := json.Unmarshal(reply.Body.Bytes(), &result); reply.Code != http.StatusOK || err != nil {
		r.t.Errorf("%s: %d %s: %v", v, reply.Code, reply.Body, err)
	}
	return result
}

func encode[A any](t testing.TB, args A) []byte {
	t.Helper()
	body, err := json.Marshal(args)
	if err != nil {
		t.Error(err)
	}
	return body
}

func (r *rig) wantPassing(pod *corev1.Pod, want ...string) extenderv1.ExtenderFilterResult {
	r.t.Helper()
	result := call[extenderv1.ExtenderFilterResult](r, verbFilter,
		extenderv1.ExtenderArgs{Pod: pod, NodeNames: &everyNode})
	if result.NodeNames == nil || !slices.Equal(*result.NodeNames, want) {
		r.t.Fatalf("%s: want %v to pass, got %s", pod.Name, want, encode(r.t, result))
	}
	return result
}

// bindTo returns the refusal, or "".
func (r *rig) bindTo(node string, pod *corev1.Pod) string {
	r.t.Helper()
	args := extenderv1.ExtenderBindingArgs{PodNamespace: pod.Namespace, PodName: pod.Name, PodUID: pod.UID, Node: node}
	return call[extenderv1.ExtenderBindingResult](r, verbBind, args).Error
}

// tenant is a pod, and its attached disk.
func tenant(node, name string) pt.Objects {
	return append(pt.Bound(pt.Volume(name)), pt.PodOn(node, name, name), pt.Attached(name, node))
}
