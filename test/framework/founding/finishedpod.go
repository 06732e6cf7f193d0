package founding

import (
	"fmt"
	"maps"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/test/framework/fakecloud"
)

// FinishedPod lets a pod complete, and then watches the pod for the given time. The pod's disk must be detached and
// stay detached, and the pod must get no new events.
func FinishedPod(s Stage, watch time.Duration) {
	claim := s.Claim("data", "1Gi", Class)
	pv, disk := s.provision(claim)
	pod := s.pod("job", claim)
	pod.Spec.RestartPolicy, pod.Spec.TerminationGracePeriodSeconds = corev1.RestartPolicyNever, new(int64(0))
	pod.Spec.Containers[0].Command, pod.Spec.Containers[0].Args = []string{"sleep", "10"}, nil
	took := s.startPod(pod)
	s.Note("the pod runs on %s after %s, and will take 10 s", pod.Spec.NodeName, took)

	var attaches atomic.Int64
	s.Cloud.Observe(func(call fakecloud.Call) {
		if call.Op == fakecloud.Attach && call.Disk == disk {
			attaches.Add(1)
		}
	})
	s.WaitPod(pod, corev1.PodSucceeded)
	said := s.eventCounts(pod)
	s.Note("the pod has completed")
	s.waitFree(pv, disk)
	s.Note("its disk is detached, though the pod object stays; watching for %s", watch)

	s.Consistently("the finished pod to be left alone", watch, func() error {
		if now := s.eventCounts(pod); !maps.Equal(now, said) {
			return fmt.Errorf("its events were %v, and are now %v", said, now)
		}
		if attaches.Load() > 0 || len(s.Attachments(pv)) > 0 {
			return fmt.Errorf("disk %s was attached again", disk)
		}
		return s.Refresh(pod)
	})
	s.expectNoWarning()
	s.Note("no event landed on the finished pod, and nothing was attached for it")
}

func (s Stage) eventCounts(pod *corev1.Pod) map[string]int32 {
	counts := map[string]int32{}
	for _, event := range s.Events(pod) {
		counts[event.Reason+": "+event.Message] += max(1, event.Count)
	}
	return counts
}
