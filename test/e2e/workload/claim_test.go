package workload_test

import (
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/apiproxy"
)

var claimCases = map[string]func(tenant){
	"the successor has no attributes class": successorLacksAttributesClass,
	"over the quota":                        overQuota,
	"the quota is lowered midway":           quotaLoweredMidway,
	"abandoned after each write":            abandonedAfterEachWrite,
	"the pod never becomes Ready":           podNeverReady,
}

func successorLacksAttributesClass(s tenant) {
	data := s.provide(s.immediate, "data")
	s.setAttributesClass(data["data"])
	s.remove(data)
	empty := s.provide(s.immediate, "data")
	s.run(0, "undelete pvc/data --replace", "Done")
	s.expectAsBefore(data)
	s.expectKept(empty)
}

// replaceWithSmaller deletes a claim of 50Gi, and creates one of 5Gi under its name.
func (s tenant) replaceWithSmaller() (data, empty pairs) {
	s.T().Helper()
	s.Create(s.Claim("data", "50Gi", s.immediate))
	data = s.remove(s.bound("data"))
	s.Create(s.Claim("data", "5Gi", s.immediate))
	return data, s.bound("data")
}

// limitStorage sets the namespace's quota, and waits until the quota controller enforces it.
func (s tenant) limitStorage(limit string) {
	s.T().Helper()
	quota := &corev1.ResourceQuota{ObjectMeta: s.meta("storage")}
	hard := corev1.ResourceList{corev1.ResourceRequestsStorage: resource.MustParse(limit)}
	s.Must(client.IgnoreAlreadyExists(s.Client.Create(s.T().Context(), quota.DeepCopy())))
	s.Update(quota, func() { quota.Spec.Hard = hard })
	s.WaitFor(quota, "to be enforced",
		func() bool { return equality.Semantic.DeepEqual(quota.Status.Hard, hard) && len(quota.Status.Used) > 0 })
}

func overQuota(s tenant) {
	data, empty := s.replaceWithSmaller()
	s.limitStorage("20Gi")
	s.refused("undelete pvc/data --replace", "to 50Gi", "allows 20Gi", "Raise that quota", unchanged)
	s.limitStorage("50Gi") // There is no room for both claims at once.
	s.run(0, "undelete pvc/data --replace", "Done")
	s.expectAsBefore(data)
	s.expectKept(empty)
}

// quotaLoweredMidway leaves an undelete that has deleted the live claim, and cannot create the restored one.
func quotaLoweredMidway(s tenant) {
	data, empty := s.replaceWithSmaller()
	cut, _ := s.runUntil("undelete pvc/data --replace", func(r apiproxy.Request) bool {
		return r.Verb == apiproxy.Create && r.Resource == "persistentvolumeclaims"
	})
	s.WaitGone(empty.claims()...)
	s.limitStorage("20Gi")
	s.expectListed("unfinished", data)
	s.refused(s.printed(cut, "To carry on"), "quota")
	s.run(0, s.printed(cut, "To go back"), "Done")
	s.expectAsBefore(empty)
	s.expectListed("retain", data)

	s.limitStorage("50Gi")
	s.run(0, "undelete pvc/data --replace", "Done")
	s.expectAsBefore(data)
}

func abandonedAfterEachWrite(s tenant) {
	data, empty := s.replaceWithSmaller()
	for n := 2; ; n++ {
		result, wasCut := s.runUntil("undelete pvc/data --replace", nthWrite(n))
		if !wasCut || result.ExitCode == 0 {
			if result.ExitCode != 0 || n < 8 {
				s.T().Fatalf("with %d writes allowed, the undelete ended as %+v", n-1, result)
			}
			s.expectAsBefore(data)
			return
		}
		s.T().Logf("cut before write %d:\n%s%s", n, result.Stdout, result.Stderr)
		s.run(0, s.printed(result, "To go back"), "Done")
		s.expectAsBefore(empty)
		s.expectKept(data)
	}
}

func podNeverReady(s tenant) {
	data, _ := s.startEmpty(s.statefulSet(1, appsv1.OrderedReadyPodManagement))
	hook := s.Nodes.HoldStart(func(pod *corev1.Pod) bool { return pod.Namespace == s.Namespace })
	defer hook.Release()
	result := s.run(1, "undelete sts/db --replace --evict --timeout 2s", "have their data", "gave up after 2s",
		"No data is lost")
	if strings.Contains(result.Stdout, "Done") {
		s.T().Errorf("the command reports success, and the pod is not Ready")
	}
	hook.Release()
	s.run(0, s.printed(result, "To carry on"), "Done")
	if len(s.readyPods()) != 1 {
		s.T().Errorf("the command has ended, and the pod is not Ready")
	}
	s.expectAsBefore(data)
}
