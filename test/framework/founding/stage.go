// Package founding runs the five cases that Moorage was written to solve. The end-to-end tests and the demo use them.
//
// FirstStart and FinishedPod use only the API and the cloud, so they also run on real kubelets. The other cases control
// the fake nodes.
package founding

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakenode"
)

// Class is the cloud's only StorageClass. It is not the default one.
const Class = "standard"

// Start returns a bed that all the cases can share. Each zone has two nodes, so a pod can always be scheduled to a node
// that does not have its disk.
func Start(t bed.T, cloud fakecloud.Cloud, flags ...string) *bed.Bed {
	t.Helper()
	b := bed.Start(t, bed.Options{Cloud: cloud, Proxy: true, Flags: flags, Nodes: []fakenode.Spec{
		{Name: bed.NodeA1, Zone: bed.ZoneA}, {Name: bed.NodeA2, Zone: bed.ZoneA},
		{Name: bed.NodeB1, Zone: bed.ZoneB}, {Name: "b2", Zone: bed.ZoneB},
	}})
	b.Create(&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: Class}, Provisioner: cloud.Driver()})
	return b
}

// Stage is the environment in which one case runs.
type Stage struct {
	*bed.Bed
	// Note adds what has just been observed to the timeline.
	Note func(format string, args ...any)
	// Shape, if set, adapts each pod to the nodes. For example, it sets an image that a real kubelet has.
	Shape func(*corev1.PodSpec)
	// Skip is the number of Moorage's writes that Recycling skips between two pause points, to save time.
	Skip int
}

// On returns a stage with a namespace of its own, whose timeline is the test's log.
func On(shared *bed.Bed, t bed.T) Stage { return Stage{Bed: shared.For(t), Note: t.Logf} }

func (s Stage) pod(name string, claim *corev1.PersistentVolumeClaim) *corev1.Pod {
	pod := s.Pod(name, claim.Name)
	if s.Shape != nil {
		s.Shape(&pod.Spec)
	}
	return pod
}

// provision creates a claim, and returns its new volume and the ID of its disk.
func (s Stage) provision(claim *corev1.PersistentVolumeClaim) (*corev1.PersistentVolume, string) {
	s.T().Helper()
	s.Create(claim)
	pv := s.WaitBound(claim)
	disk, exists := s.Cloud.Disk(pv.Spec.CSI.VolumeHandle)
	if !exists || int64(disk.SizeGiB)<<30 != claim.Spec.Resources.Requests.Storage().Value() {
		s.T().Fatalf("claim %s asks for %s, and is bound to the disk %+v",
			claim.Name, claim.Spec.Resources.Requests.Storage(), disk)
	}
	s.Note("claim %q is Bound to a new %d GiB disk, %s in %s", claim.Name, disk.SizeGiB, disk.ID, disk.Zone)
	return pv, disk.ID
}

// bindNewClaim creates a static PV and a claim that is pre-bound to it, and waits until they are bound.
func (s Stage) bindNewClaim(pv *corev1.PersistentVolume, name string) *corev1.PersistentVolumeClaim {
	s.T().Helper()
	claim := s.Claim(name, pv.Spec.Capacity.Storage().String(), "")
	claim.Spec.VolumeName = pv.Name
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name}
	s.Create(pv, claim)
	s.WaitBound(claim)
	return claim
}

// startPod creates a pod, and returns how long the pod took to start running.
func (s Stage) startPod(pod *corev1.Pod) time.Duration {
	s.T().Helper()
	began := time.Now()
	s.Create(pod)
	s.waitFirstTry(pod)
	return since(began)
}

func (s Stage) waitFirstTry(pod *corev1.Pod) {
	s.T().Helper()
	s.WaitRunning(pod)
	for _, container := range pod.Status.ContainerStatuses {
		if container.RestartCount > 0 {
			s.T().Fatalf("pod %s started only on try %d", pod.Name, container.RestartCount+1)
		}
	}
	s.expectNoWarning()
}

// expectNoWarning checks the whole namespace, so it also finds a Warning event that was raised after its pod was gone.
func (s Stage) expectNoWarning() {
	s.T().Helper()
	var events corev1.EventList
	s.Must(s.Client.List(s.T().Context(), &events, client.InNamespace(s.Namespace),
		client.MatchingFields{"type": corev1.EventTypeWarning}))
	for _, event := range events.Items {
		// These cases create pods only for Bound claims, so the "unbound" warning only means that the scheduler's cache lags.
		if event.InvolvedObject.Kind == "Pod" &&
			!strings.Contains(event.Message, "unbound immediate PersistentVolumeClaims") {
			s.T().Fatalf("pod %s has the Warning %s: %s", event.InvolvedObject.Name, event.Reason, event.Message)
		}
	}
}

func (s Stage) waitFree(pv *corev1.PersistentVolume, disk string) {
	s.T().Helper()
	s.WaitDisk(disk, "available")
	s.WaitDetached(pv)
}

// expectHeldBy checks that the disk is attached only to the node's machine, and that the Node's status lists the disk.
func (s Stage) expectHeldBy(name, disk string) {
	s.T().Helper()
	node := s.Node(name)
	held, _ := s.Cloud.Disk(disk)
	if held.Status != "in-use" || len(held.Attachments) != 1 ||
		!strings.HasSuffix(node.Spec.ProviderID, "/"+held.Attachments[0].Instance) {
		s.T().Fatalf("the disk should be in use on %s alone, but is %+v", node.Spec.ProviderID, held)
	}
	if !slices.ContainsFunc(node.Status.VolumesAttached, entryOf(disk)) {
		s.T().Fatalf("node %s lists %v as attached, and not disk %s", name, node.Status.VolumesAttached, disk)
	}
}

func entryOf(disk string) func(corev1.AttachedVolume) bool {
	return func(entry corev1.AttachedVolume) bool { return strings.HasSuffix(string(entry.Name), "^"+disk) }
}

// A pause blocks an operation at one step, so that the test can create an object at exactly that step.
type pause struct {
	reached func() bool
	resume  func()
	// moment describes the step. Call it only after reached has returned true.
	moment func() string
}

func pauseAt(moment string, hook *fakenode.Hook) pause {
	return pause{hook.Reached, hook.Release, func() string { return moment }}
}

// pauseBeforeWrite blocks the nth matching write of Moorage. By counting writes, a test reaches every step of a
// protocol without knowing the steps.
func (s Stage) pauseBeforeWrite(n int, matches func(apiproxy.Request) bool) pause {
	var (
		seen atomic.Int64
		held atomic.Pointer[apiproxy.Request]
	)
	rule := s.Proxy.Hold(apiproxy.Match{Verb: apiproxy.AnyWrite, Times: 1, When: func(r apiproxy.Request) bool {
		return matches(r) && seen.Add(1) == int64(n) && held.CompareAndSwap(nil, &r)
	}})
	return pause{rule.Reached, rule.Lift, func() string {
		r := held.Load()
		return fmt.Sprintf("before write %d (%s %s)", n, r.Verb, strings.TrimSuffix(r.Resource+"/"+r.Subresource, "/"))
	}}
}

func since(t time.Time) time.Duration { return time.Since(t).Round(10 * time.Millisecond) }
