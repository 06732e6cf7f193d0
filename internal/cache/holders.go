package cache

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
)

// Holder is an object that may still use a volume's data.
type Holder struct {
	Ref Ref
	// Why is a clause such as `pod "shop/db-0" on node "n1" has not finished`.
	Why string
	// Fix says what a person should do. It is empty for a holder that normally goes away by itself.
	Fix string
}

// Holders lists the objects that prevent one volume from being erased, deleted or given to another claim (P2).
type Holders []Holder

// holdersNamed is how many holders a message names.
const holdersNamed = 3

// Cause names the first few holders.
func (h Holders) Cause() string {
	var clauses []string
	for _, holder := range h[:min(len(h), holdersNamed)] {
		clauses = append(clauses, holder.Why)
	}
	if len(h) > holdersNamed {
		clauses = append(clauses, fmt.Sprintf("and %d more", len(h)-holdersNamed))
	}
	return strings.Join(clauses, "; ")
}

// Fix returns the first instruction for one of the holders that Cause names, or "".
func (h Holders) Fix() string {
	for _, holder := range h[:min(len(h), holdersNamed)] {
		if holder.Fix != "" {
			return holder.Fix
		}
	}
	return ""
}

// String returns Cause followed by Fix.
func (h Holders) String() string {
	if fix := h.Fix(); fix != "" {
		return h.Cause() + ". " + fix
	}
	return h.Cause()
}

// HoldersOf returns the objects that may still use the data of a PV whose claim is believed to be deleted. An empty
// result proves that the PV is unused only if HolderReads also returns nothing.
func (c *Cluster) HoldersOf(pv *corev1.PersistentVolume) Holders {
	holders := c.usersOf(pv)
	disks := []volume.Disk{volume.DiskOf(pv).Canonical()}
	for _, twin := range c.TwinsOf(pv) {
		for _, holder := range c.usersOf(twin) {
			holder.Why += fmt.Sprintf(" (its volume %q names the same disk)", twin.Name)
			holders = append(holders, holder)
		}
		disks = append(disks, volume.DiskOf(twin).Canonical())
	}
	for _, disk := range slices.Compact(append(disks, volume.CloudDisksIn(pv)...)) {
		if !disk.IsZero() {
			holders = append(holders, c.diskHolders(disk)...)
		}
	}
	for _, va := range c.AttachmentsNaming(pv.Name) {
		holders = append(holders, attachmentHolder(va.Name, va.Spec.NodeName))
	}
	seen := map[Ref]bool{}
	return slices.DeleteFunc(holders, func(h Holder) bool {
		again := seen[h.Ref]
		seen[h.Ref] = true
		return again
	})
}

// HolderReads returns the live reads that must still be made, in this order, before an empty HoldersOf can be trusted.
// The order is the claim, then pods, then VolumeAttachments, because no new pod can mount the volume once the claim is
// deleted. Nodes are not listed: a kubelet reports a disk in use only for a pod that is, or was, in the list of pods.
func (c *Cluster) HolderReads(pv *corev1.PersistentVolume, live Live) []Ref {
	var reads []Ref
	if ref := pv.Spec.ClaimRef; ref != nil && ref.Name != "" && ref.Namespace != "" {
		if _, confirmed := c.Claims.Confirmed(live, ref.Namespace, ref.Name); !confirmed {
			reads = append(reads, Ref{Kind: Claim, Namespace: ref.Namespace, Name: ref.Name})
		}
		if len(reads) > 0 || !live.Listed(Pod, ref.Namespace) {
			reads = append(reads, Ref{Kind: Pod, Namespace: ref.Namespace})
		}
	}
	if c.NeedsAttach(volume.DiskOf(pv).Driver) && (len(reads) > 0 || !live.Listed(Attachment, "")) {
		reads = append(reads, Ref{Kind: Attachment})
	}
	return reads
}

// ClaimsStillNaming returns the claims whose volumeName is a released PV, or another PV of the same disk, and for which
// counts returns true. Such a claim is not the claim in the PV's claimRef, but it can be a copy of that claim from an
// export or a backup.
func (c *Cluster) ClaimsStillNaming(
	pv *corev1.PersistentVolume, counts func(*corev1.PersistentVolumeClaim) bool,
) (holders Holders) {
	for _, named := range append(c.TwinsOf(pv), pv) {
		for _, claim := range c.ClaimsNaming(named.Name) {
			if volume.Paired(claim, named) || !counts(claim) {
				continue
			}
			why := fmt.Sprintf("claim %q names volume %q", keyOf(claim), named.Name)
			fix := fmt.Sprintf("If nobody needs the data, delete claim %q", keyOf(claim))
			if volume.StaleClaimRef(named, claim) {
				fix += ". " + volume.HowToRejoin(named, claim)
			}
			holders = append(holders, Holder{Ref: RefOf(claim), Why: why, Fix: fix})
		}
	}
	return holders
}

// usersOf returns the claim that a PV's claimRef names by UID, and the pods that may have mounted the PV through that
// claim.
func (c *Cluster) usersOf(pv *corev1.PersistentVolume) Holders {
	ref := pv.Spec.ClaimRef
	if ref == nil {
		return nil
	}
	var holders Holders
	successor := c.Claims.Get(ref.Namespace, ref.Name)
	if successor != nil && successor.UID == ref.UID {
		if name := successor.Spec.VolumeName; name != "" && name != pv.Name {
			return nil // The claim is bound to another PV. volumeName is immutable, so the claim never used this PV.
		}
		why := fmt.Sprintf("claim %q still exists", keyOf(successor))
		holders = append(holders, Holder{Ref: RefOf(successor), Why: why})
		successor = nil
	}
	for _, pod := range c.PodsNaming(ref.Namespace, ref.Name) {
		if mayMount(pod) && !c.usesSuccessor(pod, successor, pv) {
			holder := podHolder(pod)
			if successor != nil && successor.CreationTimestamp.Equal(&pod.CreationTimestamp) {
				holder.Why += ". The pod was created in the same second as a new claim of the same name, " +
					"so it may have mounted either volume"
				holder.Fix = fmt.Sprintf("Delete the pod: kubectl delete pod %s -n %s",
					terminal.ShellWord(pod.Name), terminal.ShellWord(pod.Namespace))
			}
			holders = append(holders, holder)
		}
	}
	return holders
}

