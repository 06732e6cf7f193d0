// Package leader_test checks what a leader could forget or fail to see: calls on the wire, watches that are down, and
// events.
package leader_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakenode"
	"moorage.dev/moorage/test/framework/process"
)

const reconcilerOnly = "--components=reconciler"

func waitMetric(b *bed.Bed, want float64, name string, labels ...string) {
	b.T().Helper()
	b.Eventually(fmt.Sprint(name, labels, " to be ", want), func() error {
		got, err := b.Moorage.Metric(name, labels...)
		if err == nil && got != want {
			err = fmt.Errorf("it is %v", got)
		}
		return err
	})
}

func bindOne(b *bed.Bed, name string) {
	b.T().Helper()
	claim := b.Claim(name, "1Gi", b.Namespace)
	b.Create(b.NFSVolume(name, "1Gi", b.Namespace), claim)
	b.WaitBound(claim)
}

func TestAWatchThatCannotBeResumed(t *testing.T) {
	t.Parallel()
	const driver = "disk.example.com"
	b := bed.Start(t, bed.Options{
		Proxy: true, NoScheduler: true, Drivers: []string{driver}, Flags: []string{reconcilerOnly, "--leader-elect"},
	})
	t.Cleanup(b.Nodes.StartAttacher(driver))
	claim := b.Claim("data", "1Gi", b.Namespace)
	b.Create(b.CSIVolume("v", "1Gi", b.Namespace, driver), claim)
	b.WaitBound(claim)
	statusSays := func(text string) bool { return b.Command("status").Says(text) }

	forbidden := b.Proxy.Fail(apiproxy.Match{Resource: "pods"}, http.StatusForbidden)
	b.Proxy.CloseConnections()
	pod := b.PodOn(bed.NodeA1, "app", claim.Name)
	b.Create(pod)
	waitMetric(b, 0, "moorage_duty_active")
	waitMetric(b, 1, "moorage_watch_failing", `kind="Pod"`)
	b.Until("status to name the cause",
		func() bool { return statusSays("cannot watch kind Pod") && statusSays("Moorage has stopped, because") })
	if _, err := process.Get(t.Context(), http.DefaultClient, b.Moorage.HealthURL()+"/readyz"); err == nil {
		t.Error("it says that it is ready")
	}

	forbidden.Lift()
	b.WaitRunning(pod)
	waitMetric(b, 1, "moorage_duty_active", `duty="bind"`)
	waitMetric(b, 0, "moorage_watch_failing")
	b.Until("status to say no more of it", func() bool { return !statusSays("stopped") })
}

func TestEtcdGoesBack(t *testing.T) {
	t.Parallel()
	shared := bed.Start(t, bed.Options{
		NoScheduler: true, NoPromises: true, Nodes: []fakenode.Spec{}, Flags: []string{reconcilerOnly},
	})
	shared.Cluster.StopControllers() // Their writes would soon take etcd past the old revision.
	t.Run("the cache is rebuilt", func(t *testing.T) { cacheIsRebuilt(t, shared.For(t)) })
	shared.Moorage.Kill()
	t.Run("a live read confirms nothing", func(t *testing.T) { liveReadConfirmsNothing(t, shared.For(t)) })
}

func cacheIsRebuilt(t *testing.T, b *bed.Bed) {
	waiting := b.Claim("waiting", "1Gi", b.Name("other"))
	b.Create(waiting)
	restore, err := b.Cluster.BackUpEtcd(t.Context())
	b.Must(err)
	b.Create(b.NFSVolume("lost", "1Gi", b.Name("other")))
	b.WaitBound(waiting)
	for i := range 300 {
		b.Update(waiting, func() { waiting.Labels = map[string]string{"revision": fmt.Sprint(i)} })
	}
	bindOne(b, "before")

	b.Must(restore())
	bindOne(b, "after")
	b.Create(b.NFSVolume("found", "1Gi", b.Name("other")))
	if pv := b.WaitBound(waiting); pv.Name != b.Name("found") ||
		!strings.Contains(b.Moorage.Log(), "all duties are stopped") {
		t.Errorf("the claim that the restore made unbound has volume %s, and the log is:\n%s", pv.Name, b.Moorage.Log())
	}
}

func TestEvents(t *testing.T) {
	t.Parallel()
	shared := bed.Start(t, bed.Options{
		NoMoorage: true, NoScheduler: true, NoPromises: true, Nodes: []fakenode.Spec{}, Flags: []string{reconcilerOnly},
	})
	t.Run("every claim that waits at the start gets one", func(t *testing.T) {
		const claims = 2000
		b := shared.For(t)
		var users errgroup.Group
		users.SetLimit(20)
		for i := range claims {
			users.Go(func() error { return b.Client.Create(t.Context(), b.Claim(fmt.Sprint("c", i), "1Gi", b.Namespace)) })
		}
		b.Must(users.Wait())
		b.Must(b.Moorage.Start())
		b.Eventually("an event on each", func() error {
			var events corev1.EventList
			b.Must(b.Client.List(t.Context(), &events, client.InNamespace(b.Namespace)))
			told := sets.New[string]()
			for _, event := range events.Items {
				told.Insert(event.InvolvedObject.Name)
			}
			if told.Len() < claims {
				return fmt.Errorf("%d of %d have one", told.Len(), claims)
			}
			return nil
		})
	})
	t.Run("a cause that comes back is the newest again", func(t *testing.T) {
		b := shared.For(t)
		claim, readOnly := b.Claim("data", "1Gi", b.Namespace), b.NFSVolume("read-only", "1Gi", b.Namespace)
		readOnly.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadOnlyMany}
		waitNewest := func(text string) {
			b.Until("the newest event to say "+text, func() bool {
				events := b.Events(claim)
				return len(events) > 0 && strings.Contains(slices.MaxFunc(events, byVersion).Message, text)
			})
		}
		b.Create(claim)
		waitNewest("no free volume of class")
		b.Create(readOnly)
		waitNewest("access modes")
		b.Delete(readOnly)
		waitNewest("no free volume of class")
	})
}

func byVersion(a, b corev1.Event) int {
	order, _ := resourceversion.CompareResourceVersion(a.ResourceVersion, b.ResourceVersion)
	return order
}
