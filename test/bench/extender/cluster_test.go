package extender_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cloud"
	pt "moorage.dev/moorage/internal/placement/placementtest"
	"moorage.dev/moorage/internal/scheduler"
	"moorage.dev/moorage/test/bench/measure"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakenode"
)

// unthrottled lifts the scheduler's limit of 50 requests a second, behind which any extender would look free.
const unthrottled = "clientConnection: {qps: 10000, burst: 10000}\n"

// cluster has nodes without kubelets, and bound claims, both spread over three zones.
type cluster struct{ *bed.Bed }

func zone(i int) string { return fmt.Sprintf("us-east-1%c", 'a'+i%3) }

func start(tb *testing.B, nodes, claims int) cluster {
	c := cluster{bed.Start(tb, bed.Options{
		NoMoorage: true, NoScheduler: true, NoPromises: true, Nodes: []fakenode.Spec{},
		Flags: []string{"--components=extender"},
	})}
	ctx := tb.Context()
	measure.Together(c.Bed, nodes, func(i int) error {
		node, csiNode := pt.BareNode(fmt.Sprint("node-", i), zone(i)), pt.CSINode(fmt.Sprint("node-", i), 25)
		node.Status.Capacity = corev1.ResourceList{
			corev1.ResourcePods: resource.MustParse("110"), corev1.ResourceCPU: resource.MustParse("8"),
			corev1.ResourceMemory: resource.MustParse("32Gi"),
		}
		return errors.Join(c.Client.Create(ctx, node), c.Client.Create(ctx, csiNode))
	})
	measure.Together(c.Bed, claims, func(i int) error {
		name := fmt.Sprint("data-", i)
		claim, pv := c.Claim(name, "1Gi", ""), c.CSIVolume(name, "1Gi", "", string(cloud.EBS))
		claim.Spec.VolumeName, claim.Annotations = pv.Name, map[string]string{storagehelpers.AnnBindCompleted: "yes"}
		if err := c.Client.Create(ctx, claim); err != nil {
			return err
		}
		pv.Spec.NodeAffinity = bed.Affinity(corev1.LabelTopologyZone, zone(i))
		pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}
		return c.Client.Create(ctx, pv)
	})
	return c
}

type outcome struct {
	perSecond float64
	stranded  int
}

// scheduleWithMoorage runs Moorage for this round only, so that the others do not pay for its watches.
func (c cluster) scheduleWithMoorage(setup scheduler.Setup, disks, podsEach int) outcome {
	c.Must(c.Moorage.Start(fmt.Sprint("--extender-serve-bind=", setup == scheduler.Second)))
	defer c.Moorage.Kill()
	result := c.schedule(setup, c.Moorage.ExtenderURL(), disks, podsEach)
	// The default scheduler would pass a broken extender over, and be all the faster.
	filtered, err := c.Moorage.Metric("moorage_extender_requests_total", `verb="filter"`, `code="200"`)
	if err != nil || int(filtered) < disks*podsEach {
		c.T().Fatalf("the extender filtered only %.0f pods: %v", filtered, err)
	}
	return result
}

// schedule starts a scheduler on a queue of pods, times it from the first binding to the last, and deletes the pods.
// With no URL the scheduler has no extender.
func (c cluster) schedule(setup scheduler.Setup, url string, disks, podsEach int) (result outcome) {
	total, config := disks*podsEach, []byte("apiVersion: kubescheduler.config.k8s.io/v1\n")
	if url != "" {
		config = c.SchedulerConfig("--setup="+string(setup), "--extender-url="+url)
	}
	measure.Together(c.Bed, total, func(i int) error {
		pod := c.Pod(fmt.Sprint("pod-", i), fmt.Sprint("data-", i/podsEach))
		if setup == scheduler.Second {
			pod.Spec.SchedulerName = scheduler.SecondName
		}
		return c.Client.Create(c.T().Context(), pod)
	})

	ctx, cancel := context.WithTimeout(c.T().Context(), 20*time.Minute)
	defer cancel()
	var measuring errgroup.Group
	measuring.Go(func() (err error) {
		result, err = c.watchBindings(ctx, total)
		return err
	})
	process, err := c.Cluster.StartScheduler(ctx, append(config, unthrottled...))
	c.Must(err)
	defer process.Kill()
	c.Must(measuring.Wait())
	c.Must(c.Client.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(c.Namespace), client.GracePeriodSeconds(0)))
	return result
}

func (c cluster) watchBindings(ctx context.Context, total int) (result outcome, _ error) {
	bound := toolscache.NewFilteredListWatchFromClient(c.Clientset.CoreV1().RESTClient(), "pods", c.Namespace,
		func(options *metav1.ListOptions) { options.FieldSelector = "spec.nodeName!=" })
	var first time.Time
	seen, nodeOf := map[string]bool{}, map[string]string{}
	_, err := watchtools.UntilWithSync(ctx, bound, &corev1.Pod{}, nil, func(event watch.Event) (bool, error) {
		pod := event.Object.(*corev1.Pod)
		if len(seen) == 0 {
			first = time.Now()
		}
		if claim := pod.Spec.Volumes[0].Name; nodeOf[claim] == "" {
			nodeOf[claim] = pod.Spec.NodeName
		} else if nodeOf[claim] != pod.Spec.NodeName && !seen[pod.Name] {
			result.stranded++
		}
		seen[pod.Name] = true
		result.perSecond = float64(len(seen)-1) / time.Since(first).Seconds()
		return len(seen) == total, nil
	})
	return result, err
}
