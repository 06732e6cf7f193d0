package bed

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"moorage.dev/moorage/test/framework/process"
)

// ScrubImage is the bed's value for --scrub-image, and ClusterID for --cluster-id.
const (
	ScrubImage = "moorage:test"
	ClusterID  = "test"
)

// QuickTakeover is a flag that shortens the 30 s for which a restarted Moorage waits for late requests of its last run.
// Use it only in a test that lets no request arrive late.
const QuickTakeover = "--unsafe-takeover-doubt=3s"

// Moorage is one replica of `moorage run`. It keeps its ports and its log across restarts. An exit that the test did
// not ask for fails the test, and so does a data race.
type Moorage struct {
	rig     *rig
	logPath string

	mu      sync.Mutex
	flags   map[string]string
	env     []string
	binary  string
	current *run
}

type run struct {
	*process.Process
	mayExit atomic.Bool
	watched chan struct{}
}

func (b *Bed) install() *Moorage {
	b.t.Helper()
	b.Must(b.Cluster.CreateNamespace(b.t.Context(), SystemNamespace))
	config, err := b.Cluster.ServiceAccount(b.t.Context(), SystemNamespace, "moorage")
	b.Must(err)
	if b.Proxy != nil {
		config = b.Proxy.Route(config)
	}
	kubeconfig, err := b.Cluster.WriteKubeconfig(config)
	b.Must(err)

	b.rights.kubeconfig = kubeconfig
	m := b.newMoorage(nil)
	m.SetFlags("--kubeconfig="+kubeconfig, "--namespace="+SystemNamespace, "--mode=replace", "--leader-elect=false",
		"--scrub-image="+ScrubImage, "--webhook-url=https://"+m.Flag("webhook-bind-address"))
	if b.options.Beside {
		m.SetFlags("--mode=beside")
	}
	if b.Cloud != nil {
		m.SetFlags("--cloud="+b.Cloud.Name(), "--cluster-id="+ClusterID, "--duties=bind,recycle,provision,attach")
	}
	m.SetFlags(b.options.Flags...)
	return m
}

// Replica returns a further replica, not yet started, with the first one's flags and ports of its own. Give the bed the
// flag --leader-elect=true. Webhook calls still go to the first, unless these flags change --webhook-url.
func (b *Bed) Replica(flags ...string) *Moorage {
	b.t.Helper()
	b.Moorage.mu.Lock()
	defer b.Moorage.mu.Unlock()
	m := b.newMoorage(b.Moorage.flags)
	m.SetFlags(flags...)
	return m
}

func (b *Bed) newMoorage(flags map[string]string) *Moorage {
	b.t.Helper()
	dir, err := os.MkdirTemp(b.Cluster.Dir, "moorage-")
	b.Must(err)
	m := &Moorage{rig: b.rig, logPath: filepath.Join(dir, "log"), flags: map[string]string{}}
	maps.Copy(m.flags, flags)
	for _, server := range []string{"webhook", "extender", "metrics", "health-probe"} {
		m.flags[server+"-bind-address"], err = process.FreeAddress()
		b.Must(err)
	}
	t := b.t
	t.Cleanup(func() {
		m.Kill()
		if report := raceIn(m.Log()); report != "" {
			t.Errorf("moorage: %s", report)
		}
		if r := m.last(); t.Failed() && r != nil {
			t.Logf("the end of moorage's log:\n%s", r.Tail(40))
		}
	})
	return m
}

// SetFlags changes flags, each given as --name=value or --name, for the next start.
func (m *Moorage) SetFlags(flags ...string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, flag := range flags {
		name, value, ok := strings.Cut(strings.TrimPrefix(flag, "--"), "=")
		m.flags[name] = value
		if !ok {
			m.flags[name] = "true"
		}
	}
}

// SetEnv adds variables, each given as NAME=value, for the next start.
func (m *Moorage) SetEnv(env ...string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.env = append(m.env, env...)
}

