package diagnose

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

// These are the groups of real findings, whose texts package diagnosis cannot know.
func TestStatusGroupsByCause(t *testing.T) {
	// pinned adds an unscheduled pod whose local volume is on that node.
	pinned := func(s *scene, name, node string) *corev1.Pod {
		_, s.pv = s.pair(name, "", zoneA)
		s.pinTo(node)
		s.hasDetails = true
		pod := refuse(s.newPod(name, "", name), "0/3 nodes are available")
		pod.Spec.Containers = []corev1.Container{{Name: "app"}}
		return pod
	}
	mounts := func(s *scene, name, server string) {
		_, pv := s.pair(name, "", zoneA)
		pv.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{
			NFS: &corev1.NFSVolumeSource{Server: server, Path: "/data"},
		}
		s.warn(s.newPod(name, "n1", name), "FailedMount", fmt.Sprintf(
			"MountVolume.SetUp failed for volume %q : mount.nfs: Connection timed out", pv.Name))
	}
	for name, c := range map[string]struct {
		set  func(*scene)
		want []int
	}{
		"one cordoned node": {func(s *scene) {
			s.nodes[1].Spec.Unschedulable = true
			pinned(s, "a", "n2")
			pinned(s, "b", "n2")
		}, []int{4}},
		"two cordoned nodes": {func(s *scene) {
			s.nodes[0].Spec.Unschedulable, s.nodes[1].Spec.Unschedulable = true, true
			pinned(s, "a", "n1")
			pinned(s, "b", "n2")
		}, []int{2, 2}},
		"a cordon, and too little CPU": {func(s *scene) {
			s.nodes[0].Spec.Unschedulable = true
			pinned(s, "a", "n1")
			requestCPU(pinned(s, "b", "n2"), "3")
		}, []int{2, 2}},
		"two NFS servers": {func(s *scene) {
			mounts(s, "a", "10.0.0.5")
			mounts(s, "b", "10.0.0.5")
			mounts(s, "c", "10.0.0.6")
		}, []int{4, 2}},
		"two missing classes": {func(s *scene) {
			for i, class := range []string{"fast-1", "fast-1", "fast-1", "fast-2"} {
				s.newClaim(fmt.Sprint("data-", i)).Spec.StorageClassName = &class
			}
		}, []int{3, 1}},
	} {
		s := newScene()
		c.set(s)
		causes := s.world(t).Status("shop").Causes
		var got []int
		for _, group := range causes {
			isVolume := func(o diagnosis.Object) bool { return o.Kind == diagnosis.Volume }
			got = append(got, len(slices.DeleteFunc(slices.Clone(group.Affects), isVolume)))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: the groups have %v pods and claims, want %v: %+v", name, got, c.want, causes)
		}
	}
}
