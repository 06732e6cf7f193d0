package main

import (
	"slices"
	"strings"

	"moorage.dev/moorage/test/framework/founding"
)

func undelete(s founding.Stage) {
	class := s.Class("kept")
	class.Annotations = map[string]string{"moorage.dev/undelete-window": "1d"}
	claim := s.Claim("orders", "1Gi", class.Name)
	s.Create(class, claim)
	pv := s.WaitBound(claim)
	s.WaitFor(claim, "to be protected", func() bool { return slices.Contains(claim.Finalizers, "moorage.dev/undelete") })
	s.WriteFile(pv, "orders.db", "a year of orders")
	s.Note("claim %s has the file orders.db on disk %s, with policy %s. Now somebody deletes it",
		claim.Name, pv.Spec.CSI.VolumeHandle, pv.Spec.PersistentVolumeReclaimPolicy)
	s.Delete(claim)
	s.WaitGone(claim)
	s.Note("%s", s.WaitEvent(claim, "DataKept").Message)

	args := []string{"undelete", "pvc/" + claim.Name, "-n", s.Namespace}
	s.Note("$ moorage %s\n%s", strings.Join(args, " "), strings.TrimSpace(s.Expect(0, args).Stdout))
	pod := s.Pod("shop", claim.Name)
	s.Create(pod)
	s.WaitRunning(pod)
	back := s.WaitBound(s.Claim(claim.Name, "1Gi", ""))
	if back.UID != pv.UID || !slices.Contains(s.Files(back), "orders.db") {
		s.T().Fatalf("the claim came back with volume %s, and the files %q", back.Name, s.Files(back))
	}
	s.Note("pod %s runs on the same disk, and finds %s", pod.Name, strings.Join(s.Files(back), ", "))
}
