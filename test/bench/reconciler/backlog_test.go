package reconciler_test

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/bench/measure"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/fakenode"
)

var backlog = flag.Int("backlog", 2000, "how many claims wait")

// limit is no controller: the four bare writes of each bind, 32 binds at a time.
const limit contender = "limit"

// window is the longest that a slow contender is watched. Its rate is steady by then.
const window = 20 * time.Second

type throughput struct {
	perSecond, writes, conflicts float64
	cpuPerBind                   time.Duration
}

// BenchmarkBacklog starts each binder on claims and Available volumes that are all there already.
func BenchmarkBacklog(b *testing.B) {
	each(b, []contender{stock},
		func(b *testing.B, who contender) throughput { return drain(b, who, *backlog, *backlog, 0) })
	got := fastest(b, []contender{limit, replace, tuned, limit, replace}, *backlog, *backlog, 0)
	atLeast(b, "replace mode's share of the limit", got[replace].perSecond/got[limit].perSecond, 0.65)
	atLeast(b, "replace mode's rate over tuned's", got[replace].perSecond/got[tuned].perSecond, 1.6)
	if own := got[replace]; own.writes != 4 || own.conflicts != 0 {
		b.Errorf("%.3f writes a bind, and %.0f conflicts", own.writes, own.conflicts)
	}
}

// BenchmarkDistantBacklog is the same with a round trip of 5 ms to the API server.
func BenchmarkDistantBacklog(b *testing.B) {
	got := fastest(b, []contender{tuned, limit, replace}, *backlog, *backlog, 5*time.Millisecond)
	atLeast(b, "replace mode's rate over tuned's", got[replace].perSecond/got[tuned].perSecond, 6)
}

// BenchmarkFreeVolumes shows what ten times as many free volumes do to the processor time of a bind.
func BenchmarkFreeVolumes(b *testing.B) {
	var got [2]map[contender]throughput
	for i, free := range []int{*backlog / 2, *backlog * 5} {
		b.Run(fmt.Sprint(free), func(b *testing.B) {
			got[i] = fastest(b, []contender{tuned, replace}, *backlog/2, free, 0)
		})
	}
	atLeast(b, "replace mode's time among few volumes over that among many",
		got[0][replace].cpuPerBind.Seconds()/got[1][replace].cpuPerBind.Seconds(), 1/1.3)
}

// fastest goes through the contenders twice, and keeps the best turn of each. A shared machine's noise only ever slows.
func fastest(
	b *testing.B, contenders []contender, waiting, free int, roundTrip time.Duration,
) map[contender]throughput {
	best := map[contender]throughput{}
	each(b, slices.Repeat(contenders, 2), func(b *testing.B, who contender) throughput {
		got := drain(b, who, waiting, free, roundTrip)
		if got.perSecond > best[who].perSecond {
			best[who] = got
		}
		return got
	})
	return best
}

// stopped returns a cluster in which nothing binds or attaches yet.
func stopped(b *testing.B) *bed.Bed {
	c := bed.Start(b, bed.Options{
		NoScheduler: true, NoPromises: true, NoMoorage: true, Nodes: []fakenode.Spec{},
		Flags: []string{"--components=reconciler"},
	})
	c.Cluster.StopControllers()
	c.Nodes.Stop()
	return c
}

// launch starts a contender, which reaches the API server as config says, and returns its process ID.
func launch(c *bed.Bed, who contender, config *rest.Config) int {
	kubeconfig, err := c.Cluster.WriteKubeconfig(config)
	c.Must(err)
	if who == replace || who == listed {
		c.Moorage.SetFlags("--kubeconfig=" + kubeconfig)
		c.Must(c.Moorage.Launch())
		return c.Moorage.Process().PID()
	}
	c.Must(c.Cluster.StartControllers(c.T().Context(), cluster.Controllers{
		Only: true, Binder: true, AttachDetach: true, Unthrottled: who == tuned, Args: []string{"--kubeconfig=" + kubeconfig},
	}))
	return c.Cluster.ControllersPID()
}

