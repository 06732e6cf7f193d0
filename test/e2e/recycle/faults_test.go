package recycle

import (
	"fmt"
	"strings"
	"sync/atomic"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/bed"
)

func refusedPod(s stage) {
	v := s.occupy(s.recyclable(s.share("share")))
	lift := refusePodsOf(v, "no scrubbing today")
	v.leave()
	v.waitError("no scrubbing today")
	s.WaitEvent(v.pv, "VolumeFailedRecycle", "no scrubbing today")
	s.WaitFor(v.pv, "to be tried again", func() bool { return v.pv.Annotations["moorage.dev/recycle-failures"] != "1" })

	lift()
	v.expectRecycled()
	v.expectScrubs(1)
}

// refusePodsOf has admission refuse a volume's scrub pods.
func refusePodsOf(v *tenancy, message string) (lift func()) {
	return v.Refuse(bed.Refusal{
		Operation: admissionv1.Create, Resource: corev1.SchemeGroupVersion.WithResource("pods"),
		When: fmt.Sprintf("object.metadata.name.contains('scrub-%s')", v.pv.Name), Message: message,
		DryRun: func() error { return v.Client.Create(v.T().Context(), v.Pod("scrub-"+v.pv.Name), client.DryRunAll) },
	})
}

// failedScrub is a directory that cannot be removed, as the recycler sees it. The tests of internal/scrub have a real
// one.
func failedScrub(s stage) {
	const output = `cannot remove "/scrub/.snapshot": read-only file system`
	v := s.occupy(s.recyclable(s.share("share")))
	failing := s.Nodes.FailStart(v.isScrub, output)
	v.leave()
	v.waitError(output)
	s.WaitEvent(v.pv, "VolumeFailedRecycle", output)
	v.expectNotOffered()

	failing.Release()
	v.expectRecycled()
}

func cancelledInFlight(s stage) {
	v := s.occupy(s.recyclable(s.share("share")))
	starting := s.Nodes.HoldStart(v.isScrub)
	v.leave()
	s.Until("the scrub pod", starting.Reached)
	v.cancel()
	v.expectRetained()
	s.WaitEvent(v.pv, "RecycleInterrupted")
}

func vanishedPod(s stage) {
	v := s.occupy(s.recyclable(s.share("share")))
	running := s.Nodes.HoldExit(v.isScrub)
	v.leave()
	s.Until("the scrub", running.Reached)
	s.ForceDelete(v.scrubPod())
	v.waitError("may still be erasing", "kubectl annotate pv "+v.pv.Name+" "+annPod+"-")
	s.WaitEvent(v.pv, "ScrubLost")
	running.Release()
	v.expectNotOffered()
	v.expectScrubs(1)

	s.Update(v.pv, func() { delete(v.pv.Annotations, annPod) })
	v.expectRecycled()
	v.expectScrubs(2)
}

func evictedPod(s stage) {
	v := s.occupy(s.recyclable(s.share("share")))
	starting := s.Nodes.HoldStart(v.isScrub)
	v.leave()
	s.Until("the scrub pod", starting.Reached)
	unmounting := s.Nodes.HoldUnmount(v.isScrub)
	s.Delete(v.scrubPod())
	s.WaitEvent(v.pv, "VolumeFailedRecycle")
	unmounting.Release()
	starting.Release()
	v.expectRecycled()
}

func deletedScrubClaim(s stage) {
	v := s.occupy(s.recyclable(s.share("share")))
	failing := s.Nodes.FailStart(v.isScrub, "not yet")
	v.leave()
	v.waitError("not yet")
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: bed.SystemNamespace, Name: v.pv.Spec.ClaimRef.Name},
	}
	s.Get(claim)
	s.Delete(claim)
	s.WaitGone(claim)
	failing.Release()
	v.expectRecycled()
	if v.pv.Spec.ClaimRef != nil {
		s.T().Errorf("the volume came back reserved for %v", v.pv.Spec.ClaimRef)
	}
}

func deletedVolume(s stage) {
	v := s.occupy(s.recyclable(s.share("share")))
	starting := s.Nodes.HoldStart(v.isScrub)
	v.leave()
	s.Until("the scrub pod", starting.Reached)
	s.Delete(v.pv)
	s.WaitGone(v.pv)
	s.Eventually("the scrub pod and claim to go", v.leftovers)
	v.expectData()
}

// killedAtEveryWrite lets each Moorage make one write, and kills it at the next.
func killedAtEveryWrite(s stage) {
	v := s.occupy(s.recyclable(s.share("share")))
	s.Moorage.Kill()
	v.leave()
	kills := 0
	for ; v.pv.Status.Phase != corev1.VolumeAvailable || kills == 0; kills++ {
		var writes atomic.Int64
		second := s.Proxy.Hold(apiproxy.Match{Verb: apiproxy.AnyWrite, When: func(r apiproxy.Request) bool {
			return (r.Name == v.pv.Name || strings.Contains(r.Name, "scrub-"+v.pv.Name)) && writes.Add(1) > 1
		}})
		s.Must(s.Moorage.Launch())
		s.WaitFor(v.pv, "to get one step further",
			func() bool { return second.Reached() || v.pv.Status.Phase == corev1.VolumeAvailable })
		s.Moorage.Kill()
		second.Lift()
		s.Get(v.pv)
	}
	s.Must(s.Moorage.Start())
	v.expectRecycled()
	v.expectScrubs(1)
	if kills < 6 {
		s.T().Errorf("Moorage was killed %d times, but the protocol has six steps", kills)
	}
}
