//go:build real

// Package stock measures Moorage and the real stock stack in turn, on the same fake EC2 under its rate limits.
package stock

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/bench/measure"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakenode"
	"moorage.dev/moorage/test/stock"
)

func TestMain(m *testing.M) { stock.Main(m.Run) }

var (
	samples = flag.Int("samples", 7, "how many life cycles are timed one by one, from the start of the process")
	burst   = flag.Int("burst", 100, "how many run at once")
)

const (
	disksPerNode = 20
	// The most calls for a new leader's first life cycle, and for the median one.
	mostCallsAtFirst, mostCalls = 18, 14
)

// figures are by their unit.
type figures map[string]float64

func BenchmarkAgainstStock(b *testing.B) {
	var theirs, own figures
	b.Run("stock", func(b *testing.B) { theirs = run(b, false) })
	b.Run("Moorage", func(b *testing.B) { own = run(b, true) })
	// In a burst both wait for EC2's rate limit, and Moorage then for readings that agree.
	for unit, mostOfStock := range (figures{
		"s-bound": 1, "s-attached": 1, "s-detached": 1, "s-detached-in-a-burst": 1.03,
		"s-bound-at-first": 1, "s-attached-at-first": 1, "s-detached-at-first": 1,
		"s-bound-in-a-burst": 1.03, "calls-in-a-burst": 0.99,
	}) {
		if theirs != nil && own[unit] > mostOfStock*theirs[unit] {
			b.Errorf("%s is %.2f with Moorage, and %.2f with stock", unit, own[unit], theirs[unit])
		}
	}
	for unit, most := range (figures{"calls-at-first": mostCallsAtFirst, "calls": mostCalls}) {
		if own[unit] > most {
			b.Errorf("%s is %.0f, want at most %.0f", unit, own[unit], most)
		}
	}
}

type rig struct {
	*bed.Bed
	class *storagev1.StorageClass
}

// run has kube-controller-manager bind on both sides, and makes the VolumeAttachments by hand.
func run(b *testing.B, moorage bool) figures {
	fake, nodes := ec2.New(), []fakenode.Spec{}
	fake.SetDelays(fakecloud.Delays{Create: 2 * time.Second, Attach: 2 * time.Second, Detach: 4 * time.Second})
	for i := range *burst/disksPerNode + 1 {
		nodes = append(nodes, fakenode.Spec{Name: fmt.Sprint("n", i), Zone: bed.ZoneA})
	}
	r := rig{Bed: bed.Start(b, bed.Options{
		Cloud: fake, Beside: true, Controllers: &cluster.Controllers{Binder: true, Unthrottled: true}, Nodes: nodes,
		StatusTick:  time.Second,
		NoScheduler: true, NoPromises: true, NoMoorage: !moorage,
		Flags: []string{"--components=reconciler", "--duties=provision,attach"},
	})}
	var pids []int
	if moorage {
		pids = append(pids, r.Moorage.Process().PID())
	} else {
		stack := stock.Install(r.Bed, "{}")
		stack.Start(stock.Provisioner)
		stack.Start(stock.Attacher)
		pids = append(pids, stack.PID(stock.Driver), stack.PID(stock.Provisioner), stack.PID(stock.Attacher))
	}
	r.class = r.Class("disks")
	r.Create(r.class)
	all, result := map[string][]float64{}, figures{}
	for i := range *samples {
		time.Sleep(time.Second + rand.N(time.Second)) // It begins after the start-up's reads, at any point between two polls.
		cycle := r.lifeCycles(fmt.Sprint("single-", i), 1)
		b.Logf("life cycle %d took %.0f calls", i+1, cycle["calls"])
		for unit, value := range cycle {
			all[unit] = append(all[unit], value)
			result[unit+"-at-first"] = all[unit][0]
		}
	}
	for unit, values := range all {
		result[unit] = measure.Median(values)
	}
	for unit, value := range r.lifeCycles("burst", *burst) {
		result[unit+"-in-a-burst"] = value
	}
	for _, pid := range pids {
		result["MiB"] += measure.PeakMiB(pid)
	}
	b.ReportMetric(0, "ns/op")
	for unit, value := range result {
		b.ReportMetric(value, unit)
	}
	return result
}

// lifeCycles takes n claims through each step together.
func (r rig) lifeCycles(name string, n int) figures {
	ctx, fake := r.T().Context(), r.Cloud.(*ec2.Cloud)
	claims, attachments := make([]*corev1.PersistentVolumeClaim, n), make([]*storagev1.VolumeAttachment, n)
	before, result := fake.Calls(), figures{}
	result["s-bound"] = r.step(n, &corev1.PersistentVolumeClaimList{}, isBound, func(i int) error {
		claims[i] = r.Claim(fmt.Sprint(name, "-", i), "1Gi", r.class.Name)
		return r.Client.Create(ctx, claims[i])
	})
	for i, claim := range claims {
		pv, node := r.WaitBound(claim), fmt.Sprint("n", i/disksPerNode)
		attachments[i] = &storagev1.VolumeAttachment{
			ObjectMeta: metav1.ObjectMeta{Name: fakenode.AttachmentName(fake.Driver(), pv.Spec.CSI.VolumeHandle, node)},
			Spec: storagev1.VolumeAttachmentSpec{
				Attacher: fake.Driver(), NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &pv.Name},
			},
		}
	}
	result["s-attached"] = r.step(n, &storagev1.VolumeAttachmentList{}, isAttached,
		func(i int) error { return r.Client.Create(ctx, attachments[i]) })
	result["s-detached"] = r.step(n, &storagev1.VolumeAttachmentList{}, isGone,
		func(i int) error { return r.Client.Delete(ctx, attachments[i]) })
	result["s-deleted"] = r.step(n, &corev1.PersistentVolumeList{}, isGone,
		func(i int) error { return r.Client.Delete(ctx, claims[i]) })
	result["calls"] = float64(fake.Calls() - before)
	return result
}

func isBound(e watch.Event) bool {
	return e.Object.(*corev1.PersistentVolumeClaim).Status.Phase == corev1.ClaimBound
}
func isAttached(e watch.Event) bool { return e.Object.(*storagev1.VolumeAttachment).Status.Attached }
func isGone(e watch.Event) bool     { return e.Type == watch.Deleted }

// step returns the seconds from the first request until n objects of a kind are done.
func (r rig) step(n int, kind client.ObjectList, done func(watch.Event) bool, begin func(int) error) float64 {
	ctx, cancel := context.WithTimeout(r.T().Context(), 5*time.Minute)
	defer cancel()
	r.Must(r.Client.List(ctx, kind))
	// The API server drops a watch that falls behind in a burst.
	changes, err := watchtools.NewRetryWatcherWithContext(ctx, kind.GetResourceVersion(), &toolscache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, from metav1.ListOptions) (watch.Interface, error) {
			return r.Client.Watch(ctx, kind, &client.ListOptions{Raw: &from})
		},
	})
	r.Must(err)
	began, took := time.Now(), make(chan time.Duration, 1)
	go func() {
		defer close(took)
		seen := map[string]bool{}
		for e := range changes.ResultChan() {
			if object, is := e.Object.(client.Object); is && done(e) {
				seen[object.GetName()] = true
				if len(seen) == n {
					took <- time.Since(began)
					return
				}
			}
		}
	}()
	measure.Together(r.Bed, n, begin)
	d, finished := <-took
	if !finished {
		r.T().Fatalf("the watch ended before %d objects got there", n)
	}
	return d.Seconds()
}
