// Package failover_test times how long a StatefulSet's disk takes to leave a dead machine, under Moorage and under
// stock.
package failover_test

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakecloud/openstack"
	"moorage.dev/moorage/test/framework/fakenode"
	"moorage.dev/moorage/test/framework/outage"
)

var (
	machines  = flag.Int("machines", 20, "how many machines die in each way")
	stockWait = flag.Duration("stock-wait", 0, "how long to wait for stock; 0 leaves it out")
)

// A death is a way for a machine to go.
type death string

const (
	stopped     death = "stopped"
	nodeDeleted death = "node-deleted"
)

const (
	heartbeat = 10 * time.Second
	// The targets for a machine that stops. Beside mode may take besideExtra longer.
	medianTarget, worstTarget, besideExtra = 10 * time.Second, 14 * time.Second, 2 * time.Second
	// The targets for a deleted Node. In beside mode stock looks at the VolumeAttachment once a minute.
	deletedTarget, besideTarget = 30 * time.Second, 90 * time.Second
	// apart keeps the deaths from falling together.
	apart = time.Second
)

// BenchmarkFailover reports the time from power-off until another node's status lists the disk. The fake clouds detach
// and attach at once. The node lifecycle controller and the rest of kube-controller-manager run with their shipped
// settings.
func BenchmarkFailover(b *testing.B) {
	clouds := []func() fakecloud.Cloud{
		func() fakecloud.Cloud { return ec2.New() }, func() fakecloud.Cloud { return openstack.New() },
	}
	for i, name := range []string{"aws", "openstack"} {
		var replaceMedian time.Duration
		for _, mode := range []string{"replace", "beside"} {
			b.Run(name+"/"+mode, func(b *testing.B) {
				median, worst := medianTarget, map[death]time.Duration{stopped: worstTarget, nodeDeleted: deletedTarget}
				if mode == "beside" {
					median = cmp.Or(replaceMedian, median) + besideExtra
					worst = map[death]time.Duration{stopped: worstTarget + besideExtra, nodeDeleted: besideTarget}
				}
				for how, times := range measure(b, clouds[i](), mode == "beside", "attach,failover", 2*besideTarget) {
					if len(times) < *machines || slices.Max(times) > worst[how] || how == stopped && times[len(times)/2] > median {
						b.Errorf("%s: of %d disks these moved, after %v; the targets are %s, and for a stop a median of %s",
							how, *machines, times, worst[how], median)
					} else if how == stopped {
						replaceMedian = times[len(times)/2]
					}
				}
			})
		}
	}
	if *stockWait > 0 {
		// Stock makes every decision. Moorage only stands in for the attacher sidecar and its driver, which correct no drift.
		b.Run("aws/stock", func(b *testing.B) { measure(b, ec2.New(), true, "attach", *stockWait, "--drift-interval=1h") })
	}
}

type victim struct {
	outage.Site
	how         death
	node, spare *fakenode.Node
	db          outage.Database

	// phase is how long after a heartbeat the machine dies.
	phase     time.Duration
	due, died time.Time
	aimed     bool
}

func start(b *testing.B, cloud fakecloud.Cloud, beside bool, flags ...string) *bed.Bed {
	return bed.Start(b, bed.Options{
		Cloud: cloud, Beside: beside, Nodes: []fakenode.Spec{}, Flags: flags, NoExtender: true, NoPromises: true,
		Heartbeat: heartbeat, StatusTick: time.Second,
		Controllers: &cluster.Controllers{
			Binder: beside, AttachDetach: beside, More: []string{"node-lifecycle-controller", "taint-eviction-controller"},
		},
	})
}

// measure returns the times of the disks that moved before the limit.
func measure(
	b *testing.B, cloud fakecloud.Cloud, beside bool, duties string, limit time.Duration, flags ...string,
) map[death][]time.Duration {
	shared := start(b, cloud, beside, append(flags, "--duties="+duties)...)
	times := map[death][]time.Duration{stopped: nil, nodeDeleted: nil}
	var victims []*victim
	// Each machine dies at a random moment of its own part of the time between two heartbeats, so that all parts are
	// tried.
	for _, part := range rand.Perm(*machines) {
		for how := range times {
			each := heartbeat / time.Duration(*machines)
			v := &victim{Site: outage.At(shared.For(b)), how: how, phase: time.Duration(part)*each + rand.N(each)}
			v.node = v.Machine("dead")
			v.db = v.RunStatefulSet("db")
			v.spare = v.Machine("spare")
			victims = append(victims, v)
		}
	}
	for i, v := range victims {
		v.due = time.Now().Add(time.Duration(i) * apart)
	}

	for ; len(victims) > 0; time.Sleep(100 * time.Millisecond) {
		victims = slices.DeleteFunc(victims, func(v *victim) bool {
			switch {
			case v.died.IsZero():
				v.dieWhenDue()
				return false
			case v.Reports(v.spare, v.db):
				times[v.how] = append(times[v.how], time.Since(v.died))
				return true
			default:
				return time.Since(v.died) > limit
			}
		})
	}

	b.ReportMetric(0, "ns/op")
	for how, all := range times {
		slices.Sort(all)
		if len(all) > 0 {
			b.ReportMetric(all[len(all)/2].Seconds(), string(how)+"-median-s")
			b.ReportMetric(slices.Max(all).Seconds(), string(how)+"-worst-s")
		}
		if left := *machines - len(all); left > 0 {
			b.ReportMetric(float64(left), fmt.Sprintf("%s-unmoved-after-%s", how, limit))
		}
	}
	return times
}

func (v *victim) dieWhenDue() {
	if time.Now().Before(v.due) {
		return
	}
	if !v.aimed {
		v.due, v.aimed = afterAHeartbeat(v.Bed, v.node, v.phase), true
		return
	}
	v.died = time.Now()
	if v.how == stopped {
		v.Cloud.SetPower(v.node.Instance, fakecloud.Stopped)
		return
	}
	v.Cloud.SetPower(v.node.Instance, fakecloud.Terminated)
	v.Delete(v.Node(v.node.Name))
}

// afterAHeartbeat returns the next moment that is about this long after one of a node's heartbeats.
func afterAHeartbeat(b *bed.Bed, node *fakenode.Node, phase time.Duration) time.Time {
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceNodeLease, Name: node.Name}}
	b.Get(lease)
	at := lease.Spec.RenewTime.Add(phase)
	if at.Before(time.Now()) {
		at = at.Add(heartbeat + heartbeat/50) // The mean of the kubelet's jitter.
	}
	return at
}
