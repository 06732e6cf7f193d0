package cloudsync

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/drift"
	"moorage.dev/moorage/internal/volume"
)

// maxName limits the length of a handle or a tag that is copied into the report.
const maxName = 128

// comparison is the differences between one inventory and the cluster. Any difference may be caused by a stale read, or
// by an operation in progress.
type comparison struct {
	traits   *cloud.Traits
	findings []drift.Finding
	orphans  []drift.Orphan
	// suspect are the disks whose VolumeAttachments may need correcting.
	suspect []volume.Disk
}

// listKnownDisks lists the disks that the cluster has a PV or a VolumeAttachment for.
func listKnownDisks(c *cache.Cluster, driver cloud.Driver) []cloud.DiskID {
	ids := map[cloud.DiskID]bool{}
	note := func(disk volume.Disk) {
		if disk.Driver == driver {
			ids[disk.CloudID()] = true
		}
	}
	for _, pv := range c.Volumes.List() {
		note(volume.DiskOf(pv))
	}
	for _, va := range c.Attachments.List() {
		note(c.DiskOf(va))
	}
	return slices.Sorted(maps.Keys(ids))
}

func compare(c *cache.Cluster, traits *cloud.Traits, seen inventory, repairs bool) comparison {
	driver, result := traits.Driver, comparison{traits: traits}
	for _, id := range seen.asked {
		disk := volume.Disk{Driver: driver, Handle: string(id)}
		volumes, attachments := c.VolumesOf(disk), c.AttachmentsOf(disk)
		if unsupported(c, traits, volumes, attachments) {
			continue
		}
		finding := drift.Finding{Disk: cloud.DiskID(clipName(string(id)))}
		if len(volumes) > 0 {
			finding.Volume = volumes[0].Name
		}
		actual, found := seen.disks[id]
		switch {
		case found:
			result.compareHolders(c, disk, finding, actual, attachments, repairs)
		case !seen.unread(id) &&
			(slices.ContainsFunc(volumes, needsDisk) || slices.ContainsFunc(attachments, expectsAttached)):
			finding.Kind = drift.Vanished
			why := reason.DiskVanished.Withf("the cloud does not list disk %q. "+
				"It was deleted, or is in a region or account that Moorage does not see", finding.Disk).
				WithFix("Look for disk %q in the cloud's audit log. If it was deleted, restore a snapshot of it into a new claim",
					finding.Disk)
			finding.Message, finding.Fix = why.Message, why.Fix
			result.findings = append(result.findings, finding)
		}
	}
	for _, id := range seen.tagged {
		disk, actual := volume.Disk{Driver: driver, Handle: string(id)}, seen.disks[id]
		var name string
		for _, tag := range traits.NameTags {
			name = cmp.Or(name, actual.Tags[tag])
		}
		if (name != "" || !traits.ClusterTagOnRootDisks) && actual.State != cloud.DiskDeleting &&
			len(c.VolumesWithID(disk))+len(c.AttachmentsOf(disk))+len(c.UsesOf(disk)) == 0 {
			namespace, claim := claimInTags(traits, actual.Tags)
			result.orphans = append(result.orphans, drift.Orphan{
				Disk: id, Name: clipName(name), Zone: actual.Zone, SizeGiB: actual.SizeGiB, Created: actual.Created.UTC(),
				ClaimNamespace: namespace, ClaimName: claim, Type: clipName(actual.Type), IOPS: actual.IOPS,
			})
		}
	}
	return result
}

// claimInTags returns the claim that a disk's tags name. Anybody in the account can write tags, so it skips a value
// that could not be a claim's.
func claimInTags(traits *cloud.Traits, tags map[string]string) (namespace, name string) {
	for _, keys := range traits.ClaimTags {
		namespace, name = tags[keys.Namespace], tags[keys.Name]
		if len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) == 0 {
			return namespace, name
		}
	}
	return "", ""
}

