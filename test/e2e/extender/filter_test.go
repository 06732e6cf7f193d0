package extender_test

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakenode"
)

// disksInTwoZones has the pod come before its claims, so that the webhook cannot know.
func disksInTwoZones(s stage) {
	s.node("a", bed.ZoneA)
	s.node("b", bed.ZoneB)
	pod := s.pod("app", "data", "logs")
	s.Create(pod)
	for claim, zone := range map[string]string{"data": bed.ZoneA, "logs": bed.ZoneB} {
		s.disksWith(func(pv *corev1.PersistentVolume) { pv.Spec.NodeAffinity = bed.Affinity(corev1.LabelTopologyZone, zone) },
			claim)
	}
	s.WaitEvent(pod, "VolumeZonesConflict", `claim "data" is in `+bed.ZoneA, `claim "logs" is in `+bed.ZoneB)
}

func rollingUpdate(s stage) {
	a, b := s.node("a", bed.ZoneA), s.node("b", bed.ZoneA)
	s.disks("data")
	holder, joiner, next := s.PodOn(a, "holder", "data"), s.pod("joiner", "data"), s.pod("next", "data")
	prefer(joiner, b)
	s.Create(holder)
	s.WaitRunning(holder)
	s.waitKnown("holds it", joiner, b)
	s.Create(joiner)
	s.waitRunningOn(a, joiner)
	s.Delete(joiner)
	s.WaitGone(joiner)

	next.Spec.NodeSelector[corev1.LabelHostname] = b
	s.Create(next)
	s.waitPending(next, fmt.Sprintf(`pod "holder" holds it on node %q`, a))
	s.Must(s.Nodes.Finish(holder, 0))
	s.waitRunningOn(b, next)
}

// prefer makes the scheduler's own plugins pick a node.
func prefer(pod *corev1.Pod, node string) {
	pod.Spec.Affinity = &corev1.Affinity{
		NodeAffinity: &corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{
			{Weight: 100, Preference: bed.Affinity(corev1.LabelHostname, node).Required.NodeSelectorTerms[0]},
		}},
	}
}

// lingering leaves a claim's disk on a node, detaching, until the function is called.
func (s stage) lingering(node, claim string) (finish func()) {
	pv, pod := s.disks(claim)[0], s.PodOn(node, claim, claim)
	s.Create(pod)
	s.WaitRunning(pod)
	va := &s.Attachments(pv)[0]
	s.Update(va, func() { va.Finalizers = append(va.Finalizers, "test/slow-detach") })
	s.Delete(pod)
	s.WaitGone(pod)
	s.WaitFor(va, "to be held by the test alone",
		func() bool { return va.DeletionTimestamp != nil && len(va.Finalizers) == 1 })
	return func() { s.Update(va, func() { va.Finalizers = nil }) }
}

// detachingDisksCount also proves the waking: nothing else that the scheduler watches changes when the attachment goes.
func detachingDisksCount(s stage) {
	node := s.node("a", bed.ZoneA)
	s.publishSlots(node, 2)
	s.disks("first", "third")
	first, third := s.PodOn(node, "first", "first"), s.pod("third", "third")
	s.Create(first)
	s.WaitRunning(first)
	finish := s.lingering(node, "second")

	s.waitKnown(noSlot, third, node)
	s.Create(third)
	s.waitPending(third, noSlot)
	finish()
	s.waitRunningOn(node, third)
	if third.Annotations["moorage.dev/retry-refusal-of"] == "" {
		s.T().Errorf("the pod was not woken: %v", third.Annotations)
	}
}

func nodeWithoutDriver(s stage) {
	node := s.node("new", bed.ZoneA, func(spec *fakenode.Spec) { spec.NoCSINode = true })
	s.disks("data")
	app, web := s.pod("app", "data"), s.pod("web")
	s.waitKnown("have not registered", app, node)
	s.Create(app, web)
	s.waitRunningOn(node, web)
	s.waitPending(app, "have not registered the CSI driver "+string(cloud.EBS))
	s.Create(&storagev1.CSINode{
		ObjectMeta: metav1.ObjectMeta{Name: node},
		Spec:       storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: string(cloud.EBS), NodeID: node}}},
	})
	s.waitRunningOn(node, app)
}

