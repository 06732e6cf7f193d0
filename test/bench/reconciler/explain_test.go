package reconciler_test

import (
	"strings"
	"testing"
	"time"

	"moorage.dev/moorage/test/bench/measure"
)

// BenchmarkExplain times the command for one pod of the large cluster, all of whose pods are in one namespace.
func BenchmarkExplain(b *testing.B) {
	c := large(b, *nodes)
	c.Create(c.PodOn("n1", "second", "p0-0"))
	median := func(run func()) float64 {
		var took []time.Duration
		for range 3 {
			began := time.Now()
			run()
			took = append(took, time.Since(began))
		}
		return measure.Median(took).Seconds()
	}
	all := median(func() { c.Tool("kubectl", "get", "pods", "-A") })
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(all, "s-kubectl-get-pods")
	for name, want := range map[string]string{"p0-1": "fine", "second": "stuck"} {
		took := median(func() {
			if result := c.Command("explain", "pod/"+name, "-n", c.Namespace); !strings.Contains(result.Stdout, " is "+want) {
				b.Fatalf("explain says %+v", result)
			}
		})
		b.ReportMetric(took, "s-"+want)
		atLeast(b, "kubectl's time over that of explain for a pod that is "+want, all/took, 10)
	}
}
