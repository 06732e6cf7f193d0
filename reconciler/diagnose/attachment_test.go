package diagnose

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

func failingDetach(s *scene) {
	s.unused()
	s.add(s.va)
	s.va.DeletionTimestamp = ago(9 * time.Minute)
	s.va.Status.DetachError = &storagev1.VolumeError{Message: "RequestLimitExceeded (request 5f3a)"}
}

// removeNode deletes node n1, six minutes ago, and returns the pod that has waited for its disk since then.
func (s *scene) removeNode() *corev1.Pod {
	s.remove(s.pod, s.nodes[0], s.csiNodes[0])
	s.va.Annotations[volume.AnnNodeGoneSince] = ago(6 * time.Minute).Format(time.RFC3339)
	pod := s.newPod("db-1", "n2", "data")
	pod.CreationTimestamp = *ago(5 * time.Minute)
	return pod
}

func (s *scene) attaching() {
	s.starting()
	s.va.Status.Attached, s.va.CreationTimestamp = false, s.pod.CreationTimestamp
}

func (s *scene) failAttach(message string) {
	s.attaching()
	s.va.Status.AttachError = &storagev1.VolumeError{Message: message}
}

const (
	attachDecides  = "volumeattachment: attach controller's decision"
	requestDecides = "absent " + attachDecides
)

var attachmentCases = []testCase{
	{"an attachment's volume is gone", "node/n1", "volumeattachment: volume is gone", stuck, func(s *scene) {
		s.unused()
		s.remove(s.claim, s.pv)
		s.add(s.va)
		s.va.Finalizers = []string{attacherFinalizer}
	}},
	{"the Node is gone", "pod/db-1", attachDecides, stuck, func(s *scene) {
		s.removeNode()
		s.va.Annotations[volume.AnnNodeGoneSince] = ago(3 * time.Minute).Format(time.RFC3339)
	}},
	{"a gone node's machine runs", "pod/db-1", "volumeattachment: failover held", stuck, func(s *scene) {
		s.warn(s.removeNode(), reason.FailoverHeld.Name, "the cloud says that machine i-n1 runs")
	}},
	{"a detach that began long after the Node went", "pod/db-1", "volumeattachment: detach from a gone node fails", stuck,
		func(s *scene) {
			s.removeNode()
			s.va.DeletionTimestamp, s.va.Finalizers = ago(15*time.Second), []string{attacherFinalizer}
			s.va.Status.DetachError = &storagev1.VolumeError{Message: "error 42"}
		}},
	{"a detach fails", "pod/db-1", "volumeattachment: detach fails", stuck, func(s *scene) {
		failingDetach(s)
		s.newPod("db-1", "n2", "data")
	}},
	{"a deletion follows the detach", pvData, "volumeattachment: detach fails", stuck, func(s *scene) {
		failingDetach(s)
		s.released(corev1.PersistentVolumeReclaimDelete)
	}},
	{"the cloud refuses the attach", "pod/db-0", "volumeattachment: attach fails", stuck, func(s *scene) {
		s.failAttach("AttachmentLimitExceeded")
	}},
	{"a timeout hides the attach error", "pod/db-0", "volumeattachment: attach fails", stuck, func(s *scene) {
		s.failAttach("context deadline exceeded")
		s.warn(s.pod, reason.AttachStuck.Name, "AttachmentLimitExceeded")
	}},
	{"the attacher's Lease is free", "pod/db-0", "volumeattachment: nobody attaches", stuck, func(s *scene) {
		s.attaching()
		s.abandon("kube-system", "external-attacher-leader-ebs-csi-aws-com")
	}},
	{"a silent attacher", "pod/db-0", attachDecides, stuck, (*scene).attaching},
	{"missing from node status", "pod/db-0", "volumeattachment: not listed on its node", stuck, func(s *scene) {
		s.starting()
		s.nodes[0].Status.VolumesAttached = nil
	}},
	{"still mounted", "pod/db-1", "volumeattachment: still mounted", stuck, func(s *scene) {
		s.remove(s.pod)
		s.newPod("db-1", "n2", "data")
	}},
	{"a second pod on another node", "pod/db-1", requestDecides, stuck, func(s *scene) { s.newPod("db-1", "n2", "data") }},
	{"nobody creates the attachment", "pod/db-1", requestDecides, stuck, func(s *scene) {
		s.unused()
		s.newPod("db-1", "n2", "data")
	}},
	{"a rollout to another node", "deployment/web", "absent volumeattachment: rollout waits for itself", stuck,
		func(s *scene) { s.rollout("n2") }},
	{"a rollout whose old Node is gone", "pod/web-new-1", attachDecides, stuck, func(s *scene) {
		s.rollout("n2")
		s.remove(s.nodes[0], s.csiNodes[0])
		s.va.Annotations[volume.AnnNodeGoneSince] = ago(30 * time.Second).Format(time.RFC3339)
	}},
}
