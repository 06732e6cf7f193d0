package placement_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	"moorage.dev/moorage/test/framework/bed"
)

// fit is the scheduler's answer for one pod and one node.
type fit string

const (
	refused         fit = "refused"
	accepted        fit = "accepted"
	afterPreemption fit = "accepted after preemption"
	// unmountable is a node that the scheduler accepts, and on which the pod would never get its disks.
	unmountable fit = "accepted, but a disk cannot be used"
)

type pair struct{ pod, node string }

// recorder is a scheduler extender. The scheduler shows it the nodes that passed all filters, and then the nodes that
// preemption would free. It records them and rejects them all. So no pod is ever bound or preempted, and each pod is
// judged against every node of the same unchanged cluster.
type recorder struct {
	mu   sync.Mutex
	fits map[pair]fit
}

func (r *recorder) record(pod *corev1.Pod, node string, f fit) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fits[pair{pod.Name, node}] = f
}

func (r *recorder) filter(args extenderv1.ExtenderArgs) any {
	rejected := extenderv1.FailedNodesMap{}
	for _, node := range *args.NodeNames {
		r.record(args.Pod, node, accepted)
		rejected[node] = "recorded"
	}
	return extenderv1.ExtenderFilterResult{NodeNames: &[]string{}, FailedAndUnresolvableNodes: rejected}
}

func (r *recorder) preempt(args extenderv1.ExtenderPreemptionArgs) any {
	for node := range args.NodeNameToMetaVictims {
		r.record(args.Pod, node, afterPreemption)
	}
	return extenderv1.ExtenderPreemptionResult{}
}

func serveJSON[Args any](answer func(Args) any) http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		var args Args
		if err := json.NewDecoder(request.Body).Decode(&args); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		_ = json.NewEncoder(w).Encode(answer(args)) // The scheduler reports a reply that it cannot read.
	}
}

const schedulerConfig = `
clientConnection: {qps: 10000, burst: 10000}
percentageOfNodesToScore: 100
extenders:
- {urlPrefix: %q, filterVerb: filter, preemptVerb: preempt, nodeCacheCapable: true, httpTimeout: 60s}
`

// schedule returns the scheduler's answer for each probe and node. It starts a new scheduler, because only at its start
// is a scheduler known to have seen all objects of all kinds.
func (p *controlPlane) schedule(w *world) map[pair]fit {
	r := &recorder{fits: map[pair]fit{}}
	for _, pod := range w.probes {
		for _, node := range w.nodes {
			r.record(pod, node.Name, refused)
		}
	}
	mux := http.NewServeMux()
	mux.Handle("/filter", serveJSON(r.filter))
	mux.Handle("/preempt", serveJSON(r.preempt))
	server := httptest.NewServer(mux)
	defer server.Close()

	scheduler, err := p.cluster.StartScheduler(p.t.Context(), fmt.Appendf(nil, schedulerConfig, server.URL))
	p.must(err)
	defer scheduler.Kill()
	p.must(wait.PollUntilContextTimeout(p.t.Context(), 100*time.Millisecond, bed.Patience, true, p.allProbesTried))
	return r.fits
}

// allProbesTried reports whether the scheduler has finished with every pod that has no node.
func (p *controlPlane) allProbesTried(ctx context.Context) (bool, error) {
	var pods corev1.PodList
	if err := p.client.List(ctx, &pods); err != nil {
		return false, err
	}
	for _, pod := range pods.Items {
		if pod.Spec.NodeName != "" {
			continue
		}
		i := slices.IndexFunc(pod.Status.Conditions,
			func(c corev1.PodCondition) bool { return c.Type == corev1.PodScheduled })
		if i < 0 {
			return false, nil
		}
		if c := pod.Status.Conditions[i]; c.Reason != corev1.PodReasonUnschedulable {
			return false, fmt.Errorf("the scheduler gave no answer for pod %s: %s: %s", pod.Name, c.Reason, c.Message)
		}
	}
	return true, nil
}