// usesSuccessor reports whether a pod was created after successor, a newer claim with the same name as the PV's claim.
// Such a pod never used the old claim.
func (c *Cluster) usesSuccessor(
	pod *corev1.Pod, successor *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume,
) bool {
	if successor == nil {
		return false
	}
	if order := pod.CreationTimestamp.Compare(successor.CreationTimestamp.Time); order != 0 {
		return order > 0
	}
	// Timestamps have a resolution of one second, and a StatefulSet creates a claim and its pod within one second. Such a
	// pod uses the successor if the PV was released before the pod was created.
	released := pv.Status.LastPhaseTransitionTime
	if pv.Status.Phase == corev1.VolumeReleased && released != nil && released.Before(&pod.CreationTimestamp) {
		return true
	}
	return successor.Spec.VolumeName != "" && successor.Spec.VolumeName != pv.Name && c.ShowsItsUsers(pv)
}

// ShowsItsUsers reports whether a pod that has mounted a PV has a VolumeAttachment for it. Without one, nothing tells
// which PV a pod got through a claim's name.
func (c *Cluster) ShowsItsUsers(pv *corev1.PersistentVolume) bool {
	return c.NeedsAttach(volume.DiskOf(pv).Driver) && !IsDirectory(pv)
}

// diskHolders returns the pods that name a disk inline, the disk's VolumeAttachments, and the nodes that report the
// disk in use.
func (c *Cluster) diskHolders(disk volume.Disk) Holders {
	var holders Holders
	for _, pod := range c.Pods.by(byDisk, diskKey(disk)) {
		if mayMount(pod) {
			holders = append(holders, podHolder(pod))
		}
	}
	for _, va := range c.AttachmentsOf(disk) {
		holders = append(holders, attachmentHolder(va.Name, va.Spec.NodeName))
	}
	isDisk := func(name corev1.UniqueVolumeName) bool {
		return volume.ParseUniqueName(name).Canonical() == disk.Canonical()
	}
	for _, node := range c.NodesNaming(disk) {
		if slices.ContainsFunc(node.Status.VolumesInUse, isDisk) {
			why := fmt.Sprintf("node %q reports the disk in use", node.Name)
			holders = append(holders, Holder{Ref: RefOf(node), Why: why})
		}
	}
	return holders
}

// mayMount reports whether a pod may have its volumes mounted. It ignores the container states of a pod that is being
// deleted gracefully, because the kubelet may not have reported yet that the containers started.
func mayMount(pod *corev1.Pod) bool {
	return pod.Spec.NodeName != "" && !volume.Ended(pod) &&
		(!volume.Finished(pod) || ptr.Deref(pod.DeletionGracePeriodSeconds, 0) > 0)
}

func podHolder(pod *corev1.Pod) Holder {
	why := fmt.Sprintf("pod %q on node %q has not finished", keyOf(pod), pod.Spec.NodeName)
	return Holder{Ref: RefOf(pod), Why: why}
}

func attachmentHolder(name, node string) Holder {
	why := fmt.Sprintf("the disk is attached to node %q (VolumeAttachment %s)", node, name)
	return Holder{Ref: Ref{Kind: Attachment, Name: name}, Why: why}
}

// VolumesHeldBy returns the PVs for which an object may be a Holder. A controller wakes those PVs when the object
// changes.
func (c *Cluster) VolumesHeldBy(obj Object) []*corev1.PersistentVolume {
	var (
		volumes []*corev1.PersistentVolume
		disks   []volume.Disk
	)
	switch o := obj.(type) {
	case *corev1.PersistentVolume:
		volumes = append(volumes, o)
	case *corev1.PersistentVolumeClaim:
		volumes = c.VolumesNaming(o.Namespace, o.Name)
		if named := c.Volumes.Get("", o.Spec.VolumeName); named != nil {
			volumes = append(volumes, named)
		}
	case *corev1.Pod:
		named := volumesOf(o)
		disks = slices.Collect(maps.Keys(named.byDisk))
		for claim := range named.byClaim {
			volumes = append(volumes, c.VolumesNaming(o.Namespace, claim)...)
		}
	case *corev1.Node:
		disks = volume.NamedBy(o)
	case *storagev1.VolumeAttachment:
		disks = append(disks, c.DiskOf(o))
		for _, name := range attachmentVolumeKeys(o) {
			if pv := c.Volumes.Get("", name); pv != nil {
				volumes = append(volumes, pv)
			}
		}
	}
	for _, disk := range disks {
		volumes = append(volumes, c.VolumesWithID(disk)...)
	}
	// Look up the twins of only one PV for each disk, so that many PVs of one disk cost linear time.
	asked := map[volume.Disk]bool{}
	for _, pv := range slices.Clone(volumes) {
		if disk := volume.DiskOf(pv); disk.IsZero() || !asked[disk] {
			volumes, asked[disk] = append(volumes, c.TwinsOf(pv)...), true
		}
	}
	return distinct(volumes)
}
