// Package undelete_test measures how the cost of moorage undelete --all grows with the number of claims.
package undelete_test

import (
	"errors"
	"flag"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/test/bench/measure"
	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/fakenode"
	"moorage.dev/moorage/test/framework/process"
)

var (
	claims = flag.Int("claims", 100, "the number of claims in the smaller namespace")
	factor = flag.Int("factor", 10, "how many times as many claims the larger namespace has")
)

// mostGrowth bounds the cost of one claim in the larger namespace over that in the smaller. Linear work gives 1, and
// quadratic work gives the factor.
const mostGrowth = 1.2

// cost is what the command spends on each claim.
type cost struct{ cpuMillis, requests float64 }

func BenchmarkUndeleteAll(b *testing.B) {
	if *claims < 1 || *factor < 2 {
		b.Fatalf("-claims must be at least 1, and -factor at least 2")
	}
	var costs []cost
	for _, n := range []int{*claims, *claims * *factor} {
		b.Run(fmt.Sprint(n), func(b *testing.B) { costs = append(costs, undeleteAll(b, n)) })
	}
	if len(costs) < 2 {
		return
	}
	for what, growth := range map[string]float64{
		"processor time": costs[1].cpuMillis / costs[0].cpuMillis, "requests": costs[1].requests / costs[0].requests,
	} {
		fmt.Printf("%s for each of %d claims, over that for each of %d: %.2f (target: at most %.3g)\n",
			what, *claims**factor, *claims, growth, mostGrowth)
		if !(growth <= mostGrowth) {
			b.Errorf("the %s for each claim grew %.2f times", what, growth)
		}
	}
}

// undeleteAll has a cluster of its own, since the command also reads the PVs of other namespaces.
func undeleteAll(b *testing.B, n int) cost {
	c := bed.Start(b, bed.Options{
		NoScheduler: true, NoPromises: true, Nodes: []fakenode.Spec{}, Controllers: &cluster.Controllers{Unthrottled: true},
		Flags: []string{"--components=reconciler", "--duties=bind,undelete", fmt.Sprint("--undelete-limit=", n)},
	})
	deleteClaims(c, n)

	proxy, err := apiproxy.Start(c.Cluster.Config)
	c.Must(err)
	defer proxy.Stop()
	var requests, lists atomic.Int64
	proxy.Hold(apiproxy.Match{When: func(r apiproxy.Request) bool {
		requests.Add(1)
		if r.Verb == apiproxy.List {
			lists.Add(1)
		}
		return false
	}})
	binary, err := bed.Binary()
	c.Must(err)
	// Bed.Command gives up too early for thousands of claims, and does not tell the processor time.
	cmd := exec.CommandContext(b.Context(), binary, "undelete", "--all", "-n", c.Namespace,
		c.Kubeconfig(proxy.Route(c.Operator())))
	var problems strings.Builder
	cmd.Env, cmd.Stderr = []string{"HOME=" + c.Cluster.Dir, "AWS_EC2_METADATA_DISABLED=true"}, &problems
	began := time.Now()
	if err := process.Run(cmd); err != nil {
		b.Fatalf("%s: %v\n%s", cmd, err, &problems)
	}
	took, used := time.Since(began), cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()
	if back := countClaims(c, c.Namespace, isOnOwnVolume); back != n {
		b.Fatalf("%d of %d claims are back", back, n)
	}
	fmt.Printf("%d claims took %.0f s, %.1f s of the command's processor time, and %d requests, of which %d were lists\n",
		n, took.Seconds(), used.Seconds(), requests.Load(), lists.Load())
	each := cost{1000 * used.Seconds() / float64(n), float64(requests.Load()) / float64(n)}
	b.ReportMetric(each.cpuMillis, "cpu-ms-each")
	b.ReportMetric(each.requests, "requests-each")
	b.ReportMetric(0, "ns/op")
	return each
}

// deleteClaims leaves n volumes with their holding claims.
func deleteClaims(c *bed.Bed, n int) {
	ctx := c.T().Context()
	measure.Together(c, n, func(i int) error {
		pv := c.CSIVolume(fmt.Sprint("data", i), "1Gi", "fast", "disks.example.com")
		pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
		pv.Annotations = map[string]string{storagehelpers.AnnDynamicallyProvisioned: pv.Spec.CSI.Driver}
		claim := c.Claim(pv.Name, "1Gi", "fast")
		claim.Spec.VolumeName = pv.Name
		return errors.Join(c.Client.Create(ctx, pv), c.Client.Create(ctx, claim))
	})
	awaitClaims(c, c.Namespace, n, func(claim corev1.PersistentVolumeClaim) bool {
		return isOnOwnVolume(claim) && slices.Contains(claim.Finalizers, holding.Finalizer)
	})
	// One request for all of them would time out.
	measure.Together(c, n,
		func(i int) error { return c.Client.Delete(ctx, c.Claim(c.Name(fmt.Sprint("data", i)), "1Gi", "")) })
	awaitClaims(c, bed.SystemNamespace, n, func(claim corev1.PersistentVolumeClaim) bool {
		return holding.Is(bed.SystemNamespace, &claim) && claim.Status.Phase == corev1.ClaimBound
	})
	awaitClaims(c, c.Namespace, 0, func(corev1.PersistentVolumeClaim) bool { return true })
}

func isOnOwnVolume(claim corev1.PersistentVolumeClaim) bool {
	return claim.Status.Phase == corev1.ClaimBound && claim.Spec.VolumeName == claim.Name
}

// awaitClaims waits until n claims match, for as long as their number keeps changing.
func awaitClaims(c *bed.Bed, namespace string, n int, matches func(corev1.PersistentVolumeClaim) bool) {
	for count := countClaims(c, namespace, matches); count != n; {
		before := count
		c.Until(fmt.Sprintf("%d claims in namespace %s, where there are %d", n, namespace, count), func() bool {
			time.Sleep(time.Second) // Each list is large.
			count = countClaims(c, namespace, matches)
			return count != before
		})
	}
}

func countClaims(c *bed.Bed, namespace string, matches func(corev1.PersistentVolumeClaim) bool) int {
	var all corev1.PersistentVolumeClaimList
	c.Must(c.Client.List(c.T().Context(), &all, client.InNamespace(namespace)))
	return len(slices.DeleteFunc(all.Items, func(claim corev1.PersistentVolumeClaim) bool { return !matches(claim) }))
}
