package diagnose

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

func (w *Explainer) workloadChain(workload facts.Workload) diagnosis.Link {
	link := diagnosis.Link{Summary: fmt.Sprintf("%d of %d pods", workload.Present, max(workload.Wanted, 0))}
	var pods []*corev1.Pod
	if workload.HasVolumes {
		pods = slices.DeleteFunc(w.PodsIn(workload.Namespace), func(pod *corev1.Pod) bool { return !workload.Owns(pod) })
	}
	for _, pod := range sortedByName(pods) {
		if !volume.Ended(pod) || pod.DeletionTimestamp != nil {
			link.Links = append(link.Links, w.podChain(pod))
		}
	}
	if link.Finding = w.workloadFinding(workload, pods); workload.LacksPods() {
		link.Links = append(link.Links, w.claimsOfNextPod(workload, pods)...)
	}
	return link
}

func (w *Explainer) workloadFinding(workload facts.Workload, pods []*corev1.Pod) diagnosis.Finding {
	about, since := workload.Object, workload.Changed
	switch {
	case workload.Resting != "":
		return idle(about, "%s", workload.Resting)
	case !workload.LacksPods() && !workload.HasVolumes:
		return idle(about, "its pods have no persistent volume")
	case !workload.LacksPods():
		return fine(about, "its pods have their volumes")
	}
	// A later success ends a failure. A StatefulSet's claims have events of their own.
	failure := workload.Failure
	last := w.latest(&metav1.ObjectMeta{Namespace: about.Namespace, UID: workload.UID},
		withReason("FailedCreate", "SuccessfulCreate"))
	if isWarning(last) {
		failure = last.Message
	}
	leaving := slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
	switch {
	case failure != "":
		f := stuckNow(about, reason.PodNotCreated.Withf("its controller cannot create a pod: %s", failure), since)
		if strings.Contains(failure, "quota") {
			return toDo(f, admin+"raises that quota, or the namespace's owner frees some of it")
		}
		return f
	case workload.InOrder && workload.Ready < workload.Present, leaving:
		return waiting(about, reason.PodNotCreated.Withf("it creates its next pod once those that it has are ready, or gone"),
			since)
	case workload.Retrying:
		return waiting(about, reason.PodNotCreated.Withf("a pod of it has failed, and it waits before it creates the next"),
			since)
	default:
		f := w.because(about, reason.PodNotCreated.Withf("its controller has not created a pod, and gives no reason"), since)
		return toDo(f, admin+"checks that kube-controller-manager runs")
	}
}

// claimsOfNextPod returns those that stand in the way of a pod that is missing.
func (w *Explainer) claimsOfNextPod(workload facts.Workload, pods []*corev1.Pod) (links []diagnosis.Link) {
	names, ordinal := slices.Clone(workload.Claims), workload.FirstOrdinal
	for slices.ContainsFunc(pods,
		func(pod *corev1.Pod) bool { return pod.Name == fmt.Sprint(workload.Name, "-", ordinal) }) {
		ordinal++
	}
	for _, template := range workload.ClaimTemplates {
		names = append(names, volume.ReplicaClaimName(template, workload.Name, ordinal))
	}
	for _, name := range names {
		if claim := w.Claims.Get(workload.Namespace, name); claim != nil && claim.DeletionTimestamp != nil {
			links = append(links, w.claimChain(claim, nil))
		}
	}
	return links
}

// orRollout sees whether a pod waits for its own predecessor, which its Deployment stops only once it runs.
func (w *Explainer) orRollout(f diagnosis.Finding, pod *corev1.Pod) diagnosis.Finding {
	if f.State != diagnosis.Stuck || metav1.GetControllerOfNoCopy(pod) == nil {
		return f
	}
	for _, workload := range w.Workloads.In(pod.Namespace) {
		if !workload.Surges || workload.Wanted != 1 || !workload.Owns(pod) {
			continue
		}
		for _, use := range w.Uses(pod) {
			older := func(other *corev1.Pod) bool { return other != pod && workload.Owns(other) && runs(other) }
			if use.Volume != nil && !volume.MultiAttach(use.Volume) &&
				slices.ContainsFunc(w.PodsNaming(pod.Namespace, use.ClaimName), older) {
				f = mendedBy(f, patch(workload.Object, `{"spec":{"strategy":{"type":"Recreate","rollingUpdate":null}}}`))
				f.Action = owner + "makes the same change in the Deployment's manifest. Each rollout then stops the old pod first"
			}
		}
	}
	return f
}
