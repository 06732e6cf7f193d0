package reconciler_test

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/test/bench/measure"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakenode"
)

func atMost(b *testing.B, unit string, got, target float64) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(got, unit)
	if got > target || got == 0 {
		b.Errorf("%s is %.3g, want at most %.3g", unit, got, target)
	}
}

func allComponents(b *testing.B) *bed.Bed {
	return bed.Start(b, bed.Options{
		NoScheduler: true, NoPromises: true, NoMoorage: true, Nodes: []fakenode.Spec{}, Flags: []string{"--leader-elect"},
	})
}

// post returns the status of the answer. The certificate is not what is measured.
func post(c *bed.Bed, url, body string) int {
	sender := http.Client{
		Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}},
	} //nolint:gosec // loopback
	defer sender.CloseIdleConnections()
	request, err := http.NewRequestWithContext(c.T().Context(), http.MethodPost, url, strings.NewReader(body))
	c.Must(err)
	answer, err := sender.Do(request)
	c.Must(err)
	c.Must(answer.Body.Close())
	return answer.StatusCode
}

// BenchmarkMemory gives Moorage what takes the most room once decoded.
func BenchmarkMemory(b *testing.B) {
	c := allComponents(b)
	for name, size := range map[string]struct{ containers, status int }{
		"refused": {2_400_000, 4}, "answered": {120_000, 2},
	} {
		b.Run("a pod of empty containers that is "+name, func(b *testing.B) {
			c.Must(c.Moorage.Restart())
			pod := `{"metadata":{"name":"p"},"spec":{"containers":[{}` + strings.Repeat(",{}", size.containers) + `]}}`
			for url, body := range map[string]string{
				c.WebhookURL("mutate"): `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview",` +
					`"request":{"operation":"CREATE",` +
					`"resource":{"version":"v1","resource":"pods"},"object":` + pod + `}}`,
				c.Moorage.ExtenderURL() + "/filter": `{"NodeNames":["n"],"Pod":` + pod + `}`,
			} {
				if status := post(c, url, body); status/100 != size.status {
					b.Errorf("%s answers with status %d", url, status)
				}
			}
			atMost(b, "peak-MiB", measure.PeakMiB(c.Moorage.Process().PID()), 256)
		})
	}

	c.Moorage.Kill()
	measure.Together(c, 400, func(i int) error {
		claim := c.Claim(fmt.Sprint("c", i), "1Gi", "")
		claim.Annotations = map[string]string{"note": strings.Repeat("a", 250_000)}
		return c.Client.Create(b.Context(), claim)
	})
	for _, streamed := range []bool{true, false} {
		b.Run(fmt.Sprint("400 claims with 250 KB of annotations, streamed ", streamed), func(b *testing.B) {
			c.Moorage.SetEnv(fmt.Sprint("KUBE_FEATURE_WatchListClient=", streamed))
			c.Must(c.Moorage.Restart())
			c.Until("the leader to bind", func() bool {
				active, _ := c.Moorage.Metric("moorage_duty_active", `duty="bind"`)
				return active == 1
			})
			time.Sleep(5 * time.Second)
			atMost(b, "peak-MiB", measure.PeakMiB(c.Moorage.Process().PID()), 512)
		})
	}
}

// BenchmarkRefusedPods has the extender refuse every node to 500 pods, and then changes 5 Nodes each second.
func BenchmarkRefusedPods(b *testing.B) {
	b.Run("each has a disk in another zone", func(b *testing.B) {
		refusedPods(b, func(c *bed.Bed, pod string) string { return boundClaim(c, pod, bed.ZoneB) })
	})
	b.Run("all share one held disk", func(b *testing.B) {
		var shared string
		refusedPods(b, func(c *bed.Bed, _ string) string {
			if shared == "" {
				shared = boundClaim(c, "shared", bed.ZoneA)
				holder := bareNode("holder")
				holder.Labels = map[string]string{corev1.LabelTopologyZone: bed.ZoneA}
				c.Create(holder, c.PodOn(holder.Name, "holder", shared))
			}
			return shared
		})
	})
}

func boundClaim(c *bed.Bed, name, zone string) string {
	pv, claim := c.CSIVolume(name, "1Gi", "", driver), c.Claim(name, "1Gi", "")
	pv.Labels, claim.Spec.VolumeName = map[string]string{corev1.LabelTopologyZone: zone}, pv.Name
	c.Create(pv, claim)
	c.WaitBound(claim)
	return name
}

func refusedPods(b *testing.B, claimOf func(c *bed.Bed, pod string) string) {
	c, ctx := allComponents(b), b.Context()
	names := many(*nodes, func(name string) string { return "n" + name })
	measure.Together(c, len(names), func(i int) error {
		node := bareNode(names[i])
		node.Labels = map[string]string{corev1.LabelTopologyZone: bed.ZoneA}
		return c.Client.Create(ctx, node)
	})
	c.Must(c.Moorage.Start())
	for i := range 500 {
		name := fmt.Sprint("c", i)
		pod := c.Pod(name, claimOf(c, name))
		c.Create(pod)
		var body bytes.Buffer
		c.Must(json.NewEncoder(&body).Encode(struct {
			Pod       *corev1.Pod
			NodeNames []string
		}{pod, names}))
		post(c, c.Moorage.ExtenderURL()+"/filter", body.String())
	}
	if waiting, err := c.Moorage.Metric("moorage_extender_waiting_pods"); waiting != 500 {
		b.Fatalf("%v pods wait (%v)", waiting, err)
	}

	pid := c.Moorage.Process().PID()
	began, used := time.Now(), measure.CPU(c, pid)
	for i, pace := 0, time.Tick(time.Second/5); time.Since(began) < idle; i++ {
		<-pace
		node := c.Node(names[i%len(names)])
		c.Update(node, func() { node.Labels["changed"] = fmt.Sprint(i) })
	}
	atMost(b, "cores", (measure.CPU(c, pid)-used).Seconds()/time.Since(began).Seconds(), 0.25)
}
