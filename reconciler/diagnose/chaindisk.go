package diagnose

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/attachdetach"
	"moorage.dev/moorage/reconciler/diagnose/check"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

func summarizeDisk(disk volume.Disk) string {
	if disk.IsZero() {
		return ""
	}
	return fmt.Sprintf(", disk %s of %s", disk, disk.Driver)
}

// diskChains returns a disk's attachments, and then those that these pods still lack.
func (e *Explainer) diskChains(disk volume.Disk, pods []*corev1.Pod) (links []diagnosis.Link) {
	if disk.IsZero() || e.Limited {
		return nil
	}
	s := e.check.Disk(disk)
	requests := slices.DeleteFunc(slices.Clone(s.Requests),
		func(request attachdetach.PodRequest) bool { return !slices.Contains(pods, request.Pod) })
	for _, a := range s.Attachments {
		if len(requests) > 0 && a.Superfluous() {
			continue // The kubelet does not wait for it.
		}
		// Another node's share of a disk is no concern of a pod that has its own.
		if len(requests) == 0 || !volume.MultiAttach(requests[0].Volume) || slices.ContainsFunc(requests, a.IsFor) {
			links = append(links, e.attachmentChain(s, a))
		}
	}
	for _, request := range requests {
		serves := func(a attachdetach.Attachment) bool { return a.IsFor(request) && a.DeletionTimestamp == nil }
		if s.NeedsAttach && !slices.ContainsFunc(s.Attachments, serves) {
			links = append(links, diagnosis.Link{
				Finding: e.check.Request(s, request),
				Summary: fmt.Sprintf("not created yet, for pod %s on node %s", request.Pod.Name, request.Node.Name),
			})
		}
	}
	return links
}

func (e *Explainer) attachmentChain(s attachdetach.DiskSnapshot, a attachdetach.Attachment) diagnosis.Link {
	progress := "attaching to"
	if a.DeletionTimestamp != nil {
		progress = "detaching from"
	} else if a.Status.Attached {
		progress = "attached to"
	}
	return showUnder(diagnosis.ObjectOf(diagnosis.Attachment, a), diagnosis.Link{
		Finding: e.check.Attachment(s, a), Summary: fmt.Sprintf("disk %s %s node %s", a.Disk, progress, a.Spec.NodeName),
		Links: []diagnosis.Link{e.nodeLink(a.Spec.NodeName, a.Node)},
	})
}

// chainOfAttachment is for a question that does not start from the attachment's volume, so it names the claim and pods.
func (e *Explainer) chainOfAttachment(va *storagev1.VolumeAttachment) diagnosis.Link {
	s := e.check.Disk(e.DiskOf(va))
	i := slices.IndexFunc(s.Attachments, func(a attachdetach.Attachment) bool { return a.Name == va.Name })
	if i < 0 {
		return diagnosis.Link{
			Finding: e.check.Attachment(attachdetach.DiskSnapshot{}, check.Unidentified(va)), Summary: "of an unknown disk",
		}
	}
	a := s.Attachments[i]
	link := e.attachmentChain(s, a)
	if a.Volume != nil && a.Volume.Spec.ClaimRef != nil {
		link.Summary += fmt.Sprintf(", for claim %s/%s", a.Volume.Spec.ClaimRef.Namespace, a.Volume.Spec.ClaimRef.Name)
	}
	var pods []string
	for _, request := range s.Requests {
		if a.IsFor(request) {
			pods = append(pods, request.Pod.Name)
		}
	}
	if len(pods) > 0 {
		link.Summary += ", used by pod " + terminal.AbbreviateList(pods)
	}
	return link
}

func (e *Explainer) nodeLink(name string, node *corev1.Node) diagnosis.Link {
	return diagnosis.Link{Finding: e.check.Node(name, node), Summary: summarizeNode(node)}
}

func summarizeNode(node *corev1.Node) string {
	if node == nil {
		return "gone, or replaced by another machine"
	}
	summary := "Ready"
	if !volume.Ready(node) {
		summary = "not Ready"
	}
	if node.Spec.Unschedulable {
		summary += ", cordoned"
	}
	if zone := volume.NodeZone(node); zone != "" {
		summary += ", in " + string(zone)
	}
	return summary
}

