// Package extender_test measures a real kube-scheduler with Moorage's extender, with one that does nothing, and with
// none.
package extender_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	"moorage.dev/moorage/internal/scheduler"
	"moorage.dev/moorage/test/bench/measure"
	"moorage.dev/moorage/test/framework/bed"
)

var (
	nodes  = flag.Int("nodes", 500, "how many nodes the cluster has")
	pods   = flag.Int("pods", 1000, "how many pods each round schedules, each on a disk of its own")
	rounds = flag.Int("rounds", 7, "how many rounds each extender gets, in turns")
	least  = flag.Float64("least", 0.9, "the lowest share of the idle extender's pods per second that passes")
)

var setups = []scheduler.Setup{scheduler.Default, scheduler.Second}

func BenchmarkPodsPerSecond(tb *testing.B) {
	c := start(tb, *nodes, *pods)
	idle := httptest.NewServer(idleExtender(c.Bed))
	defer idle.Close()
	for _, setup := range setups {
		tb.Run(string(setup), func(tb *testing.B) {
			var without, with []float64
			for range *rounds {
				without = append(without, c.schedule(setup, idle.URL, *pods, 1).perSecond)
				with = append(with, c.scheduleWithMoorage(setup, *pods, 1).perSecond)
			}
			share := measure.Median(with) / measure.Median(without)
			tb.ReportMetric(measure.Median(without), "pods/s-idle")
			tb.ReportMetric(measure.Median(with), "pods/s-moorage")
			tb.ReportMetric(share, "x-idle")
			if share < *least {
				tb.Errorf("%.0f pods/s against %.0f: want a share of at least %.2f", with, without, *least)
			}
		})
	}
}

// BenchmarkStranded counts the second pods that land away from their disk's first, when 20 pairs come at once.
func BenchmarkStranded(tb *testing.B) {
	const pairs = 20
	c := start(tb, 12, pairs)
	tb.ReportMetric(float64(c.schedule(scheduler.Default, "", pairs, 2).stranded), "stranded-stock")
	for _, setup := range setups {
		stranded := c.scheduleWithMoorage(setup, pairs, 2).stranded
		tb.ReportMetric(float64(stranded), "stranded-"+string(setup))
		if stranded > 0 {
			tb.Errorf("the %s scheduler stranded %d pods", setup, stranded)
		}
	}
}

// idleExtender passes every node, scores none, and binds unchecked.
func idleExtender(b *bed.Bed) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/filter", verb(func(_ *http.Request, args extenderv1.ExtenderArgs) extenderv1.ExtenderFilterResult {
		return extenderv1.ExtenderFilterResult{NodeNames: args.NodeNames}
	}))
	mux.Handle("/prioritize",
		verb(func(_ *http.Request, args extenderv1.ExtenderArgs) (scores extenderv1.HostPriorityList) {
			for _, node := range *args.NodeNames {
				scores = append(scores, extenderv1.HostPriority{Host: node})
			}
			return scores
		}))
	mux.Handle("/bind",
		verb(func(r *http.Request, args extenderv1.ExtenderBindingArgs) (result extenderv1.ExtenderBindingResult) {
			binding := &corev1.Binding{
				ObjectMeta: metav1.ObjectMeta{Name: args.PodName, UID: args.PodUID},
				Target:     corev1.ObjectReference{Name: args.Node},
			}
			if err := b.Clientset.CoreV1().Pods(args.PodNamespace).
				Bind(r.Context(), binding, metav1.CreateOptions{}); err != nil {
				result.Error = err.Error()
			}
			return result
		}))
	return mux
}

func verb[A, R any](answer func(*http.Request, A) R) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var args A
		if err := json.NewDecoder(r.Body).Decode(&args); err != nil {
			http.Error(w, fmt.Sprint(err), http.StatusBadRequest)
			return
		}
		_ = json.NewEncoder(w).Encode(answer(r, args))
	}
}
