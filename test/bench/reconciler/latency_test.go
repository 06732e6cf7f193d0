package reconciler_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/bench/measure"
	"moorage.dev/moorage/test/framework/bed"
)

// samples are a second apart for the binder, which spreads them evenly over stock's resync of 15 s.
const samples = 15

// BenchmarkWaitingClaim times a claim that came first, from the request that creates its volume until it is Bound.
func BenchmarkWaitingClaim(b *testing.B) {
	took := each(b, []contender{stock, tuned, replace, beside}, func(b *testing.B, who contender) time.Duration {
		c := start(b, who)
		bound := watchBound(b, c)
		for i := range samples {
			claim := c.Claim(fmt.Sprint("c", i), "1Gi", fmt.Sprint("class", i))
			c.Create(claim)
			c.WaitEvent(claim)
		}
		var began []time.Time
		for pace := time.Tick(time.Second); len(began) < samples; {
			<-pace
			pv := c.NFSVolume(fmt.Sprint("v", len(began)), "1Gi", fmt.Sprint("class", len(began)))
			began = append(began, time.Now())
			c.Create(pv)
		}
		var times []time.Duration
		for i, at := range began {
			times = append(times, bound.wait(c, fmt.Sprint("c", i)).Sub(at))
		}
		b.ReportMetric(measure.Median(times).Seconds()*1000, "median-ms")
		return measure.Median(times)
	})
	atLeast(b, "stock's wait over replace mode's", took[stock].Seconds()/took[replace].Seconds(), 100)
	atLeast(b, "stock's wait over beside mode's", took[stock].Seconds()/took[beside].Seconds(), 30)
}

// BenchmarkAttach times a disk from the request that puts its pod on a node until the node's volumesAttached names it.
func BenchmarkAttach(b *testing.B) {
	took := each(b, []contender{stock, tuned, replace}, func(b *testing.B, who contender) time.Duration {
		c := start(b, who)
		c.Create(bareNode("n"))
		attachAtOnce(b, c)
		reported := watch(b, c, &corev1.NodeList{}, func(node *corev1.Node) (handles []string) {
			for _, disk := range volume.NamedBy(node) {
				handles = append(handles, disk.Handle)
			}
			return handles
		})
		var times []time.Duration
		for i := range samples {
			claim, pv := c.Claim(fmt.Sprint("c", i), "1Gi", ""), c.CSIVolume(fmt.Sprint("v", i), "1Gi", "", driver)
			c.Create(pv)
			c.WaitVolume(pv, corev1.VolumeAvailable)
			c.Create(claim)
			c.WaitBound(claim)
			began := time.Now()
			c.Create(c.PodOn("n", claim.Name, claim.Name))
			times = append(times, reported.wait(c, pv.Spec.CSI.VolumeHandle).Sub(began))
		}
		b.ReportMetric(measure.Median(times).Seconds()*1000, "median-ms")
		return measure.Median(times)
	})
	atLeast(b, "stock's time over replace mode's", took[stock].Seconds()/took[replace].Seconds(), 10)
}

// bareNode has no kubelet behind it.
func bareNode(name string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{volume.AnnManagedAttach: "true"}},
		Status: corev1.NodeStatus{
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
}

func attachAtOnce(b *testing.B, c *bed.Bed) {
	watch(b, c, &storagev1.VolumeAttachmentList{}, func(va *storagev1.VolumeAttachment) []string {
		if !va.Status.Attached {
			va.Status.Attached = true
			_ = c.Client.Status().Update(b.Context(), va) // After a conflict the watch brings the newer version.
		}
		return nil
	})
}
