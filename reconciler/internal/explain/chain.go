package explain

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cli/diagnosis"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/reconcile"
	"moorage.dev/moorage/internal/state"
	"moorage.dev/moorage/internal/volume"
)

// Explain draws the chain of a pod, a claim, a volume or a node.
func (w *Explainer) Explain(subject diagnosis.Object) (diagnosis.Report, error) {
	chain, found := w.chain(subject)
	if !found && subject.Kind.Namespaced() {
		return diagnosis.Report{}, fmt.Errorf("there is no %s in namespace %q. Name another with -n", subject, subject.Namespace)
	}
	if !found {
		return diagnosis.Report{}, fmt.Errorf("there is no %s", subject)
	}
	return diagnosis.Report{Subject: subject, At: w.Now, Verdict: chain.Worst(), Chain: chain, Notes: w.notes()}, nil
}

func (w *Explainer) chain(subject diagnosis.Object) (diagnosis.Link, bool) {
	switch subject.Kind {
	case diagnosis.Pod:
		if pod := w.Pods.Get(subject.Namespace, subject.Name); pod != nil {
			return w.podChain(pod), true
		}
	case diagnosis.Claim:
		if claim := w.Claims.Get(subject.Namespace, subject.Name); claim != nil {
			return w.claimChain(claim, w.PodsNaming(claim.Namespace, claim.Name)), true
		}
	case diagnosis.Volume:
		if pv := w.Volumes.Get("", subject.Name); pv != nil {
			return w.volumeChain(pv, w.podsOf(pv)), true
		}
	case diagnosis.Node:
		// A Node that is gone can still hold disks.
		return w.nodeChain(subject.Name), w.Nodes.Get("", subject.Name) != nil || len(w.AttachmentsOn(subject.Name)) > 0
	}
	return diagnosis.Link{}, false
}

func (w *Explainer) podChain(pod *corev1.Pod) diagnosis.Link {
	link := diagnosis.Link{Summary: phaseOf(pod, pod.Status.Phase) + ", not scheduled"}
	if pod.Spec.NodeName != "" {
		link.Summary = phaseOf(pod, pod.Status.Phase) + ", on node " + pod.Spec.NodeName
	}
	uses := w.Uses(pod)
	if volume.Ended(pod) {
		link.Finding = idle(named(diagnosis.Pod, pod), "it has finished, and needs its volumes no more")
		return link
	}
	for _, use := range uses {
		link.Links = append(link.Links, w.useChain(use))
	}
	link.Finding = w.podFinding(pod, uses, link.Worst())
	return link
}

func (w *Explainer) useChain(use state.Use) diagnosis.Link {
	pods := []*corev1.Pod{use.Pod}
	switch {
	case use.Claim != nil:
		return w.claimChain(use.Claim, pods)
	case use.ClaimName != "":
		return diagnosis.Link{Finding: w.missingClaim(use), Summary: "missing"}
	default:
		inline := diagnosis.Object{Kind: diagnosis.Volume, Name: use.Source.Name}
		return diagnosis.Link{Finding: fine(inline, ""), Summary: "written into the pod" + diskSummary(use.Disk), Links: w.diskChains(use.Disk, pods)}
	}
}

// claimChain follows a claim to the nodes of these pods.
func (w *Explainer) claimChain(claim *corev1.PersistentVolumeClaim, pods []*corev1.Pod) diagnosis.Link {
	link := diagnosis.Link{
		Finding: w.claimFinding(claim),
		Summary: fmt.Sprintf("%s, %s", phaseOf(claim, claim.Status.Phase), claim.Spec.Resources.Requests.Storage()),
	}
	if class := volume.ClassOf(claim); class != "" {
		link.Summary += ", class " + class
	}
	if pv := w.Volumes.Get("", claim.Spec.VolumeName); pv != nil {
		link.Links = append(link.Links, w.volumeChain(pv, pods))
	} else if link.Reason == reason.WaitForReclaim.Name {
		link.Links = append(link.Links, w.volumeChain(w.binder.Gather(state.RefOf(claim), reconcile.Pass{}).Match.Returning, nil))
	}
	return link
}

func (w *Explainer) volumeChain(pv *corev1.PersistentVolume, pods []*corev1.Pod) diagnosis.Link {
	disk := volume.DiskOf(pv)
	link := diagnosis.Link{Finding: w.volumeFinding(pv), Summary: phaseOf(pv, pv.Status.Phase) + diskSummary(disk), Links: w.diskChains(disk, pods)}
	for i := range link.Links {
		if below := &link.Links[i]; volume.Released(pv) && link.State == diagnosis.Stuck && below.Reason == reason.StillMounted.Name {
			below.State = diagnosis.Waiting // The volume's own finding names the pod that keeps it mounted.
		}
	}
	if zones := w.settings.ZoneMap.Zones(pv); zones != nil {
		link.Summary += fmt.Sprintf(", in %s", zones)
	}
	if ref := pv.Spec.ClaimRef; ref != nil {
		link.Summary += fmt.Sprintf(", for claim %s/%s", ref.Namespace, ref.Name)
	}
	return link
}

func diskSummary(disk volume.Disk) string {
	if disk.IsZero() {
		return ""
	}
	return fmt.Sprintf(", disk %s of %s", disk, disk.Driver)
}

func (w *Explainer) podsOf(pv *corev1.PersistentVolume) []*corev1.Pod {
	if ref := pv.Spec.ClaimRef; ref != nil {
		return w.PodsNaming(ref.Namespace, ref.Name)
	}
	return nil
}

// nodeChain lists a node's attachments, and then its pods that have not started.
func (w *Explainer) nodeChain(name string) diagnosis.Link {
	link := w.nodeLink(name, w.Nodes.Get("", name))
	if len(w.AttachmentsOn(name)) == 0 {
		link.Finding = idle(link.Object, "no disk is attached to it")
	}
	for _, va := range w.AttachmentsOn(name) {
		found := w.attachmentLink(va)
		for _, node := range found.Links {
			link.Finding = worse(link.Finding, node.Finding)
		}
		found.Links = nil
		link.Links = append(link.Links, found)
	}
	for _, pod := range slices.DeleteFunc(w.PodsOn(name), func(pod *corev1.Pod) bool { return pod.Status.Phase != corev1.PodPending }) {
		link.Links = append(link.Links, w.podChain(pod))
	}
	return link
}
