package attacher_test

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/records/drift"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakenode"
)

const stockHolder = "stock-attacher-0"

// handOver passes half-done work from Moorage to stock, back to Moorage, and on across a kill -9. The test plays the
// stock attacher, which knows only the VolumeAttachment's finalizer, its stored machine and its status.
func handOver(s *stage) {
	node := s.node("n")
	live := s.disk("live")
	given := s.disk("given")
	leaving := s.disk("leaving")
	taken := s.disk("taken")
	killed := s.disk("killed")
	s.running("live", node, live)
	var disturbed atomic.Int32
	s.Cloud.Observe(func(call fakecloud.Call) {
		if call.Disk == live.id {
			disturbed.Add(1)
		}
	})

	// Moorage stops with an attach and a detach half done.
	leaver := s.running("leaving", node, leaving)
	finishAttach := s.fault(fakecloud.Attach, given, fakecloud.Stall, 1)
	finishDetach := s.fault(fakecloud.Detach, leaving, fakecloud.Stall, 1)
	s.Delete(leaver)
	s.Eventually("the detach to begin", s.on(leaving, node.Instance, false))
	givenPod := s.pod("given", node, given)
	s.Eventually("the attach to begin", s.on(given, node.Instance, false))
	s.Must(s.Moorage.Stop())
	for _, d := range []disk{live, given, leaving} {
		if va := s.attachment(d, node); !slices.Equal(va.Finalizers, []string{s.finalizer()}) ||
			va.Annotations[volume.AnnInstance] != node.Instance {
			s.t.Errorf("stock could not finish %s from %q and %q", d.claim, va.Finalizers, va.Annotations)
		}
	}
	left := s.attachment(given, node).Status.Attached
	s.setHolder("", stockHolder)
	finishAttach()
	finishDetach()

	// While stock has the Lease, Moorage decides and reports, and calls nothing.
	s.Must(s.Moorage.Start("--stuck-attach-after=1h", bed.QuickTakeover))
	takenPod := s.pod("taken", node, taken)
	va := s.attachment(taken, node)
	s.Until("the holder to be named", func() bool { return strings.Contains(s.Moorage.Log(), stockHolder) })
	s.waitReport("to say that nothing repairs", func(r drift.Report) bool { return !r.Repairs })
	s.Get(va)
	if len(va.Finalizers) > 0 || s.attachment(given, node).Status.Attached != left {
		s.t.Fatal("Moorage acted under stock's Lease")
	}
	s.stockBegins(va, taken, node)
	s.setHolder(stockHolder, "")
	s.WaitRunning(givenPod, takenPod)
	s.gone(leaving)

	finishAttach = s.fault(fakecloud.Attach, killed, fakecloud.Stall, 1)
	finishDetach = s.fault(fakecloud.Detach, taken, fakecloud.Stall, 1)
	s.Delete(takenPod)
	killedPod := s.pod("killed", node, killed)
	s.Eventually("the attach to begin", s.on(killed, node.Instance, false))
	s.Eventually("the detach to begin", s.on(taken, node.Instance, false))
	s.Moorage.Kill()
	s.Delete(s.lease()) // It would run out by itself, 15 s later.
	s.Must(s.Moorage.Start())
	s.Until("the duty to be taken up", func() bool {
		active, _ := s.Moorage.Metric("moorage_duty_active", `duty="attach"`)
		return active == 1
	})
	finishAttach()
	finishDetach()
	s.WaitRunning(killedPod)
	s.gone(taken)
	if n := disturbed.Load(); n > 0 {
		s.t.Errorf("the cloud got %d calls for a disk that was attached all along", n)
	}
}

func (s *stage) lease() *coordinationv1.Lease {
	name := "external-attacher-leader-" + strings.ReplaceAll(s.Cloud.Driver(), ".", "-")
	return &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: name}}
}

func (s *stage) setHolder(from, to string) {
	s.t.Helper()
	lease := s.lease()
	s.Update(lease, func() {
		if holder := lease.Spec.HolderIdentity; holder != nil && *holder != from {
			s.Must(fmt.Errorf("the attacher's Lease is held by %q, want %q", *holder, from))
		}
		lease.Spec = coordinationv1.LeaseSpec{
			HolderIdentity: &to, LeaseDurationSeconds: new(int32(time.Hour.Seconds())), RenewTime: new(metav1.NowMicro()),
		}
	})
}

// stockBegins does what the stock attacher does up to its call, and then no more.
func (s *stage) stockBegins(va *storagev1.VolumeAttachment, d disk, node *fakenode.Node) {
	s.Update(d.pv, func() { d.pv.Finalizers = append(d.pv.Finalizers, s.finalizer()) })
	s.Update(va, func() {
		va.Finalizers = append(va.Finalizers, s.finalizer())
		metav1.SetMetaDataAnnotation(&va.ObjectMeta, volume.AnnInstance, node.Instance)
	})
	s.otherAttaches(d, node.Instance)
}
