package bind_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
)

func stockWithoutResync() *cluster.Controllers {
	return &cluster.Controllers{Binder: true, AttachDetach: true, Args: []string{"--pvclaimbinder-sync-period=1h"}}
}

func TestReplaceStopsBesideStock(t *testing.T) {
	t.Parallel()
	b := bed.Start(t, bed.Options{
		Proxy: true, NoScheduler: true, NoPromises: true, Drivers: []string{thirdParty}, Controllers: stockWithoutResync(),
	})
	b.Nodes.StartAttacher(thirdParty)
	probe := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "moorage-probe"}}
	stopped := func(controller string) bool {
		value, _ := b.Moorage.Metric("moorage_stock_controller_active", fmt.Sprintf("controller=%q", controller))
		return value == 1
	}
	waitStopped := func(controller string) {
		t.Helper()
		b.Until("the metric of "+controller, func() bool { return stopped(controller) })
		b.Get(probe)
		b.WaitEvent(probe, "StockControllerActive", controller+" is active", "--controllers=", "--mode=beside")
		if !strings.Contains(b.Moorage.Log(), controller+" is active") {
			t.Errorf("the log does not name %s", controller)
		}
	}
	pair := func(name string) *corev1.PersistentVolumeClaim {
		claim := b.Claim(name, "1Gi", b.Namespace)
		b.Create(b.CSIVolume(name, "1Gi", b.Namespace, thirdParty), claim)
		return claim
	}
	run := func(controllers cluster.Controllers) { b.Must(b.Cluster.StartControllers(t.Context(), controllers)) }

	t.Log("the binder, at start")
	waitStopped("persistentvolume-binder-controller")
	run(cluster.Controllers{})
	waiting := pair("first")
	b.Consistently("Moorage to stay stopped", time.Second, func() error {
		if writes := b.Proxy.Writes(apiproxy.Match{When: ownObjects(b).When}); len(writes) > 0 {
			return fmt.Errorf("it wrote: %v", writes)
		}
		return nil
	})
	b.Must(b.Moorage.Restart())
	b.WaitBound(waiting)

	t.Log("the binder, later")
	run(cluster.Controllers{Binder: true})
	waitStopped("persistentvolume-binder-controller")

	// Under load stock can miss its head start. Its event then has Moorage give it another, at the next attach.
	attachesUntilSeen := func(program string) {
		const controller = "persistentvolume-attach-detach-controller"
		run(cluster.Controllers{AttachDetach: true, Program: program})
		b.Must(b.Moorage.Restart())
		var pods []*corev1.Pod
		for i := range 3 {
			claim := pair(fmt.Sprint(program, "data-", i))
			b.WaitBound(claim)
			pods = append(pods, b.PodOn(bed.NodeA1, claim.Name, claim.Name))
		}
		for _, pod := range pods {
			if !stopped(controller) {
				b.Create(pod)
				b.WaitEvent(pod, "AttachVolume.Attach succeeded")
			}
		}
		waitStopped(controller)
	}
	t.Log("the attach controller, later")
	attachesUntilSeen("")
	t.Log("the attach controller, in a program of another name")
	attachesUntilSeen("k3s")

	t.Log("beside mode takes the probe away")
	b.Must(b.Moorage.Restart("--mode=beside"))
	b.WaitGone(probe)
}
