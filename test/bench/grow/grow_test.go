// Package grow_test measures the duty grow on many fake kubelets, beside the same Moorage without that duty.
package grow_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	statsv1 "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/bench/measure"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/fakenode"
	"moorage.dev/moorage/test/framework/fakestats"
)

var nodeCount = flag.Int("nodes", 1000, "the number of nodes")

const (
	// Every claim may grow, so every kubelet is read at the quicker rate.
	claimsOnNode, podsOnNode = 3, 20
	// watchFor is the span in which the cost is measured. A kubelet samples each claim once in it.
	watchFor = 90 * time.Second

	mostCores, mostMiB, mostDelay = 0.1, 50, 15 * time.Second
)

type node struct {
	*fakestats.Kubelet
	pod *corev1.Pod
}

func (n node) sample(percent float64) {
	for _, claim := range volume.ClaimNames(n.pod) {
		n.Sample(n.pod, claim, fakestats.Filesystem(10, percent))
	}
}

func BenchmarkFleet(b *testing.B) {
	c := bed.Start(b, bed.Options{
		Beside: true, NoScheduler: true, NoPromises: true, NoMoorage: true, Nodes: []fakenode.Spec{},
		Controllers: &cluster.Controllers{}, Flags: []string{"--components=reconciler", "--duties=grow"},
	})
	nodes := build(c)
	c.Must(c.Moorage.Start("--duties=recycle"))
	baseCores, baseMiB := watch(c, nodes)
	c.Must(c.Moorage.Restart("--duties=grow"))
	published := func() float64 {
		writes, _ := c.Moorage.Metric("moorage_steps_total", `controller="grow"`, `"patch"`)
		return writes
	}
	c.Until("every claim's usage", func() bool { return int(published()) >= claimsOnNode*len(nodes) })
	before := published()
	cores, mib := watch(c, nodes)
	cores, mib, writes := cores-baseCores, mib-baseMiB, published()-before
	delays := raiseWithAThirdDead(c, nodes)

	fmt.Printf("%d nodes: the duty adds %.3f cores to %.3f, and %.0f MiB to %.0f, and makes %.0f writes in %s\n",
		len(nodes), cores, baseCores, mib, baseMiB, writes, watchFor)
	fmt.Printf("from sample to raise, with a third of the kubelets dead: %.1f s in the median, %.1f s at most, of %d\n",
		measure.Median(delays).Seconds(), slices.Max(delays).Seconds(), len(delays))
	b.ReportMetric(0, "ns/op")
	if cores >= mostCores || mib >= mostMiB || writes > 0 || slices.Max(delays) > mostDelay {
		b.Errorf("the targets are under %v cores and %v MiB, no write, and %s", mostCores, mostMiB, mostDelay)
	}
}

// watch returns Moorage's cores and peak memory, while each kubelet takes one more sample of steady usage.
func watch(c *bed.Bed, nodes []node) (cores, mib float64) {
	pid := c.Moorage.Process().PID()
	time.Sleep(15 * time.Second) // The start is not the steady state.
	began, used := time.Now(), measure.CPU(c, pid)
	for i, n := range nodes {
		time.Sleep(time.Until(began.Add(watchFor * time.Duration(i) / time.Duration(len(nodes)))))
		n.sample(40 + rand.Float64()/10)
	}
	return (measure.CPU(c, pid) - used).Seconds() / time.Since(began).Seconds(), measure.PeakMiB(pid)
}

// raiseWithAThirdDead has half of the dead kubelets hang, and the other half refuse connections.
func raiseWithAThirdDead(c *bed.Bed, nodes []node) (delays []time.Duration) {
	var alive []node
	for i, n := range nodes {
		switch i % 6 {
		case 0:
			n.Answer(fakestats.Hang)
		case 3:
			n.Stop()
		default:
			alive = append(alive, n)
		}
	}
	time.Sleep(30 * time.Second)
	var (
		mu      sync.Mutex
		raising sync.WaitGroup
	)
	for _, n := range alive[:min(60, len(alive))] {
		time.Sleep(500 * time.Millisecond)
		claim, sampled := c.Claim(volume.ClaimNames(n.pod)[0], "10Gi", ""), time.Now()
		n.Sample(n.pod, claim.Name, fakestats.Filesystem(10, 85))
		raising.Go(func() {
			for !volume.Resizing(claim) && time.Since(sampled) < bed.Patience {
				time.Sleep(200 * time.Millisecond)
				_ = c.Refresh(claim) // The next read retries.
			}
			mu.Lock()
			defer mu.Unlock()
			delays = append(delays, time.Since(sampled))
		})
	}
	raising.Wait()
	return delays
}

func build(c *bed.Bed) []node {
	ctx, class, nodes := c.T().Context(), c.Class("disks"), make([]node, *nodeCount)
	class.AllowVolumeExpansion, class.Annotations = new(true), map[string]string{volume.AnnGrowLimit: "1Ti"}
	c.Create(class)
	measure.Together(c, len(nodes), func(i int) error {
		name := fmt.Sprint("n", i)
		var claims []string
		for j := range claimsOnNode {
			claims = append(claims, fmt.Sprint(name, "-", j))
			if err := createBound(c, claims[j], class.Name); err != nil {
				return err
			}
		}
		nodes[i].pod = c.PodOn(name, name, claims...)
		return errors.Join(c.Client.Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}),
			c.Client.Create(ctx, nodes[i].pod))
	})
	for i := range nodes {
		nodes[i].Kubelet = fakestats.Start(c, nodes[i].pod.Name)
		nodes[i].sample(40)
		for j := range podsOnNode - 1 {
			other := c.Pod(fmt.Sprint("web-7c9d8b6f54-", j))
			other.UID = types.UID(fmt.Sprintf("%s-%02d", strings.Repeat("0", 33), j))
			nodes[i].Sample(other, "", statsv1.FsStats{})
		}
	}
	return nodes
}

func createBound(c *bed.Bed, name, class string) error {
	ctx, claim, pv := c.T().Context(), c.Claim(name, "10Gi", class), c.CSIVolume(name, "10Gi", class, "disks.example.com")
	claim.Spec.VolumeName = pv.Name
	if err := c.Client.Create(ctx, claim, client.FieldOwner("kubectl-create")); err != nil {
		return err
	}
	volume.PointAt(pv, claim)
	claim.Status = corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound, Capacity: pv.Spec.Capacity}
	return errors.Join(c.Client.Create(ctx, pv), c.Client.Status().Update(ctx, claim))
}
