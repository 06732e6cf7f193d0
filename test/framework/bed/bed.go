// Package bed runs the built moorage binary on a real control plane, with fake nodes and a fake cloud, and fails the
// test as soon as a promise is broken.
//
//	shared := bed.Start(t, bed.Options{Cloud: ec2.New()})
//	bed.RunCases(t, shared, bed.Cases{"a claim's pod runs": func(t *testing.T, b *bed.Bed) {
//		// b is the same cluster, with a namespace of its own.
//		class := b.Class("fast")
//		claim := b.Claim("data", "1Gi", class.Name)
//		pod := b.Pod("app", claim.Name)
//		b.Create(class, claim, pod)
//		b.WaitRunning(pod)
//	}})
package bed

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakenode"
	"moorage.dev/moorage/test/framework/promise"
)

// T is the part of testing.TB that a bed needs. The demo has its own.
type T interface {
	Context() context.Context
	Cleanup(func())
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
}

// The default nodes and their zones, and Moorage's namespace.
const (
	NodeA1          = "a1"
	NodeA2          = "a2"
	NodeB1          = "b1"
	ZoneA           = "us-east-1a"
	ZoneB           = "us-east-1b"
	SystemNamespace = "moorage-system"
)

// Options says what to run. The zero value is Moorage in replace mode with no cloud, a scheduler that calls its
// extender, and three nodes.
type Options struct {
	// Cloud turns on the duties provision and attach. The bed closes it.
	Cloud fakecloud.Cloud
	// Beside runs Moorage with --mode=beside, and turns the stock storage controllers on.
	Beside bool
	// Flags are for `moorage run`, as --name=value. Each replaces the bed's own flag of that name.
	Flags []string
	// Env is added to Moorage's sealed environment.
	Env []string
	// Proxy puts Bed.Proxy between Moorage and the API server.
	Proxy bool
	// NoMoorage leaves Moorage stopped, for a stock baseline or until Bed.Moorage.Start.
	NoMoorage bool

	// Nodes replaces the default nodes. An empty list that is not nil means none.
	Nodes []fakenode.Spec
	// Drivers are further CSI drivers that every node lists.
	Drivers []string
	// StatusTick is how often nodes report volumesInUse: 100 ms by default.
	StatusTick time.Duration
	// Heartbeat is how often nodes renew their Leases: 5 s by default.
	Heartbeat time.Duration

	// Controllers replaces the choice that follows from Beside.
	Controllers   *cluster.Controllers
	APIServerArgs []string
	// NoScheduler leaves kube-scheduler out, and NoExtender runs it without Moorage's extender.
	NoScheduler, NoExtender bool
	// NoPromises leaves the watcher out, for benchmarks.
	NoPromises bool
}

// Bed is a running cluster, as one test sees it. Its methods fail that test on any error.
type Bed struct {
	*rig
	// Namespace is the test's own. The builders put their objects there.
	Namespace string
	t         T
}

// rig is what the tests on one cluster share.
type rig struct {
	Cluster *cluster.Cluster
	// Config, Client and Clientset are an administrator's, read live, and do not go through Proxy. Promises takes what
	// they write as set-up, and does not judge it.
	Config    *rest.Config
	Client    client.WithWatch
	Clientset kubernetes.Interface
	Cloud     fakecloud.Cloud
	Nodes     *fakenode.Fleet
	Proxy     *apiproxy.Proxy
	Promises  *promise.Watcher
	Moorage   *Moorage

	options    Options
	root       T
	namespaces atomic.Int64
	rights     rights
	// broken ends, with the reason, once no wait can be trusted any more.
	broken context.Context
	abort  context.CancelCauseFunc
}

// The clients of the bed and its nodes would log each request that is cut short. Loggers can be set safely only before
// use.
func init() {
	ctrllog.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
}

