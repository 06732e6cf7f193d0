// Package failover_test times how long a StatefulSet's disk takes to leave a dead machine, under Moorage and under stock.
package failover_test

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/test/bed"
	"moorage.dev/moorage/test/cluster"
	"moorage.dev/moorage/test/fakecloud"
	"moorage.dev/moorage/test/fakecloud/ec2"
	"moorage.dev/moorage/test/fakecloud/openstack"
	"moorage.dev/moorage/test/fakenode"
	"moorage.dev/moorage/test/outage"
)

var (
	machines  = flag.Int("machines", 5, "how many machines die in each way")
	stockWait = flag.Duration("stock-wait", 0, "how long to wait for stock; 0 leaves it out")
)

// A death is a way for a machine to go.
type death string

const (
	stopped     death = "stopped"
	nodeDeleted death = "node-deleted"
)

const (
	target = 30 * time.Second
	// besideTarget is for a deleted Node in beside mode, where stock looks at the VolumeAttachment once a minute.
	besideTarget = 90 * time.Second
	// apart spreads the deaths over the periods of whatever polls.
	apart = 3 * time.Second
)

// BenchmarkFailover reports the time from power-off until another node's status lists the disk. The fake clouds detach and
// attach at once. The node lifecycle controller and the rest of kube-controller-manager run with their shipped settings.
func BenchmarkFailover(b *testing.B) {
	clouds := []func() fakecloud.Cloud{func() fakecloud.Cloud { return ec2.New() }, func() fakecloud.Cloud { return openstack.New() }}
	for i, name := range []string{"aws", "openstack"} {
		for _, mode := range []string{"replace", "beside"} {
			b.Run(name+"/"+mode, func(b *testing.B) {
				targets := map[death]time.Duration{stopped: target, nodeDeleted: target}
				if mode == "beside" {
					targets[nodeDeleted] = besideTarget
				}
				for how, times := range measure(b, clouds[i](), mode == "beside", "attach,failover", 2*besideTarget) {
					if len(times) < *machines || slices.Max(times) > targets[how] {
						b.Errorf("%s: of %d disks these moved, after %v; the target is %s", how, *machines, times, targets[how])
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

	renewed   *metav1.MicroTime
	due, died time.Time
}

// measure returns the times of the disks that moved before the limit.
func measure(b *testing.B, cloud fakecloud.Cloud, beside bool, duties string, limit time.Duration, flags ...string) map[death][]time.Duration {
	shared := bed.Start(b, bed.Options{
		Cloud: cloud, Beside: beside, Nodes: []fakenode.Spec{}, Flags: append(flags, "--duties="+duties), NoExtender: true, NoPromises: true,
		Controllers: &cluster.Controllers{Binder: beside, AttachDetach: beside, More: []string{"node-lifecycle-controller", "taint-eviction-controller"}},
	})
	times := map[death][]time.Duration{stopped: nil, nodeDeleted: nil}
	var victims []*victim
	for range *machines {
		for how := range times {
			v := &victim{Site: outage.At(shared.For(b)), how: how}
			v.node = v.Machine("dead")
			v.db = v.RunStatefulSet("db")
			v.spare = v.Machine("spare")
			victims = append(victims, v)
		}
	}
	for i, v := range victims {
		v.due = time.Now().Add(time.Duration(i) * apart)
	}

	for ; len(victims) > 0; time.Sleep(200 * time.Millisecond) {
		victims = slices.DeleteFunc(victims, func(v *victim) bool {
			switch {
			case v.died.IsZero():
				v.dieAfterAHeartbeat()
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
		if slices.Sort(all); len(all) > 0 {
			b.ReportMetric(all[len(all)/2].Seconds(), string(how)+"-median-s")
			b.ReportMetric(slices.Max(all).Seconds(), string(how)+"-worst-s")
		}
		if left := *machines - len(all); left > 0 {
			b.ReportMetric(float64(left), fmt.Sprintf("%s-unmoved-after-%s", how, limit))
		}
	}
	return times
}

// dieAfterAHeartbeat picks the worst moment, when the Lease has the longest to go.
func (v *victim) dieAfterAHeartbeat() {
	if time.Now().Before(v.due) {
		return
	}
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceNodeLease, Name: v.node.Name}}
	if v.Get(lease); v.renewed == nil || v.renewed.Equal(lease.Spec.RenewTime) {
		v.renewed = lease.Spec.RenewTime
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