func drain(b *testing.B, who contender, waiting, free int, roundTrip time.Duration) (got throughput) {
	c, ctx := stopped(b), b.Context()
	claims, volumes := make([]*corev1.PersistentVolumeClaim, waiting), make([]*corev1.PersistentVolume, free)
	measure.Together(c, free, func(i int) error {
		volumes[i] = c.NFSVolume(fmt.Sprint("v", i), fmt.Sprint(1024+i%512, "Mi"), "fast")
		err := c.Client.Create(ctx, volumes[i])
		volumes[i].Status.Phase = corev1.VolumeAvailable
		return errors.Join(err, c.Client.Status().Update(ctx, volumes[i]))
	})
	measure.Together(c, waiting, func(i int) error {
		claims[i] = c.Claim(fmt.Sprint("c", i), "1Gi", "fast")
		return c.Client.Create(ctx, claims[i])
	})
	bound, config := watchBound(b, c), distant(b, c, roundTrip)

	var pid int
	served := measure.CPU(c, c.Cluster.APIServerPID())
	profileServer(b, c)
	if who == limit {
		writer, err := client.New(config, client.Options{})
		c.Must(err)
		measure.Together(c, waiting, func(i int) error { return bindBare(b, writer, claims[i], volumes[i]) })
	} else {
		pid = launch(c, who, config)
	}
	c.Until("the first bind", func() bool { n, _ := bound.span(); return n > 0 })
	early, _ := bound.span()
	var used time.Duration
	if pid != 0 {
		used = -measure.CPU(c, pid)
	}
	n, took := bound.span()
	for began := time.Now(); n < waiting && (time.Since(began) < window || who == replace); n, took = bound.span() {
		time.Sleep(20 * time.Millisecond)
	}
	got.perSecond = float64(n) / took.Seconds()
	b.ReportMetric(got.perSecond, "binds/s")
	b.ReportMetric((measure.CPU(c, c.Cluster.APIServerPID())-served).Seconds()*1000/float64(n), "apiserver-cpu-ms/bind")
	if pid != 0 && n > early {
		got.cpuPerBind = (used + measure.CPU(c, pid)) / time.Duration(n-early)
		b.ReportMetric(got.cpuPerBind.Seconds()*1000, "cpu-ms/bind")
	}
	if who == replace {
		c.Until("the last write to be counted", func() bool {
			steps, _ := c.Moorage.Metric("moorage_steps_total", `controller="bind"`)
			return steps >= float64(4*n)
		})
		steps, err := c.Moorage.Metric("moorage_steps_total", `controller="bind"`)
		conflicts, err2 := c.Moorage.Metric("moorage_steps_total", `controller="bind"`, `result="conflict"`)
		c.Must(errors.Join(err, err2))
		got.writes, got.conflicts = steps/float64(n), conflicts
		b.ReportMetric(got.writes, "writes/bind")
	}
	return got
}

// span is how many names have come, and the time from the first to the last.
func (a *arrivals) span() (int, time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.at), a.last.Sub(a.first)
}

func bindBare(
	b *testing.B, writer client.Client, claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume,
) error {
	ctx := b.Context()
	pv.Spec.ClaimRef = volume.ClaimRef(claim.Namespace, claim.Name, claim.UID)
	pv.Annotations = map[string]string{storagehelpers.AnnBoundByController: "yes"}
	first := writer.Update(ctx, pv)
	pv.Status.Phase = corev1.VolumeBound
	second := writer.Status().Update(ctx, pv)
	claim.Spec.VolumeName = pv.Name
	claim.Annotations = map[string]string{
		storagehelpers.AnnBoundByController: "yes", storagehelpers.AnnBindCompleted: "yes",
	}
	third := writer.Update(ctx, claim)
	claim.Status = corev1.PersistentVolumeClaimStatus{
		Phase: corev1.ClaimBound, AccessModes: pv.Spec.AccessModes, Capacity: pv.Spec.Capacity,
	}
	return errors.Join(first, second, third, writer.Status().Update(ctx, claim))
}

// distant returns a way to the API server on which every byte takes half of roundTrip.
func distant(b *testing.B, c *bed.Bed, roundTrip time.Duration) *rest.Config {
	config := rest.CopyConfig(c.Cluster.Config)
	if roundTrip == 0 {
		return config
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	c.Must(err)
	b.Cleanup(func() { listener.Close() })
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			if far, err := net.Dial("tcp", strings.TrimPrefix(c.Cluster.Config.Host, "https://")); err == nil {
				go delay(far, near, roundTrip/2)
				go delay(near, far, roundTrip/2)
			}
		}
	}()
	config.Host = "https://" + listener.Addr().String()
	return config
}

type packet struct {
	data []byte
	due  time.Time
}

// wire holds what is written to it for a time, without holding up the writer.
type wire struct {
	packets chan packet
	delay   time.Duration
}

func (w wire) Write(data []byte) (int, error) {
	w.packets <- packet{append([]byte(nil), data...), time.Now().Add(w.delay)}
	return len(data), nil
}

func delay(to, from net.Conn, d time.Duration) {
	w := wire{packets: make(chan packet, 1024), delay: d}
	go func() {
		defer close(w.packets)
		_, _ = io.Copy(w, from) // Either end hanging up is the normal end.
	}()
	defer to.Close()
	for p := range w.packets {
		time.Sleep(time.Until(p.due))
		_, _ = to.Write(p.data)
	}
}
