package failover_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakenode"
	"moorage.dev/moorage/test/framework/outage"
)

func report(b *testing.B, unit string, times []time.Duration, target time.Duration) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(slices.Max(times).Seconds(), unit)
	if slices.Max(times) > target {
		b.Errorf("%s: %v; the target is %s", unit, times, target)
	}
}

func leads(m *bed.Moorage, duties float64) bool {
	active, _ := m.Metric("moorage_duty_active")
	return active == duties
}

// BenchmarkLeaderDies stops a machine, and at the same moment kills the leader, five times over.
func BenchmarkLeaderDies(b *testing.B) {
	const dutiesTarget, diskTarget, duties = 18 * time.Second, 25 * time.Second, 7
	shared := start(b, ec2.New(), false, "--duties=bind,recycle,provision,attach,failover,fence,undelete",
		"--leader-elect", "--components=reconciler")
	leader, standby := shared.Moorage, shared.Replica()
	var back, moved []time.Duration
	for range 5 {
		shared.Until("the leader to do all duties", func() bool { return leads(leader, duties) })
		shared.Must(standby.Start())
		site := outage.At(shared.For(b))
		node := site.Machine("dead")
		db, spare := site.RunStatefulSet("db"), site.Machine("spare")
		time.Sleep(rand.N(heartbeat))

		died := time.Now()
		leader.Kill()
		site.Cloud.SetPower(node.Instance, fakecloud.Stopped)
		site.Until("the standby to do all duties", func() bool { return leads(standby, duties) })
		back = append(back, time.Since(died))
		site.Until("the disk to move", func() bool { return site.Reports(spare, db) })
		moved, leader, standby = append(moved, time.Since(died)), standby, leader
	}
	report(b, "duties-worst-s", back, dutiesTarget)
	report(b, "disk-worst-s", moved, diskTarget)
}

// BenchmarkManyMachines stops 20 machines of 100 in one zone at once. Each has 10 disks, and each disk takes two calls.
func BenchmarkManyMachines(b *testing.B) {
	const (
		all, dead, disksEach = 100, 20, 10
		bucket, refill       = 50, 5
		allowed              = (2*dead*disksEach - bucket) / refill * time.Second
	)
	site := outage.At(start(b, ec2.New(), false, "--duties=attach,failover"))
	var (
		victims   []*fakenode.Node
		databases []outage.Database
	)
	for i := range dead {
		victims = append(victims, site.Machine(fmt.Sprint("dead-", i)))
		for j := range disksEach {
			databases = append(databases, site.RunStatefulSet(fmt.Sprint("db-", i, "-", j)))
		}
		node := site.Node(victims[i].Name)
		site.Update(node, func() { node.Spec.Unschedulable = true })
	}
	for i := range all - dead {
		site.Machine(fmt.Sprint("spare-", i))
	}
	time.Sleep(bucket / refill * time.Second)

	died := time.Now()
	for _, node := range victims {
		site.Cloud.SetPower(node.Instance, fakecloud.Stopped)
	}
	for elsewhere := 0; elsewhere < len(databases) && time.Since(died) < 4*allowed; time.Sleep(500 * time.Millisecond) {
		var nodes corev1.NodeList
		site.Must(site.Client.List(b.Context(), &nodes))
		elsewhere = 0
		for _, node := range nodes.Items {
			if !node.Spec.Unschedulable {
				elsewhere += len(node.Status.VolumesAttached)
			}
		}
	}
	report(b, "s", []time.Duration{time.Since(died)}, allowed*12/10+worstTarget)
}

// BenchmarkFence hangs three machines, one after another.
func BenchmarkFence(b *testing.B) {
	const after, stopping = 30 * time.Second, 5 * time.Second
	fake := ec2.New()
	fake.SetDelays(fakecloud.Delays{Stop: stopping})
	shared := start(b, fake, false, "--duties=attach,failover,fence", "--fence-after="+after.String(),
		"--fence-per-hour=10")
	var times []time.Duration
	for range 3 {
		site := outage.At(shared.For(b))
		node := site.Machine("hung")
		db, spare := site.RunStatefulSet("db"), site.Machine("spare")
		bystander := site.Node(site.Machine("bystander").Name)
		site.Update(bystander, func() { bystander.Spec.Unschedulable = true })
		time.Sleep(rand.N(heartbeat))
		hung := time.Now()
		node.StopHeartbeat()
		site.WaitMoved(db, spare)
		times = append(times, time.Since(hung))
	}
	report(b, "worst-s", times, after+stopping+15*time.Second)
}
