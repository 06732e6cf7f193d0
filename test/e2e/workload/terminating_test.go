package workload_test

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

var terminatingCases = map[string]func(tenant){
	"all claims are Terminating": allClaimsTerminating,
	"one claim is Terminating":   oneClaimTerminating,
}

func allClaimsTerminating(s tenant) {
	data := s.apply(spreadOverZones(s.statefulSet(3, appsv1.OrderedReadyPodManagement)))
	s.Delete(data.claims()...)
	s.expectListed("terminating", data)
	refusal := s.refused("undelete sts/db", "--evict", unchanged)
	s.expectDataAtEachStart(data, 3, func() { s.run(0, s.printed(refusal, "To go ahead"), "Done") })
	s.expectAsBefore(data)
	s.expectListed("", nil)
}

func oneClaimTerminating(s tenant) {
	data := s.apply(s.statefulSet(2, appsv1.ParallelPodManagement))
	bystander := &corev1.Pod{ObjectMeta: s.meta("db-0")}
	s.Get(bystander)
	s.Delete(data["log-db-1"].claim)
	s.expectDataAtEachStart(data, 1, func() { s.run(0, "undelete pvc/log-db-1 --evict", "Done") })
	s.expectAsBefore(data)
	if !slices.ContainsFunc(s.readyPods(), func(pod corev1.Pod) bool { return pod.UID == bystander.UID }) {
		s.T().Errorf("pod db-0 was stopped, and none of its claims was deleted")
	}
}
