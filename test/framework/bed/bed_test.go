package bed_test

import (
	"fmt"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
)

const otherDriver = "disks.example.com"

// TestBed runs no Moorage. The stock controllers, and then the test itself, take its place.
func TestBed(t *testing.T) {
	cluster.WaitForSlot(t)
	root := &recorder{T: t}
	t.Cleanup(func() {
		for _, failure := range root.take() {
			t.Error(failure)
		}
	})
	shared := bed.Start(root, bed.Options{
		Cloud: ec2.New(), Beside: true, NoMoorage: true, NoExtender: true, Proxy: true, Drivers: []string{otherDriver},
	})
	t.Run("the stock controllers run a pod and break no promise", func(t *testing.T) { testStock(shared.For(t)) })

	shared.Must(shared.Cluster.StartControllers(t.Context(), cluster.Controllers{}))
	t.Run("nodes", func(t *testing.T) { testNodes(t, shared) })
	t.Run("proxy", func(t *testing.T) { testProxy(t, shared) })
	if failures := root.take(); len(failures) > 0 {
		t.Fatalf("the bed failed a test that broke no promise: %q", failures)
	}
	// A broken promise cuts all later waits short, so these come last.
	t.Run("promises", func(t *testing.T) { testPromises(t, shared, root) })
}

func testStock(b *bed.Bed) {
	defer b.Nodes.StartAttacher(otherDriver)()
	pv, claim := b.CSIVolume("disk", "1Gi", b.Namespace, otherDriver), b.Claim("data", "1Gi", b.Namespace)
	b.Create(pv, claim)
	b.WaitBound(claim)
	for _, pod := range []*corev1.Pod{b.Pod("scheduled", claim.Name), b.PodOn(bed.NodeB1, "pinned", claim.Name)} {
		b.Create(pod)
		b.WaitRunning(pod)
		if warnings := b.Warnings(pod); len(warnings) > 0 {
			b.T().Errorf("pod %s has the warnings %q", pod.Name, warnings)
		}
		b.Delete(pod)
		b.WaitGone(pod)
		b.WaitDetached(pv)
	}
	b.Delete(claim)
	b.WaitVolume(pv, corev1.VolumeReleased)
}

// recorder keeps the failures that the bed reports to the test that started it.
type recorder struct {
	*testing.T
	mu       sync.Mutex
	failures []string
}

func (r *recorder) Errorf(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failures = append(r.failures, fmt.Sprintf(format, args...))
}

func (r *recorder) take() (failures []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	failures, r.failures = r.failures, nil
	return failures
}
