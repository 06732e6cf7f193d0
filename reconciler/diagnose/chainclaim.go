package diagnose

import (
	"fmt"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/internal/volumesnapshot"
	"moorage.dev/moorage/reconciler/diagnose/check"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

// maxSources limits a line of clones of clones.
const maxSources = 4

// chainOfClaimName also finds a claim that does not exist, if it is being moved or its data is kept.
func (e *Explainer) chainOfClaimName(subject diagnosis.Object) (diagnosis.Link, bool) {
	pods := e.PodsNaming(subject.Namespace, subject.Name)
	if claim := e.Claims.Get(subject.Namespace, subject.Name); claim != nil {
		return e.withPods(e.claimChain(claim, pods), pods), true
	}
	switch found := e.check.AbsentClaim(subject); {
	case found.State == diagnosis.Fine:
		return diagnosis.Link{}, false
	case found.Reason == reason.DataKept.Name:
		return e.withPods(diagnosis.Link{Finding: found, Summary: "deleted"}, pods), true
	default:
		return showUnder(subject, diagnosis.Link{Finding: found, Summary: "being moved"}), true
	}
}

// showUnder keeps a link about its own object. A finding about another object, such as a Lease, becomes a link below
// it.
func showUnder(object diagnosis.Object, link diagnosis.Link) diagnosis.Link {
	if link.Object == object {
		return link
	}
	other := link.Finding
	link.Finding = diagnosis.Finding{Object: object, State: diagnosis.Waiting, Reason: other.Reason, Since: other.Since}
	for i := range link.Links {
		if link.Links[i].Object == other.Object {
			if !link.Links[i].State.Worse(other.State) {
				link.Links[i].Finding = other
			}
			return link
		}
	}
	link.Links = append(link.Links, diagnosis.Link{Finding: other})
	return link
}

// claimChain follows a claim to its data source, or to the nodes of these pods.
func (e *Explainer) claimChain(claim *corev1.PersistentVolumeClaim, pods []*corev1.Pod) diagnosis.Link {
	link := diagnosis.Link{
		Summary: fmt.Sprintf("%s, %s", phaseOf(claim, claim.Status.Phase), claim.Spec.Resources.Requests.Storage()),
	}
	if class := volume.ClassOf(claim); class != "" {
		link.Summary += ", class " + class
	}
	source := e.sourceChain(claim)
	link.Finding = e.check.Claim(claim, source.Finding)
	switch pv := e.Volumes.Get("", claim.Spec.VolumeName); {
	case pv != nil:
		link.Links = []diagnosis.Link{e.volumeChain(pv, pods)}
	case link.Reason == reason.WaitForReclaim.Name:
		if returning := e.check.ReturningVolume(claim); returning != nil {
			link.Links = []diagnosis.Link{e.volumeChain(returning, nil)}
		}
	case link.Reason == reason.WaitingForDataSource.Name && link.State == diagnosis.Waiting && source.State != "":
		link.Links = []diagnosis.Link{source}
	}
	return showUnder(diagnosis.ObjectOf(diagnosis.Claim, claim), link)
}

// sourceChain is zero unless a claim is still to be copied from something that exists.
func (e *Explainer) sourceChain(claim *corev1.PersistentVolumeClaim) diagnosis.Link {
	if claim.Spec.VolumeName != "" || e.following[claim.UID] || len(e.following) >= maxSources {
		return diagnosis.Link{}
	}
	e.following[claim.UID] = true
	defer delete(e.following, claim.UID)
	if name := check.RestoredFrom(claim); name != "" {
		if snapshot := e.check.FindSnapshot(claim.Namespace, name); snapshot != nil {
			return e.snapshotChain(snapshot)
		}
	} else if original := e.Claims.Get(claim.Namespace, volume.ClonedClaim(claim)); original != nil {
		return e.claimChain(original, nil)
	}
	return diagnosis.Link{}
}

func (e *Explainer) snapshotChain(s *snapshotv1.VolumeSnapshot) diagnosis.Link {
	link := diagnosis.Link{Summary: phaseOf(s, "not ready")}
	source := e.Claims.Get(s.Namespace, volumesnapshot.SourceClaim(s))
	switch {
	case s.DeletionTimestamp != nil:
	case volumesnapshot.Ready(s):
		link.Summary = "ready"
	case volumesnapshot.ContentName(s) == "" && source != nil && source.Spec.VolumeName == "":
		link.Links = []diagnosis.Link{e.claimChain(source, nil)}
	}
	if name := volumesnapshot.SourceClaim(s); name != "" {
		link.Summary += ", of claim " + name
	}
	link.Finding = e.check.Snapshot(s, link.Worst())
	return link
}

func (e *Explainer) volumeChain(pv *corev1.PersistentVolume, pods []*corev1.Pod) diagnosis.Link {
	disk := volume.DiskOf(pv)
	link := diagnosis.Link{
		Finding: e.check.Volume(pv), Summary: phaseOf(pv, pv.Status.Phase) + summarizeDisk(disk),
		Links: e.diskChains(disk, pods),
	}
	for i := range link.Links {
		if volume.Released(pv) && link.State == diagnosis.Stuck && link.Links[i].Reason == reason.StillMounted.Name {
			link.Links[i].State = diagnosis.Waiting // The volume's own finding names the pod that keeps it mounted.
		}
	}
	if zones := e.Settings.ZoneMap.Zones(pv); zones != nil {
		link.Summary += fmt.Sprintf(", in %s", zones)
	}
	if ref := pv.Spec.ClaimRef; ref != nil {
		link.Summary += fmt.Sprintf(", for claim %s/%s", ref.Namespace, ref.Name)
	}
	return link
}

// volumeChainWithUsers adds what holds up the volume's claim, or that claim's pods.
func (e *Explainer) volumeChainWithUsers(pv *corev1.PersistentVolume) diagnosis.Link {
	pods := e.check.PodsOf(pv)
	link := e.volumeChain(pv, pods)
	if ref := pv.Spec.ClaimRef; ref != nil && volume.Paired(e.Claims.Get(ref.Namespace, ref.Name), pv) {
		claim := e.claimChain(e.Claims.Get(ref.Namespace, ref.Name), nil)
		claim.Links = nil // They lead back to this volume.
		link = withWorse(link, claim)
	}
	return e.withPods(link, pods)
}