func (r *comparison) compareHolders(
	c *cache.Cluster, disk volume.Disk, base drift.Finding, actual cloud.Disk,
	attachments []*storagev1.VolumeAttachment, repairs bool,
) {
	accounted := map[cloud.InstanceID]bool{}
	for _, va := range attachments {
		name, instance := va.Spec.NodeName, machineOf(c, va)
		accounted[instance] = true
		if !expectsAttached(va) || instance == "" {
			continue
		}
		i := slices.IndexFunc(actual.Attachments, func(a cloud.Attachment) bool { return a.Instance == instance })
		if i < 0 || r.traits.MountsByDevice &&
			actual.Attachments[i].Device != va.Status.AttachmentMetadata[r.traits.DeviceKey] {
			r.suspect = append(r.suspect, disk)
		}
		if i < 0 {
			why := whyDetached(base.Disk, name, repairs)
			finding := base
			finding.Kind, finding.Node, finding.Instance = drift.Detached, name, cloud.InstanceID(clipName(string(instance)))
			finding.Message, finding.Fix = why.Message, why.Fix
			r.findings = append(r.findings, finding)
		}
	}
	for _, pv := range c.VolumesWithID(disk) {
		if volume.DiskOf(pv).Driver != disk.Driver && len(c.AttachmentsNaming(pv.Name)) > 0 {
			return // Another driver has attached the disk for a pod, so nobody must be told to detach it.
		}
	}
	for _, holder := range actual.Attachments {
		if !accounted[holder.Instance] && holder.State == cloud.Attached {
			finding := base
			finding.Kind, finding.Instance = drift.HeldOutside, holder.Instance
			why := reason.DiskHeldOutside.Withf("disk %s is attached to machine %s, which no VolumeAttachment accounts for. "+
				"Moorage never detaches such a disk", base.Disk, holder.Instance).
				WithFix("Unmount the disk on machine %s, and then detach it in the cloud", holder.Instance)
			finding.Message, finding.Fix = why.Message, why.Fix
			r.findings = append(r.findings, finding)
		}
	}
}

func whyDetached(disk cloud.DiskID, node string, repairs bool) reason.Reason {
	const detached = "disk %s was detached from node %q outside Kubernetes"
	if repairs {
		return reason.DiskDetachedOutside.Withf(detached+". Moorage attaches it again once it is free", disk, node).
			WithFix("Restart any pod on node %q that had the disk mounted", node)
	}
	return reason.DiskDetachedOutside.Withf(detached, disk, node).
		WithFix("Stop the pods that use the disk on node %q, and start them again once its VolumeAttachment is deleted. "+
			"With attach among its --duties, Moorage would attach the disk again automatically", node)
}

// unsupported reports whether only the stock driver can tell where a disk is.
func unsupported(
	c *cache.Cluster, traits *cloud.Traits, volumes []*corev1.PersistentVolume, attachments []*storagev1.VolumeAttachment,
) bool {
	unsupportedVolume := func(pv *corev1.PersistentVolume) bool { return traits.UnsupportedVolume(pv) != "" }
	unsupportedMachine := func(va *storagev1.VolumeAttachment) bool {
		return traits.Unsupported(nil, machineOf(c, va)) != ""
	}
	return slices.ContainsFunc(volumes, unsupportedVolume) || slices.ContainsFunc(attachments, unsupportedMachine)
}

func machineOf(c *cache.Cluster, va *storagev1.VolumeAttachment) cloud.InstanceID {
	name := va.Spec.NodeName
	registered := volume.InstanceOf(c.Nodes.Get("", name), c.CSINodes.Get("", name), cloud.Driver(va.Spec.Attacher))
	return cloud.InstanceID(strings.ToLower(cmp.Or(va.Annotations[volume.AnnInstance], string(registered))))
}

// needsDisk reports whether a PV's disk should exist. It is false if the disk is expected to be deleted.
func needsDisk(pv *corev1.PersistentVolume) bool {
	return pv.DeletionTimestamp == nil &&
		(pv.Status.Phase != corev1.VolumeReleased ||
			pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete)
}

// expectsAttached reports whether the cluster relies on the disk being on the VolumeAttachment's machine.
func expectsAttached(va *storagev1.VolumeAttachment) bool {
	return va.Status.Attached && va.DeletionTimestamp == nil && volume.MarkOf(va) == ""
}

func clipName(text string) string { return strings.ToValidUTF8(text[:min(len(text), maxName)], "") }
