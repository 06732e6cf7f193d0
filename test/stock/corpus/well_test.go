//go:build real

package corpus_test

import (
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakenode"
)

const fine, idle, waiting = diagnosis.Fine, diagnosis.Idle, diagnosis.Waiting

// wellStates must raise no alarm.
var wellStates = map[string]state{
	"a pod on its disk": {verdict: fine, build: func(s stage) string {
		s.disk()
		return "pod/" + s.running("app").Name
	}},
	"a pod that runs after failed mounts": {verdict: fine, build: func(s stage) string {
		s.share()
		s.event(s.running("app"), "Pod", corev1.EventTypeWarning, "FailedMount", "mount.nfs: Connection timed out")
		return "pod/app"
	}},
	"two pods on one disk and one node": {verdict: fine, build: func(s stage) string {
		_, pv := s.disk()
		s.running("first")
		s.running("second")
		return pv.Spec.CSI.VolumeHandle
	}},
	"a share on two nodes": {verdict: fine, build: func(s stage) string {
		pv, other := s.CSIVolume("v", "10Gi", s.Namespace, served), s.PodOn(s.addNode("other"), "second", "data")
		pv.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
		s.bind("data", pv)
		s.Create(other)
		s.WaitRunning(s.running("first"), other)
		return "pvc/data"
	}},
	"a StatefulSet": {verdict: fine, build: func(s stage) string {
		s.Create(s.withTemplate(s.class()))
		return "sts/db"
	}},
	"a snapshot that is ready": {verdict: fine, build: func(s stage) string {
		s.ready()
		return "volumesnapshot/nightly"
	}},
	"a claim that no pod uses": {verdict: idle, says: "no pod uses", build: func(s stage) string {
		s.disk()
		return "pvc/data"
	}},
	"a delayed claim with no pod": {verdict: idle, says: "once a pod uses it", build: func(s stage) string {
		return "pvc/" + s.claim("data", s.class()).Name
	}},
	"a free volume": {verdict: idle, says: "waits for a claim", build: func(s stage) string {
		pv := s.NFSVolume("v", "1Gi", s.Namespace)
		s.Create(pv)
		return "pv/" + pv.Name
	}},
	"a retained volume": {verdict: idle, says: "keeps its data", build: func(s stage) string {
		return "pv/" + s.released("data", s.NFSVolume("v", "10Gi", s.Namespace)).Name
	}},
	"a Job that is complete": {verdict: idle, says: "Complete", build: func(s stage) string {
		s.disk()
		s.Create(s.job())
		return "job/batch"
	}},
	"a Deployment with no replicas": {verdict: idle, says: "wants no pod", build: func(s stage) string {
		d := s.deployment()
		d.Spec.Replicas = new(int32(0))
		s.Create(d)
		return "deploy/web"
	}},
	"a raw disk that has grown": {verdict: idle, build: func(s stage) string {
		claim := s.claim("data", s.class(), selected(s.node), raw)
		s.WaitBound(claim)
		s.change(claim, sized("20Gi"))
		return "pvc/data"
	}},
	"a filesystem that grows at its next mount": {
		verdict: waiting, reason: "Resizing", says: "when a pod mounts it", build: func(s stage) string {
			claim, _ := s.disk()
			s.grownOnTheController(claim)
			return "pvc/data"
		},
	},
	"a pod behind a scheduling gate": {
		verdict: waiting, reason: "WaitForPodScheduled", says: "example.com/queue", build: func(s stage) string {
			s.share()
			pod := s.pod("app", "data")
			pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "example.com/queue"}}
			s.Create(pod)
			return "pod/app"
		},
	},
	"a restore of a snapshot that takes long": {
		verdict: waiting, reason: "SnapshotNotReady", says: "still copying", needsCluster: true, build: func(s stage) string {
			claim, pv := s.disk()
			s.fault(fakecloud.Snapshot, pv.Spec.CSI.VolumeHandle, fakecloud.Stall)
			s.snapshot("nightly", claim, "default")
			return s.restore()
		},
	},
	"a pod within its grace period": {verdict: waiting, reason: "PodNotStopped", build: func(s stage) string {
		s.share()
		pod := s.running("app")
		s.Nodes.HoldExit(fakenode.Named(pod))
		s.Must(s.Client.Delete(s.t.Context(), pod, client.GracePeriodSeconds(3600)))
		return "pod/app"
	}},
	"a disk that is being made": {
		verdict: waiting, reason: "Provisioning|ExternalProvisioning", inTime: true, build: func(s stage) string {
			claim := s.claim("data", s.class())
			s.fault(fakecloud.Create, "pvc-"+string(claim.UID), fakecloud.Stall)
			s.change(claim, selected(s.node))
			return "pvc/data"
		},
	},
	"a large image after a slow mount": {
		verdict: waiting, reason: "PodNotStarted", says: "Pulling", inTime: true, build: func(s stage) string {
			pod := s.held()
			s.event(pod, "Pod", corev1.EventTypeWarning, "FailedMount", "mount.nfs: Connection timed out")
			s.event(pod, "Pod", corev1.EventTypeNormal, "Pulling", "Pulling image")
			return "pod/app"
		},
	},
}
