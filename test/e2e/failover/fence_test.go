package failover_test

import (
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakecloud/openstack"
	"moorage.dev/moorage/test/framework/fakenode"
	"moorage.dev/moorage/test/framework/outage"
)

const withFence = "--duties=bind,attach,failover,fence"

// stopsIn returns the function that lists the machines which somebody has asked a cloud to stop.
func stopsIn(cloud fakecloud.Cloud) func() []string {
	var (
		mu      sync.Mutex
		stopped []string
	)
	cloud.Observe(func(call fakecloud.Call) {
		mu.Lock()
		defer mu.Unlock()
		if call.Op == fakecloud.Stop {
			stopped = append(stopped, call.Instance)
		}
	})
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(stopped)
	}
}

func (s site) healthy(n int) {
	for i := range n {
		s.Machine(fmt.Sprint("healthy", i))
	}
}

func TestFenceOnNova(t *testing.T) {
	t.Parallel()
	s := site{outage.At(start(t, openstack.New(), true, "--duties=attach,failover", "--fence-after=2s")), t, true}
	stops, hung := stopsIn(s.Cloud), s.Machine("hung")
	db := s.RunStatefulSet("db")
	spare := s.Machine("spare")
	s.Cut(hung)
	s.WaitEvent(s.Node(hung.Name), "FenceNotEnabled", "would now stop it")
	if got := stops(); len(got) > 0 {
		t.Fatalf("without the duty, it stopped %q", got)
	}
	s.Must(s.Moorage.Restart(withFence))
	s.WaitMoved(db, spare)
	s.Expect(0, []string{"history"}, "stop-machine")
}

// Three machines hang. The first one's stop hangs too, and its pod is slow to start elsewhere.
func TestFenceStopsOneAtATime(t *testing.T) {
	t.Parallel()
	cloud := ec2.New()
	s := site{
		outage.At(start(t, cloud, false, withFence, "--fence-after=2s", "--fence-per-hour=2", "--unsafe-force-stop-after=10s",
			"--failover-zone-percent=100")),
		t, false,
	}
	stops, hung := stopsIn(cloud), []*fakenode.Node{s.Machine("a"), s.Machine("b"), s.Machine("c")}
	first := s.RunStatefulSet("db")
	i := slices.IndexFunc(hung, func(node *fakenode.Node) bool { return node.Name == first.Pod.Spec.NodeName })
	hung[0], hung[i] = hung[i], hung[0]
	second, third := s.Run(hung[1], "second"), s.Run(hung[2], "third")
	s.healthy(3)
	slow := s.Nodes.HoldStart(fakenode.Named(first.Pod))
	defer cloud.Inject(fakecloud.Fault{
		Call: fakecloud.Call{Op: fakecloud.Stop, Instance: hung[0].Instance}, Effect: fakecloud.Stall,
	})()

	s.Cut(hung[0])
	s.Until("the first stop", func() bool { return len(stops()) == 1 })
	s.Cut(hung[1])
	s.Until("the first pod to start elsewhere", slow.Reached)
	s.WaitEvent(s.Node(hung[1].Name), "FenceHeld", "not Ready elsewhere yet")
	if got := stops(); !slices.Equal(got, []string{hung[0].Instance, hung[0].Instance}) {
		t.Fatalf("the first machine should have been stopped, and then by force. The calls were for %q", got)
	}
	slow.Release()
	s.WaitGone(second.Pod)
	s.Delete(second.Claim)
	s.Cut(hung[2])
	s.WaitEvent(s.Node(hung[2].Name), "FenceHeld", "--fence-per-hour")
	s.Expect(2, []string{"explain", "node/" + hung[2].Name}, "--fence-per-hour")
	s.Must(s.untouched(hung[2], third))
	if marks := s.Node(hung[0].Name).Annotations; marks["moorage.dev/stopping-machine"] != "" || len(stops()) != 3 {
		t.Errorf("the calls were for %q, and the first node has %v", stops(), marks)
	}
}

func TestFenceHoldsBack(t *testing.T) {
	t.Parallel()
	shared := start(t, ec2.New(), false, withFence, "--fence-after=2s")
	stops := stopsIn(shared.Cloud)
	at := func(t *testing.T, b *bed.Bed) site { return site{outage.At(b), t, false} }
	// This comes first, because it needs every node of the cluster to be silent.
	t.Run("in an outage", func(t *testing.T) { fenceInAnOutage(at(t, shared.For(t))) })
	at(t, shared).healthy(3)
	held := func(want string, prepare func(site, *fakenode.Node)) func(site) {
		return func(s site) {
			node := s.Machine("hung")
			s.Run(node, "db")
			prepare(s, node)
			s.Cut(node)
			s.WaitEvent(s.Node(node.Name), "FenceHeld", want)
		}
	}
	labelled := func(key, value string) func(site, *fakenode.Node) {
		return func(s site, hung *fakenode.Node) {
			s.healthy(2)
			node := s.Node(hung.Name)
			s.Update(node, func() { node.Labels[key] = value })
		}
	}
	bed.AtOnce(t, shared, at, map[string]func(site){
		"opted out":     held("has the label", labelled("moorage.dev/fence", "no")),
		"control plane": held("control-plane", labelled("node-role.kubernetes.io/control-plane", "")),
		"a local volume": held("own storage", func(s site, node *fakenode.Node) {
			s.healthy(2)
			pv := s.Volume("local", "1Gi", "local",
				corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/mnt/ssd"}})
			pv.Spec.NodeAffinity = bed.Affinity(corev1.LabelHostname, node.Name)
			s.Create(pv)
		}),
		"a whole zone": held("its zone", func(s site, _ *fakenode.Node) { s.Cut(s.Machine("neighbour")) }),
		"nowhere to go": held("no Ready node", func(s site, _ *fakenode.Node) {
			node := s.Node(s.Machine("cordoned").Name)
			s.Update(node, func() { node.Spec.Unschedulable = true })
		}),
	})
	if got := stops(); len(got) > 0 {
		t.Errorf("it stopped %q", got)
	}
}

// While the API server is away, or only Moorage cannot reach it, every Lease looks stale or cannot be read.
func fenceInAnOutage(s site) {
	nodes := []*fakenode.Node{s.Machine("a"), s.Machine("b"), s.Machine("c")}
	for _, node := range nodes {
		s.Run(node, "db-"+node.Name)
	}
	// No kubelet is heard, and Moorage is cut off too.
	cutOff := []*apiproxy.Rule{
		s.Proxy.Fail(apiproxy.Match{}, http.StatusServiceUnavailable),
		s.Proxy.Fail(apiproxy.Match{Resource: "leases"}, http.StatusServiceUnavailable),
	}
	s.Proxy.CloseConnections()
	for _, node := range nodes {
		s.Cut(node)
	}
	s.waitMetric(s.Moorage, "moorage_watch_failing", "Node", positive)
	for _, rule := range cutOff {
		rule.Lift()
	}
	// Moorage is back before the kubelets are.
	for _, node := range nodes {
		s.WaitEvent(s.Node(node.Name), "FenceHeld", "half of the other nodes")
	}
	for _, node := range nodes {
		s.Must(node.Resume(s.t.Context()))
	}
	s.waitMetric(s.Moorage, "moorage_waiting", `controller="fence"`, func(value float64) bool { return value == 0 })
}
