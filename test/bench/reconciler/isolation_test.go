package reconciler_test

import (
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/bench/measure"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakenode"
)

var flood = flag.Int("flood", 5000, "how many objects one namespace makes")

// A load is what one tenant does.
type load struct {
	name string
	run  func(c *bed.Bed)
}

func many[T any](n int, item func(name string) T) []T {
	items := make([]T, n)
	for i := range items {
		items[i] = item(strconv.FormatInt(int64(i), 36))
	}
	return items
}

func same(name string) string { return name }

func entries(n int) map[string]string {
	all := map[string]string{}
	for _, key := range many(n, same) {
		all[key] = ""
	}
	return all
}

// largest creates about the largest object that the API server takes. It shrinks the size by a fifth until that does.
func largest[T client.Object](c *bed.Bed, n int, build func(n int) T) {
	for ; n > 0; n = n * 4 / 5 {
		if obj := build(n); c.Client.Create(c.T().Context(), obj) == nil {
			return
		}
	}
	c.T().Fatalf("the API server takes no such object")
}

// freeVolumes makes volumes of the tenant's class in three zones.
func freeVolumes(c *bed.Bed, n int) {
	measure.Together(c, n, func(i int) error {
		pv := c.CSIVolume(fmt.Sprint("v", i), "1Gi", c.Namespace, driver)
		pv.Labels = map[string]string{corev1.LabelTopologyZone: fmt.Sprint("zone-", i%3)}
		return c.Client.Create(c.T().Context(), pv)
	})
}

// steadily makes objects four at a time. More would time the API server, which shares this machine's cores.
func steadily(c *bed.Bed, n int, object func(i int) client.Object) {
	measure.Together(c, 4, func(worker int) (err error) {
		for i := worker; i < n && err == nil; i += 4 {
			err = c.Client.Create(c.T().Context(), object(i))
		}
		return err
	})
}

func claimNamed(c *bed.Bed) func(int) client.Object {
	return func(i int) client.Object { return c.Claim(strconv.FormatInt(int64(i), 36), "1Gi", c.Namespace) }
}

func oddClaim(name string, n int, change func(*corev1.PersistentVolumeClaim, int)) load {
	return load{"claim/" + name, func(c *bed.Bed) {
		freeVolumes(c, 400)
		largest(c, n, func(n int) *corev1.PersistentVolumeClaim {
			claim := c.Claim("odd", "1Gi", c.Namespace)
			change(claim, n)
			return claim
		})
	}}
}

func oddPod(name string, n int, change func(*corev1.Pod, int)) load {
	return load{"pod/" + name, func(c *bed.Bed) {
		freeVolumes(c, 3)
		c.Create(c.Claim("data", "1Gi", c.Namespace))
		largest(c, n, func(n int) *corev1.Pod {
			pod := c.PodOn("busy", "odd", "data")
			change(pod, n)
			return pod
		})
	}}
}

func addVolumes(source func(name string) corev1.VolumeSource) func(*corev1.Pod, int) {
	return func(pod *corev1.Pod, n int) {
		pod.Spec.Volumes = append(pod.Spec.Volumes,
			many(n, func(name string) corev1.Volume { return corev1.Volume{Name: "x" + name, VolumeSource: source(name)} })...)
	}
}

