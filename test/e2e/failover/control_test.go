package failover_test

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakecloud/openstack"
	"moorage.dev/moorage/test/framework/fakenode"
	"moorage.dev/moorage/test/framework/outage"
)

func TestReportOnlyAndThenALeaderChangeMidway(t *testing.T) {
	t.Parallel()
	s := site{outage.At(start(t, ec2.New(), false, "--duties=bind,attach", "--leader-elect=true")), t, false}
	dead := s.Machine("dead")
	db := s.RunStatefulSet("db")
	spare := s.Machine("spare")
	s.Kill(dead)
	s.WaitEvent(db.Pod, "FailoverNotEnabled", dead.Instance, "--duties")
	s.waitMetric(s.Moorage, "moorage_failover_machines", `state="not_enabled"`, positive)
	s.Consistently("a report and no more", settle, func() error { return s.untouched(dead, db) })

	deletion := s.Proxy.Hold(apiproxy.Match{Verb: apiproxy.Delete, Resource: "pods", Times: 1})
	s.Must(s.Moorage.Stop())
	s.Must(s.Moorage.Start("--duties=bind,attach,failover"))
	s.Until("the leader to send the pod's deletion", deletion.Reached)
	successor := s.Replica()
	s.Must(successor.Launch())
	s.Moorage.Kill()
	s.Must(s.exists(db.Pod))

	s.WaitMoved(db, spare)
	s.waitUntainted(dead)
	s.waitMetric(successor, "moorage_failovers_total", `stage="finished"`, func(n float64) bool { return n == 1 })
	s.waitMetric(successor, "moorage_failovers_total", `stage="started"`, func(n float64) bool { return n == 0 })
	s.waitMetric(successor, "moorage_failover_machines", "", func(n float64) bool { return n == 0 })
}

// Here failover is the only duty. Another process holds the stock attacher's Lease, and does its work.
func TestAPIOutageAndCloudOutageWithFailoverAlone(t *testing.T) {
	t.Parallel()
	s := site{outage.At(start(t, openstack.New(), true, "--duties=failover")), t, true}
	s.Must(s.Replica("--duties=attach", "--components=reconciler", "--kubeconfig="+s.Cluster.Kubeconfig).Start())
	dead := s.Machine("dead")
	db := s.RunStatefulSet("db")
	nodes := []*fakenode.Node{s.Machine("n0"), s.Machine("n1")}
	dbs := []outage.Database{s.Run(nodes[0], "db0"), s.Run(nodes[1], "db1")}

	// The API server is back, and no kubelet has got through yet. One machine did stop meanwhile.
	failures := []*apiproxy.Rule{
		s.Proxy.Fail(apiproxy.Match{}, http.StatusServiceUnavailable),
		s.Proxy.Fail(apiproxy.Match{Resource: "leases"}, http.StatusServiceUnavailable),
	}
	for _, node := range append(nodes, dead) {
		node.StopHeartbeat()
		s.renew(node, time.Now().Add(-10*time.Minute))
	}
	s.Cloud.SetPower(dead.Instance, fakecloud.Stopped)
	allow := s.Cloud.Inject(fakecloud.Fault{Call: fakecloud.Call{Op: fakecloud.ReadMachines}, Effect: fakecloud.Deny})
	s.Until("Moorage to meet the outage", failures[1].Reached)
	for _, failure := range failures {
		failure.Lift()
	}
	s.WaitEvent(db.Pod, "FailoverHeld", "from the cloud whether machine "+dead.Instance+" is off", "kubectl taint")
	s.Must(s.untouched(dead, db))

	allow()
	s.WaitGone(db.Pod)
	s.Must(errors.Join(s.untouched(nodes[0], dbs[0]), s.untouched(nodes[1], dbs[1])))
	for _, node := range nodes {
		s.Must(node.Resume(t.Context()))
	}
	s.WaitRunning(db.Pod)
	s.waitMetric(s.Moorage, "moorage_failover_machines", `state="no_proof"`, func(n float64) bool { return n == 0 })
	for _, write := range s.Proxy.Writes(apiproxy.Match{}) {
		if write.Resource == "pods" && write.Verb == apiproxy.Delete && write.Name != db.Pod.Name ||
			write.Resource == "nodes" && write.Name != dead.Name && strings.Contains(string(write.Body), "taints") {
			t.Errorf("a machine that ran throughout had this done to it: %s", write)
		}
	}
}

// renew sets a node's Lease by hand, whatever its machine does.
func (s site) renew(node *fakenode.Node, at time.Time) {
	s.t.Helper()
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceNodeLease, Name: node.Name}}
	s.Update(lease, func() { lease.Spec.RenewTime = new(metav1.NewMicroTime(at)) })
}

func (s site) said(on client.Object, why string) bool {
	return slices.ContainsFunc(s.Events(on), func(e corev1.Event) bool { return e.Reason == why })
}