// nodeChain lists a node's attachments, and then its pods that are held up.
func (e *Explainer) nodeChain(name string) diagnosis.Link {
	link := diagnosis.Link{Finding: e.check.WholeNode(name), Summary: summarizeNode(e.Nodes.Get("", name))}
	for _, va := range check.SortedByName(e.AttachmentsOn(name)) {
		link.Links = append(link.Links, e.chainOfAttachment(va))
	}
	for _, pod := range check.SortedByName(e.PodsOn(name)) {
		if stillMatters(pod) && (!check.Runs(pod) || e.check.LostMount(pod) != nil) {
			link.Links = append(link.Links, e.podChain(pod))
		}
	}
	hoistFindingsOn(&link, &link)
	// What a dead node holds up is stuck because of the node, so the node's own finding is the verdict.
	if node := e.Nodes.Get("", name); link.State == diagnosis.Stuck && node != nil && !volume.Ready(node) {
		demote(link.Links)
	}
	return link
}

// hoistFindingsOn removes the links that lead back to the root's object. The root takes the finding of a worse one.
func hoistFindingsOn(root, link *diagnosis.Link) {
	link.Links = slices.DeleteFunc(link.Links, func(below diagnosis.Link) bool {
		if below.Object == root.Object && below.State.Worse(diagnosis.Idle) && below.State.Worse(root.State) {
			root.Finding = below.Finding
		}
		return below.Object == root.Object
	})
	for i := range link.Links {
		hoistFindingsOn(root, &link.Links[i])
	}
}

func demote(links []diagnosis.Link) {
	for i := range links {
		if link := &links[i]; link.State == diagnosis.Stuck {
			link.Finding = diagnosis.Finding{
				Object: link.Object, State: diagnosis.Waiting, Reason: link.Reason, Cause: link.Cause, Since: link.Since,
			}
		}
		demote(links[i].Links)
	}
}

// chainOfDiskID finds a disk by any object that names it.
func (e *Explainer) chainOfDiskID(subject diagnosis.Object) (diagnosis.Link, bool) {
	matches := func(disk volume.Disk) bool {
		return !disk.IsZero() && strings.EqualFold(disk.Canonical().Handle, subject.Name)
	}
	link := diagnosis.Link{
		Finding: diagnosis.Finding{Object: subject, State: diagnosis.Fine, Cause: "this cluster uses disk " + subject.Name},
		Summary: "in this cluster",
	}
	for _, pv := range check.SortedByName(e.Volumes.List()) {
		if matches(volume.DiskOf(pv)) {
			link.Links = append(link.Links, e.volumeChainWithUsers(pv))
		}
	}
	for _, pod := range e.Pods.List() {
		if slices.ContainsFunc(e.Uses(pod), func(use cache.Use) bool { return use.ClaimName == "" && matches(use.Disk) }) {
			link.Links = append(link.Links, e.podChain(pod))
		}
	}
	for _, va := range e.Attachments.List() {
		if len(link.Links) == 0 && matches(e.DiskOf(va)) {
			link.Links = append(link.Links, e.chainOfAttachment(va))
		}
	}
	if len(link.Links) > 0 {
		return link, true
	}
	return e.orphanLink(subject)
}

func (e *Explainer) orphanLink(subject diagnosis.Object) (diagnosis.Link, bool) {
	if e.Drift == nil {
		return diagnosis.Link{}, false
	}
	for _, orphan := range e.Drift.Orphans {
		if !strings.EqualFold(string(orphan.Disk), subject.Name) {
			continue
		}
		return diagnosis.Link{
			Summary: fmt.Sprintf("%dGi, in %s, %s old", orphan.SizeGiB, orphan.Zone, terminal.Age(orphan.Created, e.Now)),
			Finding: diagnosis.Finding{
				Object: subject, State: diagnosis.Idle,
				Cause: fmt.Sprintf("disk %s has this cluster's tags and the name %q, but no volume names it. "+
					"It may be a copy that a backup tool made", orphan.Disk, orphan.Name),
				Action: "If nobody needs the disk, delete it in the cloud. To use it, or to see what is on it, choose a claim " +
					"name, and replace --block with --fs-type if you know the filesystem: moorage adopt " +
					terminal.ShellWord(string(orphan.Disk)) + " --to NAMESPACE/CLAIM --block",
			},
		}, true
	}
	return diagnosis.Link{}, false
}