func cinderZoneNames(s stage) {
	s.disksWith(inNova, "data")
	s.onlyInZoneB(s.pod("app", "data"))
}

func inlineZone(s stage) {
	pod := s.pod("app")
	disk := &corev1.AWSElasticBlockStoreVolumeSource{
		VolumeID: "aws://" + bed.ZoneB + "/vol-" + strings.TrimPrefix(s.Namespace, "t"),
	}
	pod.Spec.Volumes = []corev1.Volume{{Name: "disk", VolumeSource: corev1.VolumeSource{AWSElasticBlockStore: disk}}}
	pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "disk", MountPath: "/mnt"}}
	s.onlyInZoneB(pod)
}

func (s stage) onlyInZoneB(pod *corev1.Pod) {
	s.waitKnown("are not in", pod, s.node("a", bed.ZoneA), s.node("c", "us-east-1c"))
	s.Create(pod)
	s.waitPending(pod, "2 node(s) are not in "+bed.ZoneB)
	s.waitRunningOn(s.node("b", bed.ZoneB), pod)
}

// restart has a pod follow one that still holds its disk on node a.
func (s stage) restart(affinity *corev1.Affinity) (next *corev1.Pod, a, b string, exit *fakenode.Hook) {
	a, b = s.node("a", bed.ZoneA), s.node("b", bed.ZoneA)
	s.disks("data")
	old, next := s.PodOn(a, "old", "data"), s.pod("next", "data")
	neighbor := s.PodOn(a, "neighbor")
	neighbor.Labels = map[string]string{"app": "db"}
	s.Create(old, neighbor)
	s.WaitRunning(old, neighbor)
	exit = s.Nodes.HoldExit(fakenode.Named(old))
	s.Delete(old)
	next.Spec.Affinity = affinity
	s.Create(next)
	return next, a, b, exit
}

func restartInPlace(s stage) {
	next, a, _, exit := s.restart(nil)
	defer exit.Release()
	s.waitRunningOn(a, next)
}

func restartApart(s stage) {
	term := corev1.PodAffinityTerm{
		TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "db"}},
	}
	next, _, b, exit := s.restart(&corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
		PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{
			{Weight: 100, PodAffinityTerm: term},
		},
	}})
	s.WaitFor(next, "to get a node", func() bool { return next.Spec.NodeName != "" })
	exit.Release()
	s.waitRunningOn(b, next)
}

func delayedClaim(s stage) {
	full, roomy := s.node("full", bed.ZoneA), s.node("roomy", bed.ZoneA)
	s.publishSlots(full, 0)
	s.cordon(roomy, true)
	class := s.DelayedClass("delayed")
	first, second := s.pod("first", "data"), s.pod("second", "data")
	s.Create(class, s.CSIVolume("free", "1Gi", class.Name, string(cloud.EBS)), s.Claim("data", "1Gi", class.Name))
	s.waitKnown(noSlot, first, full)
	s.Create(first, second)
	s.waitPending(first, noSlot)
	s.cordon(roomy, false)
	s.waitRunningOn(roomy, first)
	s.waitRunningOn(roomy, second)
}

// preemption offers a cheaper victim on a node that cannot reach the disk.
func preemption(s stage) {
	a, b := s.node("a", bed.ZoneA), s.node("b", bed.ZoneB)
	s.disksWith(inNova, "data")
	cheap, dear, urgent := s.PodOn(a, "cheap"), s.PodOn(b, "dear"), s.pod("urgent", "data")
	for rank, pod := range []*corev1.Pod{cheap, dear, urgent} {
		class := &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: s.Name(pod.Name)}, Value: int32(rank)}
		pod.Spec.PriorityClassName = class.Name
		pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("40")}
		s.Create(class)
		s.Eventually("the class to be admitted", func() error { return s.Client.Create(s.T().Context(), pod) })
		s.WaitRunning(pod)
	}
	s.WaitGone(dear)
	s.Get(cheap)
	if cheap.DeletionTimestamp != nil || urgent.Spec.NodeName != b {
		s.T().Errorf("the pod is on %s, and the other node's pod was deleted at %v",
			urgent.Spec.NodeName, cheap.DeletionTimestamp)
	}
}
