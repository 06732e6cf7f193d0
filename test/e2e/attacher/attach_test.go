package attacher_test

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakenode"
)

func stockObjects(s *stage) {
	node, d := s.node("n"), s.disk("data")
	pod := s.running("app", node, d)
	va := s.attachment(d, node)
	s.Get(d.pv)
	if !slices.Contains(va.Finalizers, s.finalizer()) || !slices.Contains(d.pv.Finalizers, s.finalizer()) ||
		va.Annotations[volume.AnnInstance] != node.Instance {
		s.t.Errorf("the attachment has %q and %q, and the PV %q", va.Finalizers, va.Annotations, d.pv.Finalizers)
	}
	s.calm(pod)
	s.Delete(d.pv, &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: d.claim}},
		pod)
	s.WaitGone(d.pv)
	s.gone(d)
}

func lostReplies(s *stage) {
	node, d := s.node("n"), s.disk("data")
	s.fault(fakecloud.Attach, d, fakecloud.LoseReply, 1)
	s.fault(fakecloud.Detach, d, fakecloud.LoseReply, 1)
	pod := s.running("app", node, d)
	s.calm(pod)
	s.Delete(pod)
	s.gone(d)
}

func silentFailures(s *stage) {
	node, d := s.node("n"), s.disk("data")
	lift := s.fault(fakecloud.Attach, d, fakecloud.FailLate, 0)
	pod := s.pod("app", node, d)
	va := s.attachment(d, node)
	s.waitError(va, "dropped it")
	lift()
	s.WaitRunning(pod)

	s.fault(fakecloud.Detach, d, fakecloud.FailLate, 1)
	s.Delete(pod)
	s.gone(d)
}

// refusals also shows that a bad disk holds up no other on its node.
func refusals(s *stage) {
	node := s.node("n")
	denied, good := s.disk("denied"), s.disk("good")
	malformed := s.disk("malformed", func(pv *corev1.PersistentVolume) { pv.Spec.CSI.VolumeHandle = "../*" })
	far := s.disk("far", func(pv *corev1.PersistentVolume) {
		pv.Spec.CSI.VolumeHandle = s.Cloud.AddDisk(bed.ZoneB, 1, nil)
	})
	lift := s.fault(fakecloud.Attach, denied, fakecloud.Deny, 0)
	waiting, lost, misplaced := s.pod("denied", node, denied), s.pod("malformed", node, malformed), s.pod("far", node, far)

	s.WaitEvent(waiting, "FailedAttachVolume", "(request ", "credentials")
	s.waitError(s.attachment(far, node), "(request ", "disk's zone")
	s.waitError(s.attachment(malformed, node), "volume handle")
	s.calm(s.running("good", node, good))
	lift()
	s.WaitRunning(waiting)
	s.Delete(lost, misplaced)
	s.gone(malformed)
	s.gone(far)
}

func stuckAttaching(s *stage) {
	node, d := s.node("n"), s.disk("data")
	s.fault(fakecloud.Attach, d, fakecloud.Stall, 1)
	s.running("app", node, d)
	s.WaitEvent(s.attachment(d, node), "cancels the attach")
}

func takenDeviceNames(s *stage) {
	node, d := s.node("n"), s.disk("data")
	var names []string
	for letter := 'a'; letter <= 'z'; letter++ {
		names = append(names, "/dev/xvda"+string(letter), "/dev/xvdb"+string(letter))
	}
	s.Cloud.(*ec2.Cloud).HideDevices(node.Instance, names...)
	s.calm(s.running("app", node, d))
}

// readsGoBackwards rests on the fake kubelet, which warns unless the disk is usable at the very device that is
// reported.
func readsGoBackwards(s *stage) {
	nodes := []*fakenode.Node{s.node("n0"), s.node("n1")}
	disks := []disk{s.disk("a"), s.disk("b"), s.disk("c")}
	for round, n := range []int{0, 0, 1} {
		var pods []*corev1.Pod
		for _, d := range disks {
			pods = append(pods, s.pod(fmt.Sprint(d.claim, round), nodes[n], d))
		}
		s.WaitRunning(pods...)
		s.calm(pods...)
		for _, pod := range pods {
			s.Delete(pod)
		}
		for _, d := range disks {
			s.gone(d)
		}
	}
}

func impairedZone(s *stage) {
	const zone = "us-east-1f"
	fake := s.Cloud.(*ec2.Cloud)
	sick, well := s.AddNode(fakenode.Spec{Name: s.Name("sick"), Zone: zone}), s.node("well")
	stranded := s.disk("stranded", func(pv *corev1.PersistentVolume) {
		pv.Spec.CSI.VolumeHandle, pv.Spec.NodeAffinity = fake.AddDisk(zone, 1, nil), nil
	})
	fake.SetImpaired(zone, true)
	defer fake.SetImpaired(zone, false)
	waiting := s.pod("stranded", sick, stranded)
	va := s.attachment(stranded, sick)
	s.calm(s.running("app", well, s.disk("data")))
	s.Consistently("no attach in the impaired zone", 200*time.Millisecond, func() error {
		s.Get(va)
		if va.Status.Attached {
			return fmt.Errorf("the status is %+v", va.Status)
		}
		return nil
	})
	fake.SetImpaired(zone, false)
	s.WaitRunning(waiting)
}
