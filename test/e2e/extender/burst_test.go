package extender_test

import (
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/bed"
)

const burst = 20

func numbered(prefix string, n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprint(prefix, i))
	}
	return names
}

func (s stage) createAtOnce(pods []*corev1.Pod) {
	var creates errgroup.Group
	for _, pod := range pods {
		creates.Go(func() error { return s.Client.Create(s.T().Context(), pod) })
	}
	s.Must(creates.Wait())
}

// wantTogether creates the pods on four nodes, and fails if one is placed away from another on the same claim.
func (s stage) wantTogether(pods []*corev1.Pod) {
	for _, name := range numbered("n", 4) {
		s.node(name, bed.ZoneA)
	}
	s.createAtOnce(pods)
	nodes := map[string]string{}
	for _, pod := range pods {
		s.WaitFor(pod, "to get a node", func() bool { return pod.Spec.NodeName != "" })
		claim := pod.Spec.Volumes[0].Name
		if node, placed := nodes[claim]; placed && node != pod.Spec.NodeName {
			s.T().Fatalf("the pods on claim %s are split over %s and %s", claim, node, pod.Spec.NodeName)
		}
		nodes[claim] = pod.Spec.NodeName
	}
	s.WaitRunning(pods...)
}

func burstOfPairs(s stage) {
	var pods []*corev1.Pod
	claims := numbered("d", burst)
	s.disks(claims...)
	for _, claim := range claims {
		pods = append(pods, s.pod(claim+"-first", claim), s.pod(claim+"-second", claim))
	}
	s.wantTogether(pods)
}

func burstOnOneDisk(s stage) {
	var pods []*corev1.Pod
	s.disks("data")
	for _, name := range numbered("p", 1+burst) {
		pods = append(pods, s.pod(name, "data"))
	}
	s.wantTogether(pods)
}

// burstWithStaleCache leaves the reservations as the extender's only record of its bindings, and loses the reply to
// one.
func burstWithStaleCache(s stage) {
	const slots = 3
	node := s.node("a", bed.ZoneA)
	s.publishSlots(node, slots)
	claims := numbered("d", 3*slots)
	s.disks(claims...)
	var pods []*corev1.Pod
	for _, claim := range claims {
		pods = append(pods, s.pod(claim, claim))
	}
	s.waitKnown(noSlot, s.pod("all", claims...), node)
	lost := s.Proxy.DropReply(apiproxy.Match{Resource: "pods", Subresource: "binding", Times: 1})
	frozen := s.Proxy.FreezeWatch("pods")
	defer frozen.Lift()
	s.createAtOnce(pods)
	for _, pod := range pods {
		s.WaitFor(pod, "to be placed or refused",
			func() bool { return pod.Spec.NodeName != "" || refusedWith(pod, "0/", noSlot) })
	}
	placed := slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" })
	if len(placed) != slots || !lost.Reached() {
		s.T().Fatalf("%d pods went to a node with %d slots; a reply was lost: %t", len(placed), slots, lost.Reached())
	}
	frozen.Lift()
	s.WaitRunning(placed...)
}
