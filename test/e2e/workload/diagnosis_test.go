package workload_test

import (
	"encoding/json"
	"strings"

	appsv1 "k8s.io/api/apps/v1"

	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

var diagnosisCases = map[string]func(tenant){
	"status restores pods that run on empty disks": statusRestoresEmptyDisks,
	"an operator dismisses the earlier data":       dismissEarlierData,
}

func (s tenant) status(code int) (status diagnosis.Status) {
	s.T().Helper()
	s.Must(json.Unmarshal([]byte(s.Expect(code, []string{"status", "-n", s.Namespace, "-o", "json"}).Stdout), &status))
	return status
}

func statusRestoresEmptyDisks(s tenant) {
	set := s.statefulSet(2, appsv1.ParallelPodManagement)
	data, empty := s.startEmpty(set)
	s.allowOneDisruption(set.Spec.Selector)
	status := s.status(2)
	if len(status.Stuck) != len(data) || len(status.Causes) != 1 {
		s.T().Fatalf("want one cause for %d claims: %+v", len(data), status)
	}
	cause := status.Causes[0]
	if cause.Reason != "EarlierDataKept" || !strings.Contains(cause.Cause, "is erased at 2") {
		s.T().Errorf("the cause has no deadline: %+v", cause)
	}
	s.Until("the metric behind the alert", func() bool {
		count, _ := s.Moorage.Metric("moorage_stuck", `reason="EarlierDataKept"`)
		return int(count) >= len(data)
	})
	s.expectDataAtEachStart(data, 2, func() { s.run(0, strings.TrimPrefix(cause.Next, "moorage "), "Done") })
	s.expectAsBefore(data)
	s.expectKept(empty)
	s.status(0)
}

func dismissEarlierData(s tenant) {
	data, _ := s.startEmpty(s.statefulSet(1, appsv1.ParallelPodManagement))
	for _, problem := range s.status(2).Stuck {
		_, dismiss, _ := strings.Cut(problem.Action, "dismiss this finding: kubectl ")
		s.Tool("kubectl", strings.Fields(strings.ReplaceAll(dismiss, "'", ""))...)
	}
	s.status(0)
	s.expectListed("window", data)
}
