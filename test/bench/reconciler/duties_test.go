package reconciler_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/bench/measure"
	"moorage.dev/moorage/test/framework/bed"
)

const (
	allDuties = "bind,recycle,provision,attach,failover,fence,undelete"
	// By firstDiagnosis a new leader has checked each object once for moorage_stuck.
	firstDiagnosis = 160 * time.Second
	// fullDriftCycle includes one comparison that reads every disk.
	fullDriftCycle = 10 * time.Minute
)

func waitLeading(c *bed.Bed, m *bed.Moorage) {
	c.Until("all duties to be done", func() bool {
		active, _ := m.Metric("moorage_duty_active")
		return active == 7
	})
}

// startAllDuties starts a leader twice, because the first run puts its finalizers and annotations on everything.
func startAllDuties(c *bed.Bed, flags ...string) {
	c.Moorage.SetEnv("KUBE_FEATURE_WatchListClient=true")
	c.Must(c.Moorage.Start(append(flags, "--cloud=aws", "--leader-elect", "--duties="+allDuties)...))
	waitLeading(c, c.Moorage)
	for before := -1.0; before != writes(c); time.Sleep(5 * time.Second) {
		before = writes(c)
	}
	c.Must(c.Moorage.Stop())
	c.Must(c.Moorage.Start())
	waitLeading(c, c.Moorage)
}

// withAllDuties measures a leader at rest while every node renews its Lease, then how long a standby takes to replace
// it, and then what a deletion costs.
func withAllDuties(b *testing.B, c *bed.Bed) (got footprint) {
	defer renewLeases(b, c).stop()
	startAllDuties(c)
	time.Sleep(firstDiagnosis)
	got.measureIdle(b, c, c.Moorage.Process().PID(), fullDriftCycle)

	standby := c.Replica()
	c.Must(standby.Start())
	killed := time.Now()
	c.Moorage.Kill()
	waitLeading(c, standby)
	b.ReportMetric(time.Since(killed).Seconds(), "s-to-replace-the-leader")
	atLeast(b, "one Lease and 3 s over the time to replace the leader", 18/time.Since(killed).Seconds(), 1)
	standby.Kill()
	return got
}

// renewals are the nodes' heartbeats.
type renewals struct {
	stop func()
	// silent is how many of the nodes, from the first on, have stopped renewing.
	silent atomic.Int64
}

// renewLeases does so for each node every 10 s, until it is stopped.
func renewLeases(b *testing.B, c *bed.Bed) *renewals {
	r := &renewals{}
	ctx, cancel := context.WithCancel(b.Context())
	var (
		all      corev1.NodeList
		kubelets sync.WaitGroup
	)
	c.Must(c.Client.List(ctx, &all))
	for i, node := range all.Items {
		lease := &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceNodeLease, Name: node.Name},
			Spec: coordinationv1.LeaseSpec{
				HolderIdentity: &node.Name, LeaseDurationSeconds: new(int32(40)), RenewTime: new(metav1.NowMicro()),
			},
		}
		c.Create(lease)
		kubelets.Go(func() {
			pause := time.Duration(i) * 10 * time.Second / time.Duration(len(all.Items))
			for ; ctx.Err() == nil; pause = 10 * time.Second {
				select {
				case <-time.After(pause):
					if int64(i) >= r.silent.Load() {
						lease.Spec.RenewTime = new(metav1.NowMicro())
						_ = c.Client.Update(ctx, lease) // The next beat tries again.
					}
				case <-ctx.Done():
				}
			}
		})
	}
	r.stop = func() {
		cancel()
		kubelets.Wait()
	}
	return r
}

// BenchmarkDeletions deletes 200 claims at once on the large cluster, four times, and then 2,000. The cost is the
// processor time of Moorage and the API server together, less what they use at rest, since EC2's rate limit sets the
// pace.
func BenchmarkDeletions(b *testing.B) {
	c, ctx := large(b, *nodes), b.Context()
	defer renewLeases(b, c).stop()
	c.Must(c.Moorage.Start("--cloud=aws", "--duties=bind,provision"))
	cost := func() time.Duration {
		return measure.CPU(c, c.Moorage.Process().PID()) + measure.CPU(c, c.Cluster.APIServerPID())
	}
	// A deletion ends with two steps on its PV: the delete, and the finalizer. To list the PVs would add to the cost.
	dropped := func() float64 {
		steps, _ := c.Moorage.Metric("moorage_destructive_steps_total", `kind="drop-disk-record"`)
		return steps
	}
	var idleCores float64
	deleteAtOnce := func(batch string, n int) (seconds float64) {
		claims := make([]*corev1.PersistentVolumeClaim, n)
		measure.Together(c, n, func(i int) error {
			name := fmt.Sprint("deleted-", batch, "-", i)
			pv := c.DiskVolume(name, "1Gi", "fast", bed.ZoneA)
			pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
			claims[i] = c.Claim(name, "1Gi", "fast")
			claims[i].Spec.VolumeName = pv.Name
			return errors.Join(c.Client.Create(ctx, pv), c.Client.Create(ctx, claims[i]))
		})
		for before := -1.0; before != writes(c); time.Sleep(5 * time.Second) {
			before = writes(c)
		}
		if idleCores == 0 {
			before := cost()
			time.Sleep(time.Minute) // One comparison with the cloud.
			idleCores = (cost() - before).Minutes()
		}
		left, lastSteps := len(c.Cloud.Disks())-n, dropped()+float64(2*n)
		before, began := cost(), time.Now()
		measure.Together(c, n, func(i int) error {
			// No controller manager runs that would take pvc-protection off.
			unprotect := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`))
			return errors.Join(c.Client.Patch(ctx, claims[i], unprotect), c.Client.Delete(ctx, claims[i]))
		})
		for ; len(c.Cloud.Disks()) > left || dropped() < lastSteps; time.Sleep(time.Second) {
			if time.Since(began) > 15*time.Minute {
				b.Fatalf("%d disks are left, and %.0f steps on their PVs", len(c.Cloud.Disks())-left, lastSteps-dropped())
			}
		}
		used, took := (cost() - before).Seconds(), time.Since(began).Seconds()
		fmt.Printf("%d deletions took %.0f s, and %.1f s of processor time. At rest that would be %.1f s\n",
			n, took, used, idleCores*took)
		return used - idleCores*took
	}
	// One collection of the API server's garbage costs as much as a third of a small batch, so there are several.
	const few, many, batches = 200, 2000, 4
	var amongFew float64
	for i := range batches {
		amongFew += deleteAtOnce(fmt.Sprint("few", i), few) / (few * batches)
	}
	amongMany := deleteAtOnce("many", many) / many
	b.ReportMetric(1000*amongFew, "cpu-ms-each-of-200")
	b.ReportMetric(1000*amongMany, "cpu-ms-each-of-2000")
	b.ReportMetric(0, "ns/op")
	atLeast(b, "the cost of one deletion among 200 over that among 2,000", amongFew/amongMany, 0.5)
}
