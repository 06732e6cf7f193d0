package workload_test

import (
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/test/framework/apiproxy"
)

var selectionCases = map[string]func(tenant){
	"a Deployment":                           restoresDeployment,
	"several claims":                         restoresSeveralClaims,
	"a StatefulSet that is still pruned":     restoresPrunedStatefulSet,
	"one claim of a StatefulSet":             refusesOneOfSiblings,
	"several claims, cut before the last":    resumesSeveralClaims,
	"an old Retain volume":                   leavesOldVolume,
	"two volumes for one name":               asksWhichVolume,
	"newer volumes for both claims of a pod": switchesWholePod,
}

func restoresDeployment(s tenant) {
	for _, name := range []string{"files", "index"} {
		s.Create(s.Claim(name, "1Gi", s.delayed))
	}
	deployment, data := s.deploy(1, "files", "index"), s.bound("files", "index")
	unrelated := s.remove(s.provide(s.immediate, "unrelated"))
	s.prune(deployment, data)
	s.refused("undelete deploy/web", "there is no deploy/web", unchanged)

	for name := range data {
		s.Create(s.Claim(name, "1Gi", s.delayed))
	}
	s.deploy(1, "files", "index")
	empty := s.bound("files", "index")
	refusal := s.refused("undelete deploy/web", "--replace", "--evict", unchanged)
	s.expectDataAtEachStart(data, 1, func() { s.run(0, s.printed(refusal, "To go ahead"), "Done") })
	s.expectAsBefore(data)
	s.expectKept(empty)
	s.expectListed("window", unrelated)
}

func restoresSeveralClaims(s tenant) {
	named, other := s.remove(s.provide(s.immediate, "a", "b")), s.remove(s.provide(s.immediate, "c"))
	s.refused("undelete pvc/a pvc/mistyped", "no deleted claim", unchanged)
	s.run(0, "undelete pvc a b", "Done")
	s.expectAsBefore(named)
	s.expectListed("window", other)
}

func resumesSeveralClaims(s tenant) {
	data := s.remove(s.provide(s.immediate, "a", "b"))
	var ended string
	line := "undelete pvc/a pvc/b --volume " + data["a"].pv.Name + " --volume " + data["b"].pv.Name
	result, wasCut := s.runUntil(line, func(r apiproxy.Request) bool {
		endsRecord := strings.Contains(string(r.Body), `"`+moving.AnnMove+`":null`)
		if endsRecord && ended == "" {
			ended = r.Name
		}
		return endsRecord && r.Name != ended
	})
	if !wasCut {
		s.T().Fatalf("the command was not cut: %+v", result)
	}
	s.run(0, line, "Done")
	s.expectAsBefore(data)
}

func restoresPrunedStatefulSet(s tenant) {
	set := s.statefulSet(2, appsv1.OrderedReadyPodManagement)
	data := s.apply(set)
	s.prune(set, data)
	other := s.remove(s.provide(s.immediate, "data-cache-0"))
	s.expectDataAtEachStart(data, 2, func() {
		s.run(0, "undelete sts/db", "Done")
		s.apply(set)
	})
	s.expectAsBefore(data)
	s.expectListed("window", other)
}

func refusesOneOfSiblings(s tenant) {
	data, _ := s.startEmpty(s.statefulSet(2, appsv1.ParallelPodManagement))
	refusal := s.refused("undelete pvc/data-db-1 --replace --evict", "were deleted too", "log-db-1",
		"data-db-0", unchanged)
	s.expectDataAtEachStart(data, 2, func() { s.run(0, s.printed(refusal, "To restore them together"), "Done") })
	s.expectAsBefore(data)
}

// leavesOldVolume has a claim that was replaced on purpose a month ago. Restoring it would take its data back in time.
func leavesOldVolume(s tenant) {
	old := s.remove(s.provide(s.retained, "data"))
	pv := old["data"].pv.DeepCopy()
	s.UpdateStatus(pv, func() { pv.Status.LastPhaseTransitionTime = &metav1.Time{Time: time.Now().AddDate(0, -1, 0)} })
	present, recent := s.provide(s.retained, "data"), s.remove(s.provide(s.retained, "recent"))
	result := s.run(0, "undelete --all --replace --evict", "is left as it is")
	s.expectAsBefore(recent)
	s.expectAsBefore(present)
	s.run(0, s.printed(result, "To restore that volume"), "Done")
	s.expectAsBefore(old)
	s.expectKept(present)
}

func asksWhichVolume(s tenant) {
	first, second := s.remove(s.provide(s.retained, "data")), s.remove(s.provide(s.immediate, "data"))
	refusal := s.refused("undelete pvc/data", first["data"].pv.Name, second["data"].pv.Name, "--volume", unchanged)
	s.refused("undelete pvc/data --volume mistyped", "no deleted claim", unchanged)
	line, chosen, other, keptBy := s.printed(refusal, "To go ahead"), first, second, "window"
	if strings.Contains(line, second["data"].pv.Name) {
		chosen, other, keptBy = second, first, "retain"
	}
	s.run(0, line, "Done")
	s.expectAsBefore(chosen)
	s.expectListed(keptBy, other)
	s.run(0, "undelete pvc/data --replace --volume "+other["data"].pv.Name, "Done")
	s.expectAsBefore(other)
	s.expectKept(chosen)
}

// switchesWholePod restores the older of two generations, and then follows the advice for the newer one.
func switchesWholePod(s tenant) {
	set := s.statefulSet(1, appsv1.OrderedReadyPodManagement)
	older := s.apply(set)
	s.prune(set, older)
	aSecondLater := time.Now().Add(time.Second)
	s.Until("a later creation time", func() bool { return time.Now().After(aSecondLater) })
	newer := s.apply(set)
	s.prune(set, newer)
	s.run(0, "undelete sts/db --volume "+older["data-db-0"].pv.Name+" --volume "+older["log-db-0"].pv.Name, "Done")
	s.apply(set)

	s.refused("undelete pvc/data-db-0 --replace --evict --volume "+newer["data-db-0"].pv.Name,
		"To switch them together", newer["log-db-0"].pv.Name, unchanged)
	refusal := s.refused("undelete sts/db", "has been restored already", unchanged)
	s.expectDataAtEachStart(newer, 1, func() { s.run(0, s.printed(refusal, "on its newer volumes"), "Done") })
	s.expectAsBefore(newer)
	s.expectKept(older)
}
