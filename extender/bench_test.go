package extender

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	pt "moorage.dev/moorage/internal/placement/placementtest"
)

// BenchmarkFilter holds the handler to twice the cost of decoding its request and encoding its reply, at 5,000 nodes
// with three disks each. One node changes before each request.
func BenchmarkFilter(b *testing.B) {
	const nodes, limit = 5000, 2.0
	r := newRig(b, pt.Bound(pt.Volume("anywhere")))
	var names []string
	for i := range nodes {
		name := fmt.Sprintf("ip-10-0-%d-%d.ec2.internal", i/250, i%250)
		names = append(names, name)
		r.put(pt.Node(name, fmt.Sprintf("us-east-1%c", 'a'+i%3), 25)...)
		for disk := range 3 {
			r.put(tenant(name, fmt.Sprint(i, "-", disk))...)
		}
	}
	handler := r.handler(false)
	for name, claim := range map[string]string{"a third passes": "data", "all pass": "anywhere"} {
		body := encode(b, extenderv1.ExtenderArgs{Pod: pt.Pod("app", claim), NodeNames: &names})
		var result extenderv1.ExtenderFilterResult
		if err := json.Unmarshal(r.post(verbFilter, body).Body.Bytes(), &result); err != nil ||
			len(*result.NodeNames) < nodes/3 {
			b.Fatalf("too few nodes pass: %v", err)
		}
		b.Run(name, func(b *testing.B) {
			var filter, bare []time.Duration
			for i := 0; b.Loop(); i++ {
				r.put(pt.CSINode(names[i%nodes], 25))
				start := time.Now()
				handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/filter", bytes.NewReader(body)))
				filter, start = append(filter, time.Since(start)), time.Now()
				if json.Unmarshal(body, &extenderv1.ExtenderArgs{}) != nil ||
					json.NewEncoder(httptest.NewRecorder()).Encode(result) != nil {
					b.Fatal("the JSON does not go round")
				}
				bare = append(bare, time.Since(start))
			}
			ratio := float64(median(filter)) / float64(median(bare))
			b.ReportMetric(float64(median(filter).Microseconds()), "µs-filter")
			b.ReportMetric(float64(median(bare).Microseconds()), "µs-json")
			b.ReportMetric(ratio, "x-json")
			if ratio > limit {
				b.Errorf("a filter costs %.2f times its JSON, want at most %.0f", ratio, limit)
			}
		})
	}
}

func median(times []time.Duration) time.Duration {
	slices.Sort(times)
	return times[len(times)/2]
}