// SetBinary has the next start run another build. An empty path means the one under test.
func (m *Moorage) SetBinary(path string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.binary = path
}

// Flag returns the value of a flag, named without its dashes.
func (m *Moorage) Flag(name string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.flags[name]
}

// ExtenderURL is the urlPrefix for a scheduler.
func (m *Moorage) ExtenderURL() string { return "http://" + m.Flag("extender-bind-address") }

// HealthURL is where /healthz and /readyz are served.
func (m *Moorage) HealthURL() string { return "http://" + m.Flag("health-probe-bind-address") }

// Start starts the process, with these flags changed for good, and waits for /readyz.
func (m *Moorage) Start(flags ...string) error {
	m.SetFlags(flags...)
	if err := m.Launch(); err != nil {
		return err
	}
	return m.WaitReady()
}

// Restart is Kill and then Start.
func (m *Moorage) Restart(flags ...string) error {
	m.Kill()
	return m.Start(flags...)
}

// Launch starts the process, and does not wait.
func (m *Moorage) Launch() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.current != nil && !m.current.Exited() {
		return errors.New("moorage is already running")
	}
	if err := m.rig.grant(m.flags, m == m.rig.Moorage); err != nil {
		return err
	}
	args := []string{"run"}
	for _, name := range slices.Sorted(maps.Keys(m.flags)) {
		args = append(args, "--"+name+"="+m.flags[name])
	}
	cmd, err := m.rig.command(context.Background(), m.binary, m.flags["kubeconfig"], args)
	if err != nil {
		return err
	}
	cmd.Env = append(cmd.Env, m.env...)
	p, err := process.Start(cmd, m.logPath)
	if err != nil {
		return err
	}
	r := &run{Process: p, watched: make(chan struct{})}
	m.current = r
	go func() {
		defer close(r.watched)
		<-p.Done()
		if !r.mayExit.Load() {
			m.rig.fail(fmt.Errorf("moorage ended by itself (%s):\n%s", cmd.ProcessState, p.Tail(40)))
		}
	}()
	return nil
}

// WaitReady waits for /readyz.
func (m *Moorage) WaitReady() error {
	return m.last().WaitReady(m.rig.root.Context(), process.Answers(http.DefaultClient, m.HealthURL()+"/readyz"))
}

// Process returns the latest process, for signals or to wait for its end, or nil before the first start. From now on
// that process may exit without failing the test.
func (m *Moorage) Process() *process.Process {
	r := m.last()
	if r == nil {
		return nil
	}
	r.mayExit.Store(true)
	return r.Process
}

// Stop sends SIGTERM, and returns an error unless the exit is clean.
func (m *Moorage) Stop() error { return m.Process().Stop(Patience) }

// Kill is kill -9.
func (m *Moorage) Kill() {
	if r := m.last(); r != nil {
		r.mayExit.Store(true)
		r.Kill()
		<-r.watched
	}
}

// Log returns the output of all runs so far.
func (m *Moorage) Log() string {
	if r := m.last(); r != nil {
		return r.Log()
	}
	return ""
}

// Metrics returns the page at /metrics.
func (m *Moorage) Metrics() (string, error) {
	return process.Get(m.rig.root.Context(), http.DefaultClient, "http://"+m.Flag("metrics-bind-address")+"/metrics")
}

// Metric returns the sum of a metric's series that have all these labels, each given as name="value".
func (m *Moorage) Metric(name string, labels ...string) (sum float64, err error) {
	page, err := m.Metrics()
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(page) {
		if !strings.HasPrefix(line, name+" ") && !strings.HasPrefix(line, name+"{") ||
			slices.ContainsFunc(labels, func(label string) bool { return !strings.Contains(line, label) }) {
			continue
		}
		value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
		if err != nil {
			return 0, err
		}
		sum += value
	}
	return sum, nil
}

func (m *Moorage) last() *run {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.current
}
