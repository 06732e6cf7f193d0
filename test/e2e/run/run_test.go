// Package run_test checks moorage run as a process: its flags, probes, logs, stop and hand-over.
package run_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakenode"
	"moorage.dev/moorage/test/framework/process"
)

// TestRun's steps build on each other, so the first failure ends it.
func TestRun(t *testing.T) {
	shared := bed.Start(t, bed.Options{
		NoMoorage: true, NoScheduler: true, Proxy: true, Nodes: []fakenode.Spec{}, Flags: []string{"--leader-elect"},
	})
	first, second, third := shared.Moorage, shared.Replica(), shared.Replica()
	for _, step := range []struct {
		name string
		test func(*bed.Bed)
	}{
		{"wrong flags are named", testWrongFlags},
		{"a missing kubeconfig is named", testMissingKubeconfig},
		{"it is alive at once, and ready only with synced caches", testProbes},
		{"it serves the runtime's metrics, and waits out the API server's 429s", testTooManyRequests},
		{"a standby is ready, and does nothing", func(b *bed.Bed) { testStandby(b, second) }},
		{"SIGTERM stops it cleanly, and hands the Lease over", func(b *bed.Bed) { testStop(b, first) }},
		{"a standby takes over from a killed leader", func(b *bed.Bed) { testKill(b, second, third) }},
		{"it is not ready while its webhook is not called", testUncalledWebhook},
		{"every log line is JSON, and none holds a token", func(b *bed.Bed) { testLogs(b, first, second, third) }},
		{"a first run from outside makes its namespace", testNewNamespace},
	} {
		if !t.Run(step.name, func(t *testing.T) { step.test(shared.For(t)) }) {
			return
		}
	}
}

// Flags that can be parsed are checked together. Parsing stops at the first flag that cannot.
func testWrongFlags(b *bed.Bed) {
	b.Expect(1, []string{"run", "--cloud=aws", "--namespace=Not_A_Name", "--metrics-bind-address=nowhere"},
		"--cluster-id", "--namespace", "--metrics-bind-address")
	for _, flag := range []string{"--mode=instead", "--duties=bind,polish", "--force-detach-after=soon", "--colour"} {
		name, _, _ := strings.Cut(flag, "=")
		b.Expect(1, []string{"run", flag}, name)
	}
}

// A step that saw the 429 would count as failed, and be decided again after 50 ms. The client sits out Retry-After
// instead.
func testTooManyRequests(b *bed.Bed) {
	pv := b.NFSVolume("v", "1Gi", b.Namespace)
	refused := b.Proxy.Fail(apiproxy.Match{Verb: apiproxy.Patch, Name: pv.Name, Times: 2}, http.StatusTooManyRequests)
	b.Create(pv)
	b.WaitVolume(pv, corev1.VolumeAvailable)
	failed, err := b.Moorage.Metric("moorage_steps_total", `controller="bind"`, `result="error"`)
	b.Must(err)
	if goroutines, _ := b.Moorage.Metric("go_goroutines"); failed > 0 || refused.Hits() != 2 || goroutines == 0 {
		b.T().Errorf("%v steps failed after %d refusals, and the metrics count %v goroutines",
			failed, refused.Hits(), goroutines)
	}
}

func testMissingKubeconfig(b *bed.Bed) {
	if result := b.Command("run", "--kubeconfig=missing.yaml"); result.ExitCode == 0 ||
		!strings.Contains(result.Stderr, "missing.yaml") {
		b.T().Errorf("exit code %d, want a failure that names the file:\n%s", result.ExitCode, result.Stderr)
	}
}

func testNewNamespace(b *bed.Bed) {
	b.Must(b.Replica("--kubeconfig="+b.Cluster.Kubeconfig, "--namespace=new", "--components=reconciler").Start())
	held := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: "new", Name: "moorage"}}
	b.WaitFor(held, "to be held", func() bool { return held.Spec.HolderIdentity != nil })
}

func probe(b *bed.Bed, m *bed.Moorage, path string) error {
	_, err := process.Get(b.T().Context(), http.DefaultClient, m.HealthURL()+path)
	return err
}

func expectAliveButUnready(b *bed.Bed, m *bed.Moorage) {
	b.T().Helper()
	b.Eventually("/healthz", func() error { return probe(b, m, "/healthz") })
	b.Consistently("a replica that is alive and not ready", 2*time.Second, func() error {
		if probe(b, m, "/readyz") == nil {
			return errors.New("/readyz says ok")
		}
		return probe(b, m, "/healthz")
	})
}

