package bed_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakenode"
)

func testNodes(t *testing.T, shared *bed.Bed) {
	bed.AtOnce(t, shared, newHands, map[string]func(*hands){
		"the checks come in the kubelet's order":        testOrderOfChecks,
		"a failed mount backs off":                      testBackOff,
		"a disk that is not really attached is refused": testCloudHasTheLastWord,
		"a volume is in use until it is unmounted":      testUnmount,
		"a silent node starts nothing":                  testSilence,
		"a scrub really runs":                           testScrub,
	})
}

func (h *hands) inUse() bool {
	return slices.Contains(h.Node(h.node.Name).Status.VolumesInUse, h.uniqueName())
}

func (h *hands) staysPending(pod *corev1.Pod) {
	h.t.Helper()
	warnings := len(h.Warnings(pod))
	h.Consistently("a pod that waits in silence", time.Second, func() error {
		h.Get(pod)
		if pod.Status.Phase != corev1.PodPending || len(h.Warnings(pod)) > warnings {
			return fmt.Errorf("it is %s, with the warnings %q", pod.Status.Phase, h.Warnings(pod))
		}
		return nil
	})
}

func testOrderOfChecks(h *hands) {
	pod := h.PodOn(h.node.Name, "app", h.claim.Name)
	h.Create(pod)
	h.WaitEvent(pod, "FailedMount", "is not bound")
	if h.inUse() {
		h.t.Error("the node reports a volume whose claim is not bound")
	}
	h.bind(h.claim)
	h.Until("the node to report the volume before it is attached", h.inUse)
	h.staysPending(pod)

	h.createAttachment(h.node.Name)
	h.list()
	h.WaitEvent(pod, "FailedMount", "does not say attached")
	h.attachInCloud()
	h.markAttached(device)
	h.WaitRunning(pod)
}

func testBackOff(h *hands) {
	h.bind(h.claim)
	h.list()
	pod, start := h.PodOn(h.node.Name, "app", h.claim.Name), time.Now()
	h.Create(pod)
	h.WaitEvent(pod, "FailedMount", "not found")
	h.Until("four tries", func() bool { return len(h.Warnings(pod)) >= 4 })
	if took, least := time.Since(start), (500+1000+2000)*time.Millisecond; took < least {
		h.t.Errorf("four tries took %s, but the kubelet's pauses alone take %s", took, least)
	}
}

func testCloudHasTheLastWord(h *hands) {
	h.bind(h.claim)
	h.createAttachment(h.node.Name)
	h.markAttached("/dev/xvdzz")
	h.list()
	pod := h.PodOn(h.node.Name, "app", h.claim.Name)
	h.Create(pod)
	h.WaitEvent(pod, "FailedMount", "the cloud has not attached")
	h.attachInCloud()
	h.WaitEvent(pod, "FailedMount", "devicePath")
	h.markAttached(device)
	h.WaitRunning(pod)
}

func testUnmount(h *hands) {
	h.bind(h.claim)
	h.attach()
	pod := h.startPod(h.claim)
	unmount := h.Nodes.HoldUnmount(fakenode.Named(pod))
	h.Must(h.Nodes.Finish(pod, 1))
	h.WaitPod(pod, corev1.PodFailed)
	h.Consistently("a volume in use", 500*time.Millisecond, func() error {
		if !h.inUse() {
			return fmt.Errorf("node %s dropped it before the unmount", h.node.Name)
		}
		return nil
	})
	unmount.Release()
	h.Until("the node to drop the volume", func() bool { return !h.inUse() })
}

func testSilence(h *hands) {
	h.bind(h.claim)
	h.attach()
	h.node.StopHeartbeat()
	pod := h.PodOn(h.node.Name, "app", h.claim.Name)
	h.Create(pod)
	h.staysPending(pod)
	h.Must(h.node.Resume(h.t.Context()))
	h.WaitRunning(pod)
}

func testScrub(h *hands) {
	h.bind(h.claim)
	h.WriteFile(h.pv, "old/data", "x")
	h.release()
	h.attach()
	pod := h.scrubPod(h.successor())
	h.Create(pod)
	h.WaitPod(pod, corev1.PodSucceeded)
	if left := h.Files(h.pv); len(left) > 0 || len(h.Nodes.Scrubs(h.pv.Name)) != 1 {
		h.t.Errorf("%d scrubs left %q, want one that leaves nothing", len(h.Nodes.Scrubs(h.pv.Name)), left)
	}
}