var loads = []load{
	{"nothing", func(*bed.Bed) {}},
	{"pod/200 claims among 400 volumes", func(c *bed.Bed) {
		freeVolumes(c, 400)
		c.Create(c.Pod("wide", many(200, same)...))
		steadily(c, 200, claimNamed(c))
	}},
	oddPod("missing claims", 50_000, addVolumes(func(name string) corev1.VolumeSource {
		return corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
	})),
	oddPod("inline disks", 30_000, addVolumes(func(name string) corev1.VolumeSource {
		return corev1.VolumeSource{
			AWSElasticBlockStore: &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: fmt.Sprintf("vol-%x", name)},
		}
	})),
	oddPod("containers", 20_000, func(pod *corev1.Pod, n int) {
		pod.Spec.Containers = many(n, func(name string) corev1.Container { return corev1.Container{Name: name, Image: "a"} })
	}),
	oddPod("tolerations", 60_000, func(pod *corev1.Pod, n int) {
		pod.Spec.Tolerations = slices.Repeat([]corev1.Toleration{{Operator: corev1.TolerationOpExists}}, n)
	}),
	oddPod("labels", 120_000, func(pod *corev1.Pod, n int) { pod.Labels = entries(n) }),
	oddPod("nodeSelector", 120_000, func(pod *corev1.Pod, n int) { pod.Spec.NodeSelector = entries(n) }),
	oddPod("affinity terms", 35_000, func(pod *corev1.Pod, n int) {
		terms := many(n, func(name string) corev1.NodeSelectorTerm {
			return corev1.NodeSelectorTerm{
				MatchExpressions: []corev1.NodeSelectorRequirement{{Key: name, Operator: corev1.NodeSelectorOpExists}},
			}
		})
		pod.Spec.Affinity = &corev1.Affinity{
			NodeAffinity: &corev1.NodeAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: terms},
			},
		}
	}),
	oddClaim("labels", 120_000, func(claim *corev1.PersistentVolumeClaim, n int) { claim.Labels = entries(n) }),
	oddClaim("annotations", 70_000, func(claim *corev1.PersistentVolumeClaim, n int) { claim.Annotations = entries(n) }),
	oddClaim("finalizers", 100_000, func(claim *corev1.PersistentVolumeClaim, n int) {
		claim.Finalizers = many(n, func(name string) string { return "a/" + name })
	}),
	oddClaim("access modes", 90_000, func(claim *corev1.PersistentVolumeClaim, n int) {
		claim.Spec.AccessModes = append(slices.Repeat(claim.Spec.AccessModes, n), corev1.ReadWriteMany)
	}),
	oddClaim("selector terms", 50_000, func(claim *corev1.PersistentVolumeClaim, n int) {
		terms := many(n, func(name string) metav1.LabelSelectorRequirement {
			return metav1.LabelSelectorRequirement{Key: name, Operator: metav1.LabelSelectorOpDoesNotExist}
		})
		claim.Spec.Selector = &metav1.LabelSelector{
			MatchExpressions: append(terms,
				metav1.LabelSelectorRequirement{Key: "none", Operator: metav1.LabelSelectorOpExists}),
		}
	}),
	oddClaim("selector values", 200_000, func(claim *corev1.PersistentVolumeClaim, n int) {
		claim.Spec.Selector = &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
			{Key: corev1.LabelTopologyZone, Operator: metav1.LabelSelectorOpIn, Values: many(n, same)},
		}}
	}),
	oddClaim("volumeName", 1<<20,
		func(claim *corev1.PersistentVolumeClaim, n int) { claim.Spec.VolumeName = strings.Repeat("v", n) }),
	{"flood/waiting claims", func(c *bed.Bed) { steadily(c, *flood, claimNamed(c)) }},
	{"flood/pods of one claim", func(c *bed.Bed) {
		freeVolumes(c, 1)
		c.Create(claimNamed(c)(0))
		steadily(c, *flood, func(i int) client.Object { return c.PodOn("busy", fmt.Sprint("p", i), "0") })
	}},
	{"flood/claims of one pod", func(c *bed.Bed) {
		c.Create(c.PodOn("busy", "wide", many(*flood, same)...))
		steadily(c, *flood, claimNamed(c))
	}},
}

// BenchmarkIsolation binds and attaches one tenant's volumes, one after another, during each load and for 3 s after it.
// Each time runs from the API server's answer to the creation, until a watch shows the result. The loads' objects stay.
func BenchmarkIsolation(b *testing.B) {
	c := bed.Start(b, bed.Options{
		NoScheduler: true, NoPromises: true, Nodes: []fakenode.Spec{}, Drivers: []string{driver},
		Flags: []string{"--duties=bind,recycle,undelete"},
	})
	c.Cluster.StopControllers()
	c.Nodes.Stop()
	c.Create(bareNode("quiet"), bareNode("busy"))
	attachAtOnce(b, c)
	bound := watchBound(b, c)
	reported := watch(b, c, &corev1.NodeList{}, func(node *corev1.Node) (handles []string) {
		for _, disk := range volume.NamedBy(node) {
			handles = append(handles, disk.Handle)
		}
		return handles
	})
	serial := 0
	probe := func() (bind, attach time.Duration) {
		serial++
		name := fmt.Sprint("quiet-", serial)
		pv, pod := c.CSIVolume(name, "1Gi", "quiet", driver), c.PodOn("quiet", name, name)
		c.Create(pv, c.Claim(name, "1Gi", "quiet"))
		began := time.Now()
		bind = bound.wait(c, name).Sub(began)
		c.Create(pod)
		began = time.Now()
		attach = reported.wait(c, pv.Spec.CSI.VolumeHandle).Sub(began)
		c.ForceDelete(pod)
		return bind, attach
	}
	probe() // The first attach of a term is left to stock for a moment.

	for _, l := range loads {
		b.Run(l.name, func(b *testing.B) {
			var worstBind, worstAttach time.Duration
			tenant, done := c.For(b), make(chan struct{})
			go func() {
				defer close(done)
				l.run(tenant)
				time.Sleep(3 * time.Second)
			}()
			for busy := true; busy; {
				bind, attach := probe()
				worstBind, worstAttach = max(worstBind, bind), max(worstAttach, attach)
				select {
				case <-done:
					busy = false
				case <-time.After(100 * time.Millisecond):
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(worstBind.Seconds(), "s-worst-bind")
			b.ReportMetric(worstAttach.Seconds(), "s-worst-attach")
			b.ReportMetric(measure.PeakMiB(c.Moorage.Process().PID()), "peak-MiB")
			if max(worstBind, worstAttach) > time.Second {
				b.Errorf("another tenant waited %s for a bind, and %s for an attach", worstBind, worstAttach)
			}
		})
	}
}
