package cloud

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/bench/measure"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakenode"
)

var waiting = flag.Int("waiting", 500, "how many of the other namespaces' calls wait for the rate limit")

const (
	turnWithin = 2 * time.Second
	// turnSamples is how often each operation is timed, first alone and then behind the backlog.
	turnSamples = 5
	// The backlog is larger than -waiting by the calls that EC2 allows before the last sample is taken.
	servedMeanwhile = 300
)

// compareTurns times an operation on an idle cloud, and again once flood has filled the queue of action. operate
// prepares sample i, and returns the function to time.
func (r rig) compareTurns(action string, flood func(n int), operate func(i int) func()) {
	fake, total := r.Cloud.(*ec2.Cloud), *waiting+servedMeanwhile
	var prepared []func()
	for i := range 1 + 2*turnSamples {
		prepared = append(prepared, operate(i))
	}
	worstOf := func(operations []func()) time.Duration {
		var took []time.Duration
		for _, run := range operations {
			began := time.Now()
			run()
			took = append(took, time.Since(began))
		}
		return slices.Max(took)
	}
	prepared[0]() // Moorage learns that this cloud is quick.
	alone := worstOf(prepared[1 : 1+turnSamples])

	before := fake.Count(action).Calls
	flood(total)
	// By then the bucket is empty, and the API server has finished the flood's writes.
	r.Until("half of the calls that are served meanwhile", func() bool {
		return fake.Count(action).Calls-before >= servedMeanwhile/2
	})
	behind := worstOf(prepared[1+turnSamples:])
	left := total - (fake.Count(action).Calls - before)

	r.b.ReportMetric(0, "ns/op")
	r.b.ReportMetric(alone.Seconds(), "s-worst-alone")
	r.b.ReportMetric(behind.Seconds(), "s-worst-behind")
	r.b.ReportMetric(float64(left), "still-waiting")
	if behind > turnWithin || left < *waiting {
		r.b.Errorf("the slowest took %s, want at most %s. %d other calls were still waiting, want at least %d",
			behind, turnWithin, left, *waiting)
	}
}

// attachmentOf is like attachment, for a PV that is reserved for a claim in the namespace.
func (r rig) attachmentOf(namespace string, i, node int) *storagev1.VolumeAttachment {
	pv, va := r.attachment(i, node)
	r.Update(pv, func() { pv.Spec.ClaimRef = volume.ClaimRef(namespace, pv.Name, "") })
	return va
}

// floodOfAttaches returns a flood on the nodes from first on. Its disks belong to that many namespaces.
func (r rig) floodOfAttaches(first, namespaces int) func(int) {
	all := make([]*storagev1.VolumeAttachment, *waiting+servedMeanwhile)
	for i := range all {
		all[i] = r.attachmentOf(fmt.Sprint("flood", i%namespaces), 1000+i, first+i/disksPerNode)
	}
	return func(n int) {
		measure.Together(r.Bed, n, func(i int) error { return r.Client.Create(r.b.Context(), all[i]) })
	}
}

func floodedNodes() int { return (*waiting+servedMeanwhile)/disksPerNode + 1 }

func (r rig) attachNow(va *storagev1.VolumeAttachment) {
	r.Create(va)
	r.WaitFor(va, "to be attached", func() bool { return va.Status.Attached })
}

// BenchmarkTurns times one namespace's operations while other namespaces have a backlog at EC2's rate limit.
func BenchmarkTurns(b *testing.B) {
	b.Run("attach", func(b *testing.B) {
		r := start(b, ec2.New(), 1+floodedNodes())
		r.compareTurns("AttachVolume", r.floodOfAttaches(1, 1), func(i int) func() {
			va := r.attachmentOf("quiet", i, 0)
			return func() { r.attachNow(va) }
		})
	})

	// The backlog is spread over so many namespaces that an ordinary call would wait 20 s for its turn.
	b.Run("failover", func(b *testing.B) {
		const failed, healthy, namespaces = 0, 1, 100
		r := start(b, ec2.New(), 2+floodedNodes())
		node := r.Node(fmt.Sprint("n", failed))
		r.Update(node, func() {
			node.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService, Effect: corev1.TaintEffectNoExecute}}
		})
		r.compareTurns("AttachVolume", r.floodOfAttaches(2, namespaces), func(i int) func() {
			va := r.attachmentOf("quiet", i, failed)
			moved := va.DeepCopy()
			moved.Name, moved.Spec.NodeName = moved.Name+"-moved", fmt.Sprint("n", healthy)
			r.attachNow(va)
			return func() {
				r.Delete(va)
				r.WaitGone(va)
				r.attachNow(moved)
			}
		})
	})

	b.Run("create", func(b *testing.B) {
		r := rig{b: b, Bed: bed.Start(b, bed.Options{
			Cloud: ec2.New(), NoScheduler: true, NoPromises: true, Controllers: &cluster.Controllers{},
			Nodes: []fakenode.Spec{{Name: "n0", Zone: bed.ZoneA}},
			Flags: []string{"--components=reconciler", "--duties=bind,provision"},
		})}
		class, other := r.Class("disks"), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "flood"}}
		r.Create(class, other)
		flood := func(n int) {
			measure.Together(r.Bed, n, func(i int) error {
				claim := r.Claim(fmt.Sprint("flood", i), "1Gi", class.Name)
				claim.Namespace = other.Name
				return r.Client.Create(b.Context(), claim)
			})
		}
		r.compareTurns("CreateVolume", flood, func(i int) func() {
			return func() {
				claim := r.Claim(fmt.Sprint("quiet", i), "1Gi", class.Name)
				r.Create(claim)
				r.WaitBound(claim)
			}
		})
	})
}
