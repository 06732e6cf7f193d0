package leader_test

import (
	"fmt"
	"sync/atomic"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/test/bench/measure"
	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakenode"
)

func heldForAnHour(namespace, name, holder string) *coordinationv1.Lease {
	return &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity: &holder, LeaseDurationSeconds: new(int32(3600)), RenewTime: new(metav1.NowMicro()),
		},
	}
}

func runOut(b *bed.Bed, lease *coordinationv1.Lease) {
	b.Update(lease, func() { lease.Spec.LeaseDurationSeconds = new(int32(1)) })
}

func TestAStandbyTakesOver(t *testing.T) {
	t.Parallel()
	b := bed.Start(t, bed.Options{
		Cloud: ec2.New(), Proxy: true, NoMoorage: true, NoScheduler: true, Nodes: []fakenode.Spec{},
		Flags: []string{reconcilerOnly, "--leader-elect"},
	})
	leader := heldForAnHour(bed.SystemNamespace, "moorage", "dead")
	stocks := heldForAnHour(metav1.NamespaceSystem, "ebs-csi-aws-com", "stock")
	b.Create(leader, stocks, heldForAnHour(metav1.NamespaceSystem, "external-attacher-leader-ebs-csi-aws-com", "dead"))
	class := b.DelayedClass("idle")
	b.Create(class)
	measure.Together(b, 520,
		func(i int) error { return b.Client.Create(t.Context(), b.Claim(fmt.Sprint("c", i), "1Gi", class.Name)) })
	b.Must(b.Moorage.Start())

	t.Log("it lists no claim again, and takes only the sidecar's Lease that the last leader held")
	var lists atomic.Int32
	b.Proxy.Hold(apiproxy.Match{
		Verb: apiproxy.List, Resource: "persistentvolumeclaims", When: func(r apiproxy.Request) bool {
			if r.Name == "" && r.Namespace == "" {
				lists.Add(1)
			}
			return false
		},
	})
	runOut(b, leader)
	waitMetric(b, 1, "moorage_duty_active", `duty="attach"`)
	bindOne(b, "first")
	b.Get(stocks)
	if *stocks.Spec.HolderIdentity != "stock" {
		t.Errorf("stock's Lease has passed to %s", *stocks.Spec.HolderIdentity)
	}
	// A list has five pages. A proof reads one that is empty.
	if lists.Load() >= 5 {
		t.Errorf("it sent %d requests to list claims", lists.Load())
	}

	t.Log("a standby whose watch lags does list")
	b.Moorage.Kill()
	b.Update(leader, func() { leader.Spec = heldForAnHour("", "", "dead").Spec })
	b.Must(b.Moorage.Start())
	b.Proxy.FreezeWatch("persistentvolumeclaims")
	unseen := b.Claim("unseen", "1Gi", b.Namespace)
	b.Create(b.NFSVolume("unseen", "1Gi", b.Namespace), unseen)
	runOut(b, leader)
	b.WaitBound(unseen)
}
