//go:build real

package corpus_test

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakenode"
)

var podStates = map[string]state{
	"a claim that does not exist": {reason: "ClaimNotThere", says: `"dta"`, build: func(s stage) string {
		s.Create(s.pod("app", "dta"))
		return "pod/app"
	}},
	"an ephemeral volume's name is taken": {reason: "VolumeTaken", says: "not the pod's", build: func(s stage) string {
		pod := s.ephemeral(s.class())
		s.claim("app-"+pod.Spec.Volumes[0].Name, s.Name("class"))
		s.Create(pod)
		return "pod/app"
	}},
	"a quota blocks an ephemeral volume": {reason: "ClaimNotThere", says: "exceeded quota", build: func(s stage) string {
		s.quota(corev1.ResourcePersistentVolumeClaims)
		s.Create(s.ephemeral(s.class()))
		return "pod/app"
	}},
	"a pod with disks in two zones": {reason: "VolumeZonesConflict", says: bed.ZoneB, build: func(s stage) string {
		s.twoZones()
		s.Create(unchecked(s.pod("app", "data", "logs")))
		return "pod/app"
	}},
	// kubeflow/kubeflow#7109. Moorage's webhook refuses the pod.
	"a StatefulSet with disks in two zones": {
		reason: "PodNotCreated|VolumeZonesConflict", says: bed.ZoneB, build: func(s stage) string {
			s.twoZones()
			s.Create(s.statefulSet("data", "logs"))
			return "sts/db"
		},
	},
	"a quota blocks a StatefulSet's claim": {reason: "PodNotCreated", says: "exceeded quota", build: func(s stage) string {
		s.quota(corev1.ResourceRequestsStorage)
		s.Create(s.withTemplate(s.class()))
		return "statefulset/db"
	}},
	"a quota blocks a Deployment's pod": {reason: "PodNotCreated", says: "exceeded quota", build: func(s stage) string {
		s.share()
		s.quota(corev1.ResourcePods)
		s.Create(s.deployment())
		return "deployment.apps/web"
	}},
	"a Job's service account is missing": {reason: "PodNotCreated", says: "service account", build: func(s stage) string {
		s.share()
		job := s.job()
		job.Spec.Template.Spec.ServiceAccountName = "missing"
		s.Create(job)
		return "job/batch"
	}},
	// kubernetes/kubernetes#113139
	"a local volume on a cordoned node": {
		reason: "WaitForPodScheduled", says: "cordoned", remedy: byCommand, build: func(s stage) string {
			node := s.Node(s.node)
			s.Update(node, func() { node.Spec.Unschedulable = true })
			s.bind("data", s.HostPathVolume("v", "10Gi", s.Namespace, s.node))
			s.Create(s.pod("app", "data"))
			return "pod/app"
		},
	},
	// kubernetes/kubernetes#81020
	"a volume's affinity that no node meets": {
		reason: "NoNodeFits", says: `node "node4", and that node is gone`, remedy: atRisk, build: func(s stage) string {
			s.bind("data", s.HostPathVolume("v", "10Gi", s.Namespace, "node4"))
			s.Create(unchecked(s.pod("app", "data")))
			return "pod/app"
		},
	},
	"a selector that rules out the disk's zone": {
		reason: "VolumeZoneExcluded", says: bed.ZoneA, build: func(s stage) string {
			s.disk()
			pod := s.Pod("app", "data")
			pod.Spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: bed.ZoneB}
			s.Create(unchecked(pod))
			return "pod/app"
		},
	},
	"a StatefulSet that only fits in another zone": {
		reason: "WaitForPodScheduled", says: "does not match the pod's nodeSelector", advises: "--to-zone " + bed.ZoneB,
		takesAdvice: true, build: func(s stage) string {
			s.disk()
			s.AddNode(fakenode.Spec{Name: s.Name("far"), Zone: bed.ZoneB, Labels: map[string]string{pool: s.Name("far")}})
			set := s.statefulSet("data")
			set.Spec.Template.Spec.NodeSelector[pool] = s.Name("far")
			s.Create(set)
			return "sts/db"
		},
	},
	"too little processor": {reason: "WaitForPodScheduled", says: "Insufficient cpu", build: func(s stage) string {
		s.share()
		pod := s.pod("app", "data")
		pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1000")}
		s.Create(pod)
		return "pvc/data"
	}},
	"a scheduler that does not run": {
		reason: "WaitForPodScheduled", says: `"batch" has not looked`, build: func(s stage) string {
			pod := s.pod("app", s.claim("data", s.class()).Name)
			pod.Spec.SchedulerName = "batch"
			s.Create(pod)
			return "pod/app"
		},
	},
	"a second pod on a ReadWriteOncePod claim": {
		reason: "WaitForPodScheduled", says: "ReadWriteOncePod", build: func(s stage) string {
			pv := s.CSIVolume("v", "10Gi", s.Namespace, served)
			pv.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOncePod}
			s.bind("data", pv)
			s.running("first")
			s.Create(s.pod("second", "data"))
			return "pod/second"
		},
	},
	"a second pod on another node": {
		reason: "FailedAttachVolume", says: `pod "first" uses it`, build: func(s stage) string {
			s.disk()
			s.running("first")
			s.Create(s.PodOn(s.addNode("other"), "second", "data"))
			return "pod/second"
		},
	},
	// mattermost/mattermost-helm#283
	"a rollout that waits for itself": {
		reason: "FailedAttachVolume", says: "one node at a time", remedy: byCommand, build: func(s stage) string {
			s.disk()
			d := s.deployment()
			s.Create(d)
			s.WaitFor(d, "to be ready", func() bool { return d.Status.ReadyReplicas == 1 })
			other := s.addNode("other")
			s.Update(d, func() { d.Spec.Template.Spec.NodeSelector[corev1.LabelHostname] = other })
			return "deploy/web"
		},
	},
	"an attacher that is not installed": {
		reason: "AttachingVolume|FailedAttachVolume", says: "attach", build: func(s stage) string {
			s.foreign(unserved, s.Namespace)
			s.Create(s.PodOn(s.node, "app", "data"))
			return "pod/app"
		},
	},
	"the cloud denies an attach": {
		reason: "FailedAttachVolume", says: "UnauthorizedOperation", build: func(s stage) string {
			_, pv := s.disk()
			s.fault(fakecloud.Attach, pv.Spec.CSI.VolumeHandle, fakecloud.Deny)
			s.Create(s.PodOn(s.node, "app", "data"))
			return "disk/" + pv.Spec.CSI.VolumeHandle
		},
	},
	"a node that is not Ready": {
		reason: "NodeNotReady|FailoverHeld", remedy: atRisk, needsCluster: true, build: func(s stage) string {
			s.disk()
			s.running("app")
			s.Must(s.Nodes.Node(s.node).MarkUnreachable(s.t.Context(), time.Minute))
			return "pod/app"
		},
	},
	"a Node that was deleted with a disk in use": {reason: "NodeGone|FailoverHeld", build: func(s stage) string {
		s.foreign(served, s.Namespace)
		pod := s.running("app")
		s.Nodes.Node(s.node).StopHeartbeat()
		s.Delete(s.Node(s.node))
		s.ForceDelete(pod)
		s.Create(s.PodOn(s.addNode("other"), "next", "data"))
		return "pod/next"
	}},
	"the kubelet cannot mount": {reason: "FailedMount", says: "access denied by server", build: func(s stage) string {
		pod := s.held()
		s.event(pod, "Pod", corev1.EventTypeWarning, "FailedMount", "mount.nfs: Connection timed out")
		s.event(pod, "Pod", corev1.EventTypeWarning, "FailedMount", "mount.nfs: access denied by server")
		return "pod/app"
	}},
	"the mount is fixed, and the image is missing": {
		reason: "PodNotStarted", says: "ImagePullBackOff", build: func(s stage) string {
			pod := s.held()
			s.event(pod, "Pod", corev1.EventTypeWarning, "FailedMount", "mount.nfs: Connection timed out")
			s.containerWaits(pod, "ImagePullBackOff", "Back-off pulling image")
			return "pod/app"
		},
	},
	"a kubelet that says nothing": {reason: "PodNotStarted", says: "gives no reason", build: func(s stage) string {
		return "pod/" + s.held().Name
	}},
	"a container that crashes on its volume": {
		reason: "PodNotStarted", says: "CrashLoopBackOff", build: func(s stage) string {
			s.share()
			s.containerWaits(s.running("app"), "CrashLoopBackOff", "back-off 5m0s restarting failed container")
			return "pod/app"
		},
	},
	"an unmount that hangs": {
		reason: "PodNotStopped", says: `node "t\d+-node" has not finished unmounting`, remedy: atRisk,
		build: func(s stage) string {
			s.disk()
			pod := s.running("app")
			s.Nodes.HoldUnmount(fakenode.Named(pod))
			s.Must(s.Client.Delete(s.t.Context(), pod, client.GracePeriodSeconds(1)))
			return "pvc/data"
		},
	},
	"a disk that was detached outside Kubernetes": {
		reason: "DiskDetachedOutside", says: "does not recover", remedy: byCommand, needsCloud: true, needsCluster: true,
		build: func(s stage) string {
			_, pv := s.disk()
			set := s.statefulSet("data")
			s.Create(set)
			s.WaitFor(set, "to be ready", func() bool { return set.Status.ReadyReplicas == 1 })
			s.ec2().DetachOutOfBand(pv.Spec.CSI.VolumeHandle, s.Nodes.Node(s.node).Instance)
			s.WaitEvent(pv, "DiskDetachedOutside")
			s.WaitDisk(pv.Spec.CSI.VolumeHandle, "in-use")
			return "sts/db"
		},
	},
	"a disk that was deleted outside Kubernetes": {
		reason: "DiskVanished", needsCloud: true, needsCluster: true, build: func(s stage) string {
			_, pv := s.disk()
			s.ec2().RemoveDisk(pv.Spec.CSI.VolumeHandle)
			return "pvc/data"
		},
	},
}
