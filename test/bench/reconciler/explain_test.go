package reconciler_test

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"moorage.dev/moorage/test/bench/measure"
)

// BenchmarkExplain times the command for one pod of the large cluster, all of whose pods are in one namespace.
func BenchmarkExplain(b *testing.B) {
	c := large(b, *nodes)
	// No scheduler runs here, so the test writes its refusal.
	unscheduled := c.Pod("unscheduled", "p0-0")
	unscheduled.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1000")}
	c.Create(c.PodOn("n1", "second", "p0-0"), unscheduled)
	c.UpdateStatus(unscheduled, func() {
		unscheduled.Status.Conditions = []corev1.PodCondition{
			{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: "Insufficient cpu"},
		}
	})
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
	for name, want := range map[string]string{"p0-1": "fine", "second": "stuck", "unscheduled": "stuck"} {
		took := median(func() {
			result := c.Command("explain", "pod/"+name, "-n", c.Namespace, "--stuck-after=0s")
			if !strings.Contains(result.Stdout, " is "+want) {
				b.Fatalf("explain says %+v", result)
			}
		})
		b.ReportMetric(took, "s-"+name)
		atLeast(b, "kubectl's time over that of explain for pod "+name, all/took, 10)
	}
}