func testProbes(b *bed.Bed) {
	held := b.Proxy.Hold(apiproxy.Match{Resource: "persistentvolumes"})
	b.Must(b.Moorage.Launch())
	b.Until("Moorage to ask for the volumes", held.Reached)
	expectAliveButUnready(b, b.Moorage)
	held.Lift()
	b.Must(b.Moorage.WaitReady())
	expectBinding(b)
}

func expectBinding(b *bed.Bed) {
	b.T().Helper()
	claim := b.Claim("data", "1Gi", b.Namespace)
	b.Create(b.NFSVolume("share", "1Gi", b.Namespace), claim)
	b.WaitBound(claim)
}

func leader(b *bed.Bed) string {
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: bed.SystemNamespace, Name: "moorage"}}
	b.Get(lease)
	return ptr.Deref(lease.Spec.HolderIdentity, "")
}

// standBy starts a replica whose webhook is the registered one, as if a Service led to it.
func standBy(b *bed.Bed, m *bed.Moorage) {
	b.T().Helper()
	b.Must(m.Start("--webhook-url=https://" + m.Flag("webhook-bind-address")))
	b.Until("the standby to log who leads", func() bool { return strings.Contains(m.Log(), leader(b)) })
}

func testStandby(b *bed.Bed, standby *bed.Moorage) {
	before := leader(b)
	standBy(b, standby)
	expectBinding(b)
	if now := leader(b); now != before {
		b.T().Errorf("the Lease went from %s to %s, though its holder lives", before, now)
	}
	if !strings.Contains(b.Moorage.Log(), b.Name("share")) || strings.Contains(standby.Log(), b.Name("share")) {
		b.T().Errorf("the leader alone should have bound the volume. The standby's log:\n%s", standby.Log())
	}
}

// The stop comes while a renewal of the Lease is on the wire, which is the hardest moment for a clean hand-over.
func testStop(b *bed.Bed, m *bed.Moorage) {
	before, logged := leader(b), len(m.Log())
	renewal := b.Proxy.Hold(apiproxy.Match{Verb: apiproxy.Update, Resource: "leases", Name: "moorage", Times: 1})
	b.Until("the leader renews its Lease", renewal.Reached)
	stopped := make(chan error, 1)
	go func() { stopped <- m.Stop() }()
	b.Until("the leader ends its term", func() bool {
		return strings.Contains(m.Log()[logged:], "no longer acting under the Lease")
	})
	renewal.Lift()
	b.Must(<-stopped)
	if leader(b) == before {
		b.T().Errorf("%s has stopped, and left its successor to wait for the Lease to run out", before)
	}
	if farewell := m.Log()[logged:]; strings.Contains(farewell, `"level":"ERROR"`) {
		b.T().Errorf("a clean stop logged errors:\n%s", farewell)
	}
	expectBinding(b)
}

func testKill(b *bed.Bed, m, standby *bed.Moorage) {
	standBy(b, standby)
	m.Kill()
	expectBinding(b)
	b.Must(standby.Stop())
}

func testUncalledWebhook(b *bed.Bed) {
	nobody, err := process.FreeAddress()
	b.Must(err)
	m := b.Replica("--webhook-url=https://" + nobody)
	b.Must(m.Launch())
	b.Eventually("the caches to sync", func() error { return probe(b, m, "/readyz/caches") })
	expectAliveButUnready(b, m)
	b.Must(m.Stop())
}

func testLogs(b *bed.Bed, replicas ...*bed.Moorage) {
	for _, m := range replicas {
		for line := range strings.Lines(m.Log()) {
			var entry struct {
				Time       time.Time
				Level, Msg string
			}
			err := json.Unmarshal([]byte(line), &entry)
			if err == nil && (entry.Time.IsZero() || entry.Level == "" || entry.Msg == "") {
				err = errors.New("it lacks a time, a level or a message")
			}
			if strings.Contains(line, "eyJhbGci") || strings.Contains(line, "PRIVATE KEY") {
				err = errors.New("it holds a token or a key")
			}
			if err != nil {
				b.T().Errorf("log line %s: %v", line, err)
			}
		}
	}
}
