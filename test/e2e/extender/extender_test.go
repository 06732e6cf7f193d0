// Package extender_test drives the extender through real kube-schedulers, one in each set-up.
package extender_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/scheduler"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakenode"
)

// poolLabel gives each test nodes of its own.
const poolLabel = "test/pool"

const noSlot = "too few free slots"

var schedulers = []string{corev1.DefaultSchedulerName, scheduler.SecondName}

func TestExtender(t *testing.T) {
	shared := bed.Start(t, bed.Options{
		Nodes: []fakenode.Spec{}, Drivers: []string{string(cloud.EBS), string(cloud.Cinder)}, Proxy: true,
		Flags: []string{"--zone-map=nova=" + bed.ZoneB},
	})
	t.Cleanup(shared.Nodes.StartAttacher(string(cloud.EBS)))
	t.Cleanup(shared.Nodes.StartAttacher(string(cloud.Cinder)))
	side := startSidecar(t, shared)
	stageFor := func(t *testing.T, scheduler string) stage { return stage{shared.For(t), scheduler, side} }

	cases := bed.Cases{}
	for name, test := range map[string]func(stage){
		"disks in two zones": disksInTwoZones, "rolling update": rollingUpdate,
		"node without the driver": nodeWithoutDriver, "Cinder zone names": cinderZoneNames,
		"inline zone": inlineZone, "restart in place": restartInPlace, "restart apart": restartApart,
		"delayed claim":  delayedClaim,
		"burst of pairs": burstOfPairs, "burst on one disk": burstOnOneDisk, "preemption": preemption,
	} {
		for _, scheduler := range schedulers {
			cases[name+"/"+scheduler] = func(_ *testing.T, b *bed.Bed) { test(stage{b, scheduler, side}) }
		}
	}
	bed.RunCases(t, shared, cases)

	// The rest need a quiet cluster: any other test's events would make the scheduler try a pod again by itself.
	for _, scheduler := range schedulers {
		t.Run("detaching disks count/"+scheduler, func(t *testing.T) { detachingDisksCount(stageFor(t, scheduler)) })
	}
	t.Run("burst with a stale cache", func(t *testing.T) { burstWithStaleCache(stageFor(t, scheduler.SecondName)) })
	t.Run("bind needs a client certificate", func(t *testing.T) { strangers(stageFor(t, "nobody")) })
	t.Run("bind is not served by default", func(t *testing.T) { bindIsNotServed(stageFor(t, "nobody")) })
	t.Run("outage", func(t *testing.T) { outage(stageFor(t, corev1.DefaultSchedulerName)) })
}

// stage is a bed whose pods go to one scheduler, and to nodes of its own.
type stage struct {
	*bed.Bed
	scheduler string
	side      sidecar
}

func (s stage) node(name, zone string, changes ...func(*fakenode.Spec)) string {
	spec := fakenode.Spec{Name: s.Name(name), Zone: zone, Labels: map[string]string{poolLabel: s.Namespace}}
	for _, change := range changes {
		change(&spec)
	}
	return s.AddNode(spec).Name
}

// publishSlots stands in for the reconciler. The scheduler's own plugins know nothing of this limit.
func (s stage) publishSlots(name string, slots int) {
	node := s.Node(name)
	s.Update(node, func() {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, volume.AnnSlots(cloud.EBS), fmt.Sprint(slots))
	})
}

// disks makes bound claims on EBS disks that any node can reach.
func (s stage) disks(names ...string) (volumes []*corev1.PersistentVolume) {
	return s.disksWith(func(*corev1.PersistentVolume) {}, names...)
}

func (s stage) disksWith(change func(*corev1.PersistentVolume), names ...string) (volumes []*corev1.PersistentVolume) {
	var claims []*corev1.PersistentVolumeClaim
	for _, name := range names {
		pv, claim := s.CSIVolume(name, "1Gi", s.Namespace, string(cloud.EBS)), s.Claim(name, "1Gi", s.Namespace)
		claim.Spec.VolumeName = pv.Name
		change(pv)
		s.Create(pv, claim)
		claims = append(claims, claim)
	}
	for _, claim := range claims {
		volumes = append(volumes, s.WaitBound(claim))
	}
	return volumes
}

// inNova makes a Cinder disk in the zone that is mapped to zone B, with no affinity.
func inNova(pv *corev1.PersistentVolume) {
	pv.Spec.CSI.Driver, pv.Annotations = string(cloud.Cinder), map[string]string{volume.AnnZone: "nova"}
}

func (s stage) pod(name string, claims ...string) *corev1.Pod {
	pod := s.Pod(name, claims...)
	pod.Spec.SchedulerName, pod.Spec.NodeSelector = s.scheduler, map[string]string{poolLabel: s.Namespace}
	return pod
}

// waitPending waits until the scheduler says all these things of a pod. It fails if the pod gets a node.
func (s stage) waitPending(pod *corev1.Pod, texts ...string) {
	s.T().Helper()
	s.WaitFor(pod, fmt.Sprintf("to be refused with %q", texts),
		func() bool { return pod.Spec.NodeName != "" || refusedWith(pod, texts...) })
	if pod.Spec.NodeName != "" {
		s.T().Fatalf("pod %s went to node %s", pod.Name, pod.Spec.NodeName)
	}
}

func refusedWith(pod *corev1.Pod, texts ...string) bool {
	var message string
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled {
			message = condition.Message
		}
	}
	for _, text := range texts {
		if !strings.Contains(message, text) {
			return false
		}
	}
	return true
}

func (s stage) waitRunningOn(node string, pod *corev1.Pod) {
	s.T().Helper()
	s.WaitFor(pod, "to get a node", func() bool { return pod.Spec.NodeName != "" })
	if pod.Spec.NodeName != node {
		s.T().Fatalf("pod %s went to node %s, not %s", pod.Name, pod.Spec.NodeName, node)
	}
	s.WaitRunning(pod)
}

// cordon sets or lifts a node's cordon.
func (s stage) cordon(name string, on bool) {
	node := s.Node(name)
	s.Update(node, func() { node.Spec.Unschedulable = on })
}
