package main

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/test/framework/founding"
)

const replicas = 3

// undelete prunes a StatefulSet with its claims, lets it start again on empty disks, and brings all of it back.
func undelete(s founding.Stage) {
	class := s.DelayedClass("kept")
	class.Annotations = map[string]string{"moorage.dev/undelete-window": "1d"}
	set := database(s, class.Name)
	s.Create(class, set.DeepCopy())
	claims := awaitDatabase(s, set)
	for _, claim := range claims {
		s.WriteFile(s.WaitBound(claim), fileOf(claim), "a year of orders")
	}
	s.Note("StatefulSet %s has %d replicas, each with two disks whose policy is Delete:\n%s",
		set.Name, replicas, describeDisks(s, claims))

	s.Note("a GitOps tool prunes the StatefulSet and its claims, and then applies the StatefulSet again")
	s.Delete(set)
	for _, claim := range claims {
		s.Delete(claim)
	}
	for _, claim := range claims {
		s.WaitGone(claim)
	}
	s.Create(set.DeepCopy())
	s.Note("every replica runs, on empty disks:\n%s", describeDisks(s, awaitDatabase(s, set)))

	for _, line := range []string{"undelete", "undelete sts/db --replace --evict"} {
		line += " -n " + s.Namespace
		s.Note("$ moorage %s\n%s", line, withoutSteps(s.Expect(0, strings.Fields(line)).Stdout))
	}
	claims = awaitDatabase(s, set)
	for _, claim := range claims {
		if files := s.Files(s.WaitBound(claim)); !slices.Contains(files, fileOf(claim)) {
			s.T().Fatalf("claim %s came back with the files %q", claim.Name, files)
		}
	}
	s.Note("every replica runs on its own disks again:\n%s", describeDisks(s, claims))
}

func database(s founding.Stage, class string) *appsv1.StatefulSet {
	labels := map[string]string{"app": "db"}
	return &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "db"},
		Spec: appsv1.StatefulSetSpec{
			Replicas: new(int32(replicas)), PodManagementPolicy: appsv1.ParallelPodManagement,
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: s.Pod("").Spec},
			VolumeClaimTemplates: []corev1.PersistentVolumeClaim{
				*s.Claim("data", "1Gi", class), *s.Claim("log", "1Gi", class),
			},
		},
	}
}

// awaitDatabase returns a StatefulSet's claims, once its pods run and Moorage protects the claims.
func awaitDatabase(s founding.Stage, set *appsv1.StatefulSet) (claims []*corev1.PersistentVolumeClaim) {
	for ordinal := range replicas {
		pod := s.Pod(fmt.Sprint(set.Name, "-", ordinal))
		s.WaitRunning(pod)
		for _, template := range set.Spec.VolumeClaimTemplates {
			claim := s.Claim(template.Name+"-"+pod.Name, "1Gi", "")
			s.WaitFor(claim, "to be protected", func() bool { return slices.Contains(claim.Finalizers, "moorage.dev/undelete") })
			claims = append(claims, claim)
		}
	}
	return claims
}

func fileOf(claim *corev1.PersistentVolumeClaim) string { return claim.Name + ".db" }

func describeDisks(s founding.Stage, claims []*corev1.PersistentVolumeClaim) string {
	var lines []string
	for _, claim := range claims {
		pv := s.WaitBound(claim)
		lines = append(lines, fmt.Sprintf("  %-9s  %s  %s",
			claim.Name, pv.Spec.CSI.VolumeHandle, cmp.Or(strings.Join(s.Files(pv), ", "), "(empty)")))
	}
	return strings.Join(lines, "\n")
}

// withoutSteps drops the lines of progress from a command's output, of which there are about a hundred.
func withoutSteps(output string) string {
	steps := regexp.MustCompile(`(?m)(^  db-\d: .*\n)+`)
	first := true
	return strings.TrimSpace(steps.ReplaceAllStringFunc(output, func(string) string {
		if !first {
			return ""
		}
		first = false
		return "  (the steps of each replica are left out here)\n"
	}))
}
