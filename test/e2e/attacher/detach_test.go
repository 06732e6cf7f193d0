package attacher_test

import (
	"fmt"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/openstack"
	"moorage.dev/moorage/test/framework/fakenode"
)

func deletedNode(s *stage) {
	node, idle, mounted := s.node("n"), s.disk("idle"), s.disk("mounted")
	s.running("app", node, mounted)
	unused := s.attachByHand(idle, node)
	used := s.attachment(mounted, node)

	node.StopHeartbeat()
	s.Delete(s.Node(node.Name), &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: node.Name}}, unused, used)
	s.gone(idle)
	s.waitError(used, "Stop the machine")
	s.Must(s.on(mounted, node.Instance, true)())
	s.Cloud.SetPower(node.Instance, fakecloud.Stopped)
	s.WaitGone(used)
	s.WaitDisk(mounted.id, "available")
}

// silentNodeDeleted has a Node whose last status is from before it may have mounted the disk.
func silentNodeDeleted(s *stage) {
	node, d := s.node("n"), s.disk("data")
	va := s.attachByHand(d, node)
	s.Must(node.MarkUnreachable(s.t.Context(), time.Hour))
	s.Delete(s.Node(node.Name), &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: node.Name}})
	s.WaitGone(&storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: node.Name}})
	s.Delete(va)
	s.waitError(va, "Stop the machine")
	s.Must(s.on(d, node.Instance, true)())
	s.Cloud.SetPower(node.Instance, fakecloud.Stopped)
	s.gone(d)
}

// attachByHand makes an attachment with a name of its own. No controller decides on it, so it stays though no pod uses
// it.
func (s *stage) attachByHand(d disk, node *fakenode.Node) *storagev1.VolumeAttachment {
	va := &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: s.Name("by-hand")},
		Spec: storagev1.VolumeAttachmentSpec{
			Attacher: s.Cloud.Driver(), NodeName: node.Name,
			Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &d.pv.Name},
		},
	}
	s.Create(va)
	s.WaitFor(va, "to be attached", func() bool { return va.Status.Attached })
	return va
}

func busyDetach(s *stage) {
	node, d := s.node("n"), s.disk("data")
	first := s.running("first", node, d)
	old := s.attachment(d, node)
	lift := s.fault(fakecloud.Detach, d, fakecloud.Stall, 1)
	s.Delete(first)
	s.Eventually("the detach to begin", s.on(d, node.Instance, false))

	second := s.pod("second", node, d)
	s.Until("the kubelet to declare the disk in use",
		func() bool { return len(s.Node(node.Name).Status.VolumesInUse) > 0 })
	s.Consistently("the record to stay, and the pod to wait", time.Second, func() error {
		s.Get(old)
		s.Get(second)
		if old.DeletionTimestamp == nil || second.Status.Phase != corev1.PodPending {
			return fmt.Errorf("the pod is %s, and the attachment %+v", second.Status.Phase, old)
		}
		return nil
	})
	lift()
	s.WaitRunning(second)
	s.Must(s.on(d, node.Instance, true)())
}

func throttledDetach(s *stage) {
	from, to, d := s.node("from"), s.node("to"), s.disk("data")
	first := s.running("first", from, d)
	s.fault(fakecloud.Detach, d, fakecloud.Throttle, 2)
	s.Delete(first)
	s.WaitGone(first)
	s.running("second", to, d)
	s.Must(s.on(d, to.Instance, true)())
}

// stockCannotDelete is what stock meets while an API server restarts. It takes the failed deletion for reason enough to
// make the next node's VolumeAttachment, which leaves P4 to the attacher.
func stockCannotDelete(s *stage) {
	from, to, d := s.node("from"), s.node("to"), s.disk("data")
	first := s.running("first", from, d)
	old := s.attachment(d, from)
	lift := s.Refuse(bed.Refusal{
		Operation: admissionv1.Delete, Resource: storagev1.SchemeGroupVersion.WithResource("volumeattachments"),
		When: fmt.Sprintf("oldObject.metadata.name == '%s'", old.Name), Message: "not now",
		DryRun: func() error { return s.Client.Delete(s.t.Context(), old, client.DryRunAll) },
	})
	s.Delete(first)
	s.WaitGone(first)
	second := s.pod("second", to, d)
	s.waitError(s.attachment(d, to), from.Name)
	s.Must(s.on(d, from.Instance, true)())

	lift()
	s.WaitRunning(second)
	s.Must(s.on(d, to.Instance, true)())
}

func deletedWhileMounted(s *stage) {
	node, d := s.node("n"), s.disk("data")
	pod := s.running("app", node, d)
	va := s.attachment(d, node)
	s.Delete(va)
	s.waitError(va, "the kubelet reports it in use")
	s.Must(s.on(d, node.Instance, true)())
	s.Delete(pod)
	s.gone(d)
}

func deletedUnderPatch(s *stage) {
	node, d := s.node("n"), s.disk("data")
	listing := s.Proxy.Hold(apiproxy.Match{
		Verb: apiproxy.Patch, Resource: "nodes", Subresource: "status", Name: node.Name,
	})
	defer listing.Lift()
	pod := s.pod("app", node, d)
	s.Until("the patch that lists the disk to be on its way", listing.Reached)
	s.Delete(s.attachment(d, node))
	s.Delete(pod)
	s.WaitGone(pod)
	s.Until("the kubelet to let go, so that P5 holds nothing",
		func() bool { return len(s.Node(node.Name).Status.VolumesInUse) == 0 })
	s.Consistently("the disk to stay", 2*time.Second, s.on(d, node.Instance, true))

	listing.Lift()
	s.gone(d)
}

func novaLags(s *stage) {
	node, d := s.node("n"), s.disk("data")
	pod := s.running("app", node, d)
	va := s.attachment(d, node)
	release := s.Cloud.(*openstack.Cloud).HoldRecords(openstack.Nova)
	defer release()
	s.Delete(pod)
	s.WaitDisk(d.id, "available")
	s.Consistently("the attachment to stay", time.Second, func() error { return s.Refresh(va) })
	release()
	s.gone(d)
}
