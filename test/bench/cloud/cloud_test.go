// Package cloud measures the attach duty against the fake clouds. Nothing decides attachments: they are made by hand.
package cloud

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakecloud/openstack"
	"moorage.dev/moorage/test/framework/fakenode"
)

var (
	attaches = flag.Int("attaches", 500, "how many attaches are asked for at once; over 50")
	samples  = flag.Int("samples", 20, "how many attaches and detaches are timed one by one")
)

const (
	noticedWithin = 500 * time.Millisecond
	// EC2's bucket for attaches, and how far over the time that it allows a burst may go.
	bucket, refill = 50, 5
	maxOverhead    = 1.1
	disksPerNode   = 20
)

type rig struct {
	*bed.Bed
	b *testing.B
}

func start(b *testing.B, fake fakecloud.Cloud, nodes int) rig {
	var specs []fakenode.Spec
	for i := range nodes {
		specs = append(specs, fakenode.Spec{Name: fmt.Sprint("n", i), Zone: bed.ZoneA})
	}
	r := rig{b: b, Bed: bed.Start(b, bed.Options{
		Cloud: fake, Beside: true, Controllers: &cluster.Controllers{}, NoScheduler: true, NoPromises: true, Nodes: specs,
		StatusTick: time.Second,
		Flags:      []string{"--components=reconciler", "--duties=attach"},
	})}
	r.Until("the duty to be taken up", func() bool {
		active, _ := r.Moorage.Metric("moorage_duty_active", `duty="attach"`)
		return active == 1
	})
	return r
}

// attachment makes a disk and its PV, and returns a VolumeAttachment for them that is not created yet.
func (r rig) attachment(i, node int) (*corev1.PersistentVolume, *storagev1.VolumeAttachment) {
	pv, name := r.DiskVolume(fmt.Sprint("pv", i), "1Gi", "", bed.ZoneA), fmt.Sprint("n", node)
	r.Create(pv)
	return pv, &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: fakenode.AttachmentName(r.Cloud.Driver(), pv.Spec.CSI.VolumeHandle, name)},
		Spec: storagev1.VolumeAttachmentSpec{
			Attacher: r.Cloud.Driver(), NodeName: name, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &pv.Name},
		},
	}
}

// watch returns a function that waits until a condition has held for that many attachments.
func (r rig) watch(count int, holds func(watch.EventType, *storagev1.VolumeAttachment) bool) (wait func()) {
	changes, err := r.Clientset.StorageV1().VolumeAttachments().Watch(r.b.Context(), metav1.ListOptions{})
	r.Must(err)
	return func() {
		defer changes.Stop()
		for seen := map[string]bool{}; len(seen) < count; {
			select {
			case change := <-changes.ResultChan():
				va, ok := change.Object.(*storagev1.VolumeAttachment)
				if !ok {
					r.b.Fatalf("the watch ended: %v", change.Object)
				}
				if holds(change.Type, va) {
					seen[va.Name] = true
				}
			case <-time.After(bed.Patience):
				r.b.Fatalf("only %d of %d attachments got there", len(seen), count)
			}
		}
	}
}

func attached(_ watch.EventType, va *storagev1.VolumeAttachment) bool { return va.Status.Attached }
func gone(change watch.EventType, _ *storagev1.VolumeAttachment) bool { return change == watch.Deleted }

// BenchmarkNoticing times the way from the end of an operation in the cloud to the VolumeAttachment saying so.
func BenchmarkNoticing(b *testing.B) {
	b.Run("ebs", func(b *testing.B) { noticing(b, ec2.New()) })
	b.Run("cinder", func(b *testing.B) { noticing(b, openstack.New()) })
}

func noticing(b *testing.B, fake fakecloud.Cloud) {
	fake.SetDelays(fakecloud.Delays{})
	r := start(b, fake, 1)
	took := map[fakecloud.Op][]time.Duration{}
	for i := range *samples {
		pv, va := r.attachment(i, 0)
		disk := pv.Spec.CSI.VolumeHandle
		measure := func(op fakecloud.Op, begin, wait func()) {
			finish := fake.Inject(fakecloud.Fault{Call: fakecloud.Call{Op: op, Disk: disk}, Effect: fakecloud.Stall})
			begin()
			r.Until("the operation to begin", func() bool {
				actual, _ := fake.Disk(disk)
				return len(actual.Attachments) == 1 && !actual.Attachments[0].Usable
			})
			time.Sleep(time.Second + rand.N(time.Second)) // It ends at any point between two polls.
			finished := time.Now()
			finish()
			wait()
			took[op] = append(took[op], time.Since(finished))
		}
		measure(fakecloud.Attach, func() { r.Create(va) }, r.watch(1, attached))
		measure(fakecloud.Detach, func() { r.Delete(va) }, r.watch(1, gone))
	}
	b.ReportMetric(0, "ns/op")
	for op, all := range took {
		slices.Sort(all)
		b.ReportMetric(all[len(all)/2].Seconds(), "s-median-"+string(op))
		worst := slices.Max(all)
		b.ReportMetric(worst.Seconds(), "s-worst-"+string(op))
		if worst > noticedWithin {
			b.Errorf("a finished %s was noticed after %s, want at most %s", op, worst, noticedWithin)
		}
	}
}

// BenchmarkBurst times many attaches, each of which takes the cloud 2 s, against what EC2's rate limit allows.
func BenchmarkBurst(b *testing.B) {
	if *attaches <= bucket {
		b.Fatalf("-attaches must be over %d, or the rate limit plays no part", bucket)
	}
	fake := ec2.New()
	fake.SetDelays(fakecloud.Delays{Attach: 2 * time.Second})
	nodes := (*attaches + disksPerNode - 1) / disksPerNode
	r := start(b, fake, nodes)
	all := make([]*storagev1.VolumeAttachment, *attaches)
	for i := range all {
		_, all[i] = r.attachment(i, i%nodes)
	}

	began := time.Now()
	// One after another, a slow API server would set the pace, and the rate limit would never be met.
	var creating errgroup.Group
	creating.SetLimit(bucket)
	for _, va := range all {
		creating.Go(func() error { return r.Client.Create(b.Context(), va) })
	}
	r.Must(creating.Wait())
	r.watch(len(all), attached)() // Not opened earlier: the API server drops a watch that nobody reads.
	took, allowed := time.Since(began).Seconds(), float64(len(all)-bucket)/refill
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(took, "s")
	b.ReportMetric(took/allowed, "of-allowed")
	b.ReportMetric(float64(fake.Count("AttachVolume").Throttled+fake.Count("DescribeVolumes").Throttled), "throttled")
	if took > maxOverhead*allowed {
		b.Errorf("%d attaches took %.1f s, want at most %.1f times the %.0f s that the rate limit allows (%+v)",
			len(all), took, maxOverhead, allowed, fake.Count("AttachVolume"))
	}
}
