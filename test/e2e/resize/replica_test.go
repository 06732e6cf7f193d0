package resize_test

import (
	"net/http"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/growth"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/bed"
)

// replicaCases are about the size that the webhook gives to a new replica's claim.
var replicaCases = map[string]func(tenant){
	"an undelete after a resize":            undeleteAfterResize,
	"an undelete of a smaller volume":       undeleteSmallerVolume,
	"an undelete of a scaled-down replica":  undeleteScaledDown,
	"the StatefulSet cannot be read":        unreadableStatefulSet,
	"malformed annotations get a warning":   malformedAnnotations,
	"a manifest has a replica's claim, too": claimFromManifest,
}

func (s tenant) annotatedSet(replicas int32, sizes string) *appsv1.StatefulSet {
	set := s.statefulSet(replicas, "data")
	set.Annotations = map[string]string{growth.AnnSize: sizes}
	return set
}

func undeleteAfterResize(s tenant) {
	set := s.createSet(s.statefulSet(1, "data"))
	s.playResizer()
	s.run(0, "resize sts/db --size 3Gi", "Done")
	s.scale(set, 0)
	data := s.deleteClaim("data-db-0")
	s.scale(set, 1)
	s.run(0, "undelete sts/db --replace --evict", "Done")
	s.expectVolume("data-db-0", data)
	claim := s.Claim("data-db-0", "1Gi", "")
	s.Get(claim)
	if has := claim.Status.Capacity.Storage().String(); has != "3Gi" {
		s.T().Errorf("the claim has %s", has)
	}
	s.run(0, "resize sts/db --size 4Gi", "Done")
	s.expectSize("data-db-0", "4Gi", "4Gi")
}

// deleteBeforeResize leaves a resized StatefulSet, and returns the 1Gi volume of its deleted claim data-db-0.
func (s tenant) deleteBeforeResize() (*appsv1.StatefulSet, *corev1.PersistentVolume) {
	s.T().Helper()
	set := s.createSet(s.statefulSet(1, "data"))
	s.scale(set, 0)
	data := s.deleteClaim("data-db-0")
	s.run(0, "resize sts/db --size 3Gi", "No claim had to be resized")
	return set, data
}

func undeleteSmallerVolume(s tenant) {
	set, data := s.deleteBeforeResize()
	s.scale(set, 1)
	empty := s.expectSize("data-db-0", "3Gi", "3Gi")
	result := s.run(0, "undelete sts/db --replace --evict", "Done")
	s.expectVolume("data-db-0", data)
	if !result.Says("reserving volume") || result.Says("has just been created") {
		s.T().Errorf("the claim's name was free without a reservation")
	}
	s.run(0, "move sts/db --undo --evict", "Done")
	s.expectVolume("data-db-0", empty)
}

func undeleteScaledDown(s tenant) {
	set, data := s.deleteBeforeResize()
	s.run(0, "undelete pvc/data-db-0", "Done")
	s.expectVolume("data-db-0", data)
	s.playResizer()
	s.run(0, "resize sts/db --size 3Gi", "next mounts it: data-db-0")
	s.scale(set, 1)
	s.expectVolume("data-db-0", data)
}

// staleCache has a PV reserved for a replica, which Moorage's watch has not delivered.
func staleCache(s tenant) {
	set := s.createSet(s.annotatedSet(0, "data=3Gi"))
	frozen := s.Proxy.FreezeWatch("persistentvolumes")
	data := s.DiskVolume("restored", "1Gi", s.class.Name, bed.ZoneA)
	data.Spec.ClaimRef = volume.ClaimRef(s.Namespace, "data-db-0", "")
	s.Create(data)
	s.Update(set, func() { set.Spec.Replicas = new(int32(1)) })
	s.WaitFor(s.Claim("data-db-0", "1Gi", ""), "to exist", func() bool { return true })
	frozen.Lift()
	s.expectSize("data-db-0", "1Gi", "1Gi")
	s.expectVolume("data-db-0", data)
}

func unreadableStatefulSet(s tenant) {
	broken := s.Proxy.Fail(apiproxy.Match{Verb: apiproxy.Get, Resource: "statefulsets", Namespace: s.Namespace},
		http.StatusForbidden)
	set := s.createSet(s.annotatedSet(1, "data=3Gi"))
	s.expectSize("data-db-0", "1Gi", "1Gi")
	broken.Lift()
	s.scale(set, 2)
	s.expectSize("data-db-1", "3Gi", "3Gi")
}

func claimFromManifest(s tenant) {
	set := s.createSet(s.annotatedSet(0, "data=3Gi"))
	claim := s.Claim("data-db-0", "1Gi", s.class.Name)
	claim.Labels = set.Spec.Selector.MatchLabels
	s.Create(claim)
	s.scale(set, 1)
	s.expectSize("data-db-0", "1Gi", "1Gi")
}

func malformedAnnotations(s tenant) {
	set := s.createSet(s.statefulSet(1, "data"))
	annotate := func(object, entry string) string {
		return s.Tool("kubectl", "annotate", "--overwrite", "-n", s.Namespace, object, entry)
	}
	for _, c := range []struct{ object, name, malformed, sound string }{
		{"pvc/data-db-0", volume.AnnGrowAt, "eighty", "80 %"},
		{"storageclass/" + s.class.Name, volume.AnnGrowLimit, "500", "500 GiB"},
		{"sts/db", growth.AnnSize, "data=3Gi,dat=4Gi", "data=3Gi"},
	} {
		if output := annotate(c.object, c.name+"="+c.sound); strings.Contains(output, "Warning") {
			s.T().Errorf("a sound annotation gets: %s", output)
		}
		output := annotate(c.object, c.name+"="+c.malformed)
		if !bed.Says(output, "Warning", "invalid annotation "+c.name) {
			s.T().Errorf("a malformed annotation gets: %s", output)
		}
		s.T().Logf("%s", output)
	}
	if output := annotate("sts/db", "team=shop"); strings.Contains(output, "Warning") {
		s.T().Errorf("the webhook was asked about an update of another annotation: %s", output)
	}
	s.scale(set, 2)
	s.expectSize("data-db-1", "1Gi", "1Gi")
}
