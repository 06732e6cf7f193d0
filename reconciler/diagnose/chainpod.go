package diagnose

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/check"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

// maxLinks limits the volumes that are followed for one pod.
const maxLinks = 256

// missing is the summary of a claim that a pod lacks. Another claim may have its name.
const missing = "missing"

func (e *Explainer) workloadChain(workload facts.Workload) diagnosis.Link {
	link := diagnosis.Link{Summary: fmt.Sprintf("%d of %d pods", workload.Present, max(workload.Wanted, 0))}
	var pods []*corev1.Pod
	if workload.HasVolumes {
		pods = e.check.PodsOfWorkload(workload)
	}
	for _, pod := range pods {
		if stillMatters(pod) {
			link.Links = append(link.Links, e.podChain(pod))
		}
	}
	link.Finding = e.check.Workload(workload, pods)
	if workload.LacksPods() {
		link.Links = append(link.Links, e.deletedClaimsOfNextPod(workload, pods)...)
	}
	return link
}

// stillMatters is false for a pod that has run and ended.
func stillMatters(pod *corev1.Pod) bool {
	return !volume.Ended(pod) || pod.DeletionTimestamp != nil || check.WasRejected(pod)
}

// deletedClaimsOfNextPod returns the Terminating claims that keep a missing pod from being created.
func (e *Explainer) deletedClaimsOfNextPod(workload facts.Workload, pods []*corev1.Pod) (links []diagnosis.Link) {
	names, ordinal := slices.Clone(workload.Claims), workload.FirstOrdinal
	hasOrdinal := func(pod *corev1.Pod) bool { return pod.Name == fmt.Sprint(workload.Name, "-", ordinal) }
	for slices.ContainsFunc(pods, hasOrdinal) {
		ordinal++
	}
	for _, template := range workload.ClaimTemplates {
		names = append(names, volume.ReplicaClaimName(template, workload.Name, ordinal))
	}
	for _, name := range names {
		if claim := e.Claims.Get(workload.Namespace, name); claim != nil && claim.DeletionTimestamp != nil {
			links = append(links, e.claimChain(claim, nil))
		}
	}
	return links
}

func (e *Explainer) podChain(pod *corev1.Pod) diagnosis.Link {
	link := diagnosis.Link{Summary: phaseOf(pod, pod.Status.Phase) + ", not scheduled"}
	if pod.Spec.NodeName != "" {
		link.Summary = phaseOf(pod, pod.Status.Phase) + ", on node " + pod.Spec.NodeName
	}
	if pod.DeletionTimestamp == nil && !volume.Ended(pod) {
		e.addVolumes(&link, pod)
	}
	link.Finding = e.check.Pod(pod, link.Worst())
	// A silent kubelet starts and stops nothing, with any kind of volume.
	node := e.Nodes.Get("", pod.Spec.NodeName)
	if node != nil && !volume.Ready(node) && !check.Runs(pod) && (!volume.Ended(pod) || pod.DeletionTimestamp != nil) {
		if silent := e.nodeLink(node.Name, node); link.Worst().Object != silent.Object {
			link.Links = append(link.Links, silent)
		}
	}
	return link
}

func (e *Explainer) addVolumes(link *diagnosis.Link, pod *corev1.Pod) {
	uses := e.Uses(pod)
	if total := len(uses); total > maxLinks {
		uses = slices.DeleteFunc(slices.Clone(uses), func(use cache.Use) bool { return !e.check.IsNotInPlace(use) })
		uses = uses[:min(len(uses), maxLinks)]
		link.Summary += fmt.Sprintf(", with %d volumes, of which %d that are not in place are shown", total, len(uses))
	}
	for _, use := range uses {
		below := e.useChain(use)
		if !check.Runs(pod) && e.check.IsNotInPlace(use) {
			backdate(&below, check.TroubleSince(pod))
		}
		link.Links = append(link.Links, below)
	}
}

// backdate makes the age of stuck links run from when their pod began to wait. A link's own clock starts again with
// each step, such as a detach that follows a wait for the node.
func backdate(link *diagnosis.Link, since time.Time) {
	if link.State == diagnosis.Stuck && (link.Since.IsZero() || since.Before(link.Since)) {
		link.Since = since
	}
	for i := range link.Links {
		backdate(&link.Links[i], since)
	}
}

func (e *Explainer) useChain(use cache.Use) diagnosis.Link {
	pods := []*corev1.Pod{use.Pod}
	switch {
	case use.Claim != nil:
		return e.claimChain(use.Claim, pods)
	case use.ClaimName != "":
		return diagnosis.Link{Finding: e.check.MissingClaim(use), Summary: missing}
	default:
		inline := diagnosis.Object{Kind: diagnosis.Volume, Name: use.Source.Name}
		return diagnosis.Link{
			Finding: diagnosis.Finding{Object: inline, State: diagnosis.Fine},
			Summary: "inline in the pod" + summarizeDisk(use.Disk), Links: e.diskChains(use.Disk, pods),
		}
	}
}

// withPods adds the pods that fare worse than the chain: a disk that is in place is no use to a pod that cannot mount
// it.
func (e *Explainer) withPods(link diagnosis.Link, pods []*corev1.Pod) diagnosis.Link {
	for _, pod := range check.SortedByName(pods) {
		link = withWorse(link, e.podChain(pod))
	}
	return link
}

func withWorse(link, other diagnosis.Link) diagnosis.Link {
	if state := other.Worst().State; state.Worse(diagnosis.Idle) && state.Worse(link.Worst().State) {
		link.Links = append(link.Links, other)
	}
	return link
}

// phaseOf is the phase as kubectl shows it.
func phaseOf[P ~string](obj cache.Object, phase P) string {
	if obj.GetDeletionTimestamp() != nil {
		return "Terminating"
	}
	return string(phase)
}
