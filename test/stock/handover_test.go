//go:build real

package stock_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/lease"
	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/stock"
)

// cut lets one side make a number of changes for one piece of work, in the API server and the cloud together, and no
// more. So one run stops that side at every step at once.
type cut struct {
	title string
	// names are found in every change that belongs to the work.
	names   []string
	allowed int
	reached bool
	work
}

type cuts struct {
	mu  sync.Mutex
	all []*cut
}

func (c *cuts) admit(change string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, cut := range c.all {
		if slices.ContainsFunc(cut.names, func(name string) bool { return strings.Contains(change, name) }) {
			cut.allowed--
			cut.reached = cut.allowed < 0
			return !cut.reached
		}
	}
	return true
}

func (c *cuts) isReached(cut *cut) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return cut.reached
}

// duties starts and kills whoever provisions and attaches.
type duties struct{ start, kill func() }

func dutiesOf(b *bed.Bed, stack *stock.Stack) map[string]duties {
	// A Lease that is deleted need not run out.
	freeLeases := func() {
		for _, name := range []string{lease.Provisioner(cloud.EBS), lease.Attacher(cloud.EBS)} {
			b.Delete(&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: name}})
		}
	}
	return map[string]duties{
		"Moorage": {func() { startMoorage(b, stack) }, func() { b.Moorage.Kill(); freeLeases() }},
		"stock": {
			func() {
				stack.Start(stock.Provisioner, "--kube-api-qps=500")
				stack.Start(stock.Attacher, "--kube-api-qps=500")
			},
			func() { stack.Kill(stock.Provisioner, stock.Attacher); freeLeases() },
		},
	}
}

func TestHandOverAtEveryStep(t *testing.T) {
	for _, run := range []struct{ from, to, setUp string }{
		{"Moorage", "stock", "defaults"}, {"Moorage", "stock", "tuned"}, {"stock", "Moorage", "defaults"},
	} {
		t.Run(fmt.Sprintf("from %s to %s, %s", run.from, run.to, run.setUp), func(t *testing.T) {
			t.Parallel()
			b := bed.Start(t, threeZones(bed.Options{
				Beside: true, Proxy: true, Controllers: &cluster.Controllers{Binder: true, Unthrottled: true}, NoScheduler: true,
				Flags: []string{"--components=reconciler", cloudDuties, "--cloud-consistency-window=2s"},
			}))
			stack := stock.Install(b, setUps[run.setUp])
			stack.StartSnapshots()
			sides := dutiesOf(b, stack)

			sides[run.from].start()
			c := prepareCuts(b)
			lift := runUpToCuts(t, b, c)
			sides[run.from].kill()
			lift()

			sides[run.to].start()
			for _, cut := range c.all {
				b.Until(cut.title+" to be finished", cut.finished)
				cut.check()
			}
			removeAll(b, c)

			// Only Moorage can settle its intents.
			if run.to == "stock" {
				sides["stock"].kill()
				sides["Moorage"].start()
			}
			b.Until("the intents to go", func() bool { return len(intents(b)) == 0 })
			if disks := b.Cloud.Disks(); len(disks) > 0 {
				t.Errorf("these disks are left: %+v", disks)
			}
		})
	}
}

func intents(b *bed.Bed) []corev1.ConfigMap {
	var all corev1.ConfigMapList
	b.Must(b.Client.List(b.T().Context(), &all, client.InNamespace(bed.SystemNamespace),
		client.HasLabels{"moorage.dev/intent"}))
	return all.Items
}

func prepareCuts(b *bed.Bed) *cuts {
	c := &cuts{}
	for title, kind := range kindsOfWork {
		for steps := range kind.mostSteps + 1 {
			name := fmt.Sprint(title, "-", 102+3*steps) // Stock picks one zone for all of a kind.
			c.all = append(c.all, &cut{
				title: fmt.Sprintf("%s, cut after %d steps,", title, steps), allowed: steps, work: kind.create(b, name),
			})
		}
	}
	for _, cut := range c.all {
		cut.prepare()
	}
	for _, cut := range c.all {
		cut.names = cut.ready()
	}
	b.Until("the intents of what was prepared to go", func() bool { return len(intents(b)) == 0 })
	return c
}

func runUpToCuts(t *testing.T, b *bed.Bed, c *cuts) (lift func()) {
	fake := b.Cloud.(*ec2.Cloud)
	fake.SetGate(func(request ec2.Parameters) bool { return c.admit(request["Tag:CSIVolumeName"] + request["VolumeId"]) })
	rule := b.Proxy.Fail(apiproxy.Match{Verb: apiproxy.AnyWrite, When: func(r apiproxy.Request) bool {
		return r.Resource != "events" && !c.admit(r.Name)
	}}, http.StatusServiceUnavailable)
	for _, cut := range c.all {
		c.mu.Lock()
		cut.names = append(cut.names, cut.begin()...)
		c.mu.Unlock()
	}
	stopped := map[string]int{}
	for _, cut := range c.all {
		b.Until(cut.title+" to get as far as it may",
			func() bool { return c.isReached(cut) || cut.finished() && cut.settled() })
		if title, _, _ := strings.Cut(cut.title, ","); c.isReached(cut) {
			stopped[title]++
		}
	}
	t.Logf("the steps before which it was stopped: %v", stopped)
	for title, kind := range kindsOfWork {
		if stopped[title] < 2 || stopped[title] > kind.mostSteps {
			t.Errorf("%s was stopped in %d places of %d, so not in each of its steps", title, stopped[title], kind.mostSteps+1)
		}
	}
	return func() {
		rule.Lift()
		fake.SetGate(nil)
	}
}

// removeAll would wait for ever on a finalizer that is left.
func removeAll(b *bed.Bed, c *cuts) {
	var objects []client.Object
	for _, cut := range c.all {
		objects = append(objects, cut.objects()...)
	}
	b.Delete(objects...)
	b.WaitGone(objects...)
	b.Eventually("every volume to go", func() error {
		var volumes corev1.PersistentVolumeList
		b.Must(b.Client.List(b.T().Context(), &volumes))
		if len(volumes.Items) > 0 {
			return fmt.Errorf("%s has the finalizers %q", volumes.Items[0].Name, volumes.Items[0].Finalizers)
		}
		return nil
	})
}
