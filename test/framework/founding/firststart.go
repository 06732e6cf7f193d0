package founding

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakenode"
)

// FirstStart repeatedly starts and deletes a pod that uses the same claim. Each pod must start on its first try, with
// no Warning event.
func FirstStart(s Stage, rounds int) {
	claim := s.Claim("data", "1Gi", Class)
	pv, disk := s.provision(claim)
	var starts []time.Duration
	for round := 1; round <= rounds; round++ {
		pod := s.pod(fmt.Sprintf("round-%d", round), claim)
		starts = append(starts, s.startPod(pod))
		s.expectHeldBy(pod.Spec.NodeName, disk)
		s.Delete(pod)
		s.WaitGone(pod)
		s.waitFree(pv, disk)
		if round == 1 || round%5 == 0 {
			s.Note("round %d of %d: the pod ran on %s after %s, was deleted, and its disk is detached",
				round, rounds, pod.Spec.NodeName, starts[round-1])
		}
	}
	s.expectNoWarning()
	s.Note("all %d pods started on the first try with no Warning, the slowest after %s", rounds, slices.Max(starts))
}

// Destination is where the next pod goes.
type Destination string

// The destinations.
const (
	SameNode  Destination = "the same node"
	OtherNode Destination = "another node"
)

// relay passes one disk from each pod to the next, on two nodes that no other case uses.
type relay struct {
	Stage
	to    Destination
	nodes [2]string
	pv    *corev1.PersistentVolume
	claim *corev1.PersistentVolumeClaim
	disk  string
	// holder is the pod that is running now. pods counts the pods so far.
	holder *corev1.Pod
	pods   int
}

// StartDuringDetach creates the next pod at each step of the detach that follows the previous pod's deletion.
func StartDuringDetach(s Stage, to Destination) {
	r := &relay{Stage: s, to: to, nodes: [2]string{s.Name("x"), s.Name("y")}}
	for _, name := range r.nodes {
		s.AddNode(fakenode.Spec{
			Name: name, Zone: bed.ZoneA, Taints: []corev1.Taint{{Key: s.Namespace, Effect: corev1.TaintEffectNoSchedule}},
		})
	}
	r.pv = s.DiskVolume("disk", "1Gi", "", bed.ZoneA)
	r.claim, r.disk = s.bindNewClaim(r.pv, "data"), r.pv.Spec.CSI.VolumeHandle
	// The first pod bypasses the scheduler, which may not have seen the new nodes yet.
	r.holder = r.podFor(r.nodes[0])
	r.holder.Spec.NodeName = r.nodes[0]
	s.startPod(r.holder)

	r.handOver(pauseAt("while the last one's volume is still mounted", s.Nodes.HoldUnmount(fakenode.Named(r.holder))))
	r.handOver(r.pauseInCloud())
	writes := 0
	for r.handOver(s.pauseBeforeWrite(writes+1, r.concerns)) {
		writes++
	}
	if writes < 2 {
		s.T().Fatalf("a detach took %d writes, but it must change the node and the VolumeAttachment", writes)
	}
	s.Note("the next pod came to %s at %d moments of the detach, and always started on the first try", to, writes+3)
}

func (r *relay) podFor(node string) *corev1.Pod {
	r.pods++
	pod := r.pod(fmt.Sprintf("pod-%d", r.pods), r.claim)
	pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: node}
	pod.Spec.Tolerations = []corev1.Toleration{{Key: r.Namespace, Operator: corev1.TolerationOpExists}}
	return pod
}

func (r *relay) concerns(request apiproxy.Request) bool {
	return slices.ContainsFunc(r.nodes[:], func(node string) bool {
		return request.Name == node && request.Subresource == "status" ||
			request.Name == fakenode.AttachmentName(r.Cloud.Driver(), r.disk, node)
	})
}

func (r *relay) pauseInCloud() pause {
	lift := r.Cloud.Inject(fakecloud.Fault{
		Call: fakecloud.Call{Op: fakecloud.Detach, Disk: r.disk}, Effect: fakecloud.Stall, Times: 1,
	})
	detaching := func() bool {
		disk, _ := r.Cloud.Disk(r.disk)
		return len(disk.Attachments) == 1 && !disk.Attachments[0].Usable
	}
	return pause{detaching, lift, func() string { return "while the cloud is detaching" }}
}

// handOver deletes the running pod, and creates the next pod once the pause is reached. It returns false if the detach
// ended without reaching the pause.
func (r *relay) handOver(p pause) (paused bool) {
	defer p.resume()
	r.Delete(r.holder)
	r.Until("the detach to pause or end", func() bool { return p.reached() || len(r.Attachments(r.pv)) == 0 })
	moment := "as soon as the detach has ended"
	paused = p.reached()
	if paused {
		moment = p.moment()
	} else {
		p.resume()
	}

	node := r.holder.Spec.NodeName
	if r.to == OtherNode {
		node = r.nodes[1-slices.Index(r.nodes[:], node)]
	}
	next := r.podFor(node)
	r.Create(next)
	r.Until("the node to ask for the disk of the pod that came "+moment, func() bool {
		r.expectNoWarning()
		r.Get(next)
		return next.Spec.NodeName != "" && len(r.Node(node).Status.VolumesInUse) > 0
	})
	p.resume()
	r.waitFirstTry(next)
	r.WaitGone(r.holder)
	r.expectHeldBy(node, r.disk)
	r.holder = next
	return paused
}