// Start returns once everything is ready, and stops it all when the test and its subtests have ended. A test first
// waits for its turn: see cluster.WaitForSlot. Benchmarks and the demo do not.
func Start(t T, options Options) *Bed {
	t.Helper()
	if test, isTest := t.(*testing.T); isTest {
		cluster.WaitForSlot(test)
	}
	b := &Bed{t: t, rig: &rig{options: options, root: t, Cloud: options.Cloud}}
	b.broken, b.abort = context.WithCancelCause(context.Background())
	if b.Cloud != nil {
		t.Cleanup(b.Cloud.Close)
	}
	b.startCluster()
	b.startNodes()
	if options.Proxy {
		var err error
		b.Proxy, err = apiproxy.Start(b.Cluster.Config)
		b.Must(err)
		t.Cleanup(b.Proxy.Stop)
	}
	b.Moorage = b.install()
	if !options.NoMoorage {
		b.Must(b.Moorage.Launch())
	}
	if !options.NoScheduler {
		_, err := b.Cluster.StartScheduler(t.Context(), b.schedulerConfig())
		b.Must(err)
	}
	if !options.NoMoorage {
		b.Must(b.Moorage.WaitReady())
	}
	return b.For(t)
}

// For returns the bed for a subtest, with a new namespace.
func (b *Bed) For(t T) *Bed {
	t.Helper()
	scoped := &Bed{rig: b.rig, t: t, Namespace: fmt.Sprintf("t%d", b.namespaces.Add(1))}
	scoped.Must(b.Cluster.CreateNamespace(t.Context(), scoped.Namespace))
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%s", scoped.describe())
		}
	})
	return scoped
}

// T returns the test that this bed fails.
func (b *Bed) T() T { return b.t }

// Must fails the test on an error.
func (b *Bed) Must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatalf("%v", err)
	}
}

// fail fails the test that started the bed, and cuts every wait short.
func (r *rig) fail(err error) {
	r.root.Errorf("%v", err)
	r.abort(err)
}

func (b *Bed) startCluster() {
	b.t.Helper()
	controllers := cmp.Or(b.options.Controllers,
		&cluster.Controllers{Binder: b.options.Beside, AttachDetach: b.options.Beside})
	var err error
	b.Cluster, err = cluster.Start(b.t.Context(),
		cluster.Options{Controllers: *controllers, APIServerArgs: b.options.APIServerArgs})
	b.Must(err)
	b.t.Cleanup(b.Cluster.Stop)

	b.Config = rest.CopyConfig(b.Cluster.Config)
	b.Config.UserAgent = "test"
	if !b.options.NoPromises {
		b.Promises = promise.Start(promise.Options{EtcdURL: b.Cluster.EtcdURL, Cloud: b.Cloud, Report: b.fail})
		b.t.Cleanup(b.Promises.Stop)
		b.Config.Wrap(b.Promises.Exempt)
	}
	b.Client, err = client.NewWithWatch(b.Config, client.Options{})
	b.Must(err)
	b.Clientset, err = kubernetes.NewForConfig(b.Config)
	b.Must(err)
}

func (b *Bed) startNodes() {
	b.t.Helper()
	binary, err := Binary()
	b.Must(err)
	options := fakenode.Options{
		Config: b.Cluster.Config, Dir: filepath.Join(b.Cluster.Dir, "volumes"), Cloud: b.Cloud, Moorage: binary,
		StatusTick: b.options.StatusTick, Heartbeat: b.options.Heartbeat,
	}
	if b.Promises != nil {
		options.BeforeScrub = b.Promises.BeforeScrub
	}
	b.Nodes, err = fakenode.Start(b.t.Context(), options)
	b.Must(err)
	b.t.Cleanup(b.Nodes.Stop)

	nodes := b.options.Nodes
	if nodes == nil {
		nodes = []fakenode.Spec{{Name: NodeA1, Zone: ZoneA}, {Name: NodeA2, Zone: ZoneA}, {Name: NodeB1, Zone: ZoneB}}
	}
	for _, spec := range nodes {
		b.AddNode(spec)
	}
}

// AddNode adds a node, with a machine in the cloud if there is one.
func (b *Bed) AddNode(spec fakenode.Spec) *fakenode.Node {
	b.t.Helper()
	spec.Drivers = slices.Concat(spec.Drivers, b.options.Drivers)
	node, err := b.Nodes.Add(b.t.Context(), spec)
	b.Must(err)
	return node
}

func (b *Bed) schedulerConfig() []byte {
	if b.options.NoExtender {
		return nil
	}
	return b.SchedulerConfig()
}
