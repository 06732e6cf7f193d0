package cache

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/volume"
)

// Every list that these queries return is sorted by name. A query for a disk matches any spelling of the disk's handle.

// PodsNaming returns the pods that name a claim, finished or not.
func (c *Cluster) PodsNaming(namespace, claim string) []*corev1.Pod {
	return c.Pods.by(byClaim, key(namespace, claim))
}

// PodsIn returns a namespace's pods.
func (c *Cluster) PodsIn(namespace string) []*corev1.Pod { return c.Pods.by(byNamespace, namespace) }

// PodsOn returns a node's pods that have claims or disks, finished or not.
func (c *Cluster) PodsOn(node string) []*corev1.Pod { return c.Pods.by(byNode, node) }

// ClaimsIn returns a namespace's claims.
func (c *Cluster) ClaimsIn(namespace string) []*corev1.PersistentVolumeClaim {
	return c.Claims.by(byNamespace, namespace)
}

// ClaimsNaming returns the claims whose volumeName is this PV.
func (c *Cluster) ClaimsNaming(pv string) []*corev1.PersistentVolumeClaim {
	return c.Claims.by(byVolume, pv)
}

// ClaimsDeletedFrom returns the claims that are labelled as keeping the volume of a claim deleted from this namespace.
func (c *Cluster) ClaimsDeletedFrom(namespace string) []*corev1.PersistentVolumeClaim {
	return c.Claims.by(byOrigin, namespace)
}

// CountProtectedClaims counts a namespace's claims that are not Pending and have the finalizer of the duty undelete.
func (c *Cluster) CountProtectedClaims(namespace string) int {
	return c.Claims.items.countUnder(byProtection, namespace)
}

// ClaimsHeldByMove returns a namespace's deleted claims that a move holds.
func (c *Cluster) ClaimsHeldByMove(namespace string) []*corev1.PersistentVolumeClaim {
	return c.Claims.by(byMove, namespace)
}

// ClaimsWithSource returns the claims without a volumeName whose data source, of any kind, has this name.
func (c *Cluster) ClaimsWithSource(namespace, name string) []*corev1.PersistentVolumeClaim {
	return c.Claims.by(bySource, key(namespace, name))
}

// IntentsCloning returns the provisioning intents whose plan is to clone a disk.
func (c *Cluster) IntentsCloning(id cloud.DiskID) []*corev1.ConfigMap {
	return c.ConfigMaps.by(bySource, string(id))
}

// UnboundClaims returns the claims of a class that have no volumeName.
func (c *Cluster) UnboundClaims(class string) []*corev1.PersistentVolumeClaim {
	return c.Claims.by(byClass, class)
}

// ClaimsSelecting returns the unbound claims for which a scheduler has chosen this node.
func (c *Cluster) ClaimsSelecting(node string) []*corev1.PersistentVolumeClaim {
	return c.Claims.by(byNode, node)
}

// Zones returns every zone that some node's labels name, sorted.
func (c *Cluster) Zones() []cloud.Zone {
	var zones []cloud.Zone
	for _, zone := range c.Nodes.items.keys(byZone) {
		zones = append(zones, cloud.Zone(zone))
	}
	return zones
}

// IsCSI reports whether a provisioner name is known to belong to a CSI driver.
func (c *Cluster) IsCSI(driver cloud.Driver) bool {
	return driver == cloud.EBS || driver == cloud.Cinder || c.isRegistered(driver)
}

func (c *Cluster) isRegistered(driver cloud.Driver) bool {
	return c.Drivers.Get("", string(driver)) != nil || slices.Contains(c.CSINodes.items.keys(byDriver), string(driver))
}

// HasOnlyAutoMode reports whether the cluster has the driver of EKS Auto Mode, and not the stock EBS driver.
func (c *Cluster) HasOnlyAutoMode() bool {
	return c.isRegistered(volume.AutoModeDriver) && !c.isRegistered(cloud.EBS)
}

// MachineOf returns the machine ID that a node has registered with any driver of a stock driver's cloud, or "".
func (c *Cluster) MachineOf(node *corev1.Node, stock cloud.Driver) cloud.InstanceID {
	csiNode := c.CSINodes.Get("", node.Name)
	for _, driver := range volume.DriversOfCloud(stock) {
		if id := volume.InstanceOf(node, csiNode, driver); id != "" {
			return id
		}
	}
	return ""
}

// WithoutTopology reports whether a driver runs on some nodes, and publishes topology keys on none.
func (c *Cluster) WithoutTopology(driver cloud.Driver) bool {
	return slices.Contains(c.CSINodes.items.keys(byDriver), string(driver)) &&
		!slices.Contains(c.CSINodes.items.keys(byTopology), string(driver))
}

// VolumesNaming returns the PVs whose claimRef has this name, with any UID.
func (c *Cluster) VolumesNaming(namespace, claim string) []*corev1.PersistentVolume {
	return c.Volumes.by(byClaim, key(namespace, claim))
}

// IsCopyInMove reports whether the record of an unfinished move names this PV as its copy.
func (c *Cluster) IsCopyInMove(pv string) bool { return len(c.Volumes.by(byCopy, pv)) > 0 }

// IsInOperation reports whether a PV has the record of a move or an undelete, or is made from a PV that has one.
func (c *Cluster) IsInOperation(pv string) bool { return c.Volumes.items.countUnder(byRecord, pv) > 0 }

// VolumesReservedByMove returns the PVs that a move has reserved for claims of a namespace.
func (c *Cluster) VolumesReservedByMove(namespace string) []*corev1.PersistentVolume {
	return c.Volumes.by(byMove, namespace)
}

// FreeVolumes returns the PVs of a class that have no claimRef, in any phase.
func (c *Cluster) FreeVolumes(class string) []*corev1.PersistentVolume {
	return c.Volumes.by(byClass, class)
}

// VolumesOf returns the PVs that name a disk.
func (c *Cluster) VolumesOf(disk volume.Disk) []*corev1.PersistentVolume {
	return c.Volumes.by(byDisk, diskKey(disk))
}

// TenantOf returns the namespace in which a disk is bound to a claim or used inline by a pod, or "".
func (c *Cluster) TenantOf(disk volume.Disk) string {
	for _, pv := range c.VolumesOf(disk) {
		return volume.Tenant(pv)
	}
	for _, pod := range c.Pods.by(byDisk, diskKey(disk)) {
		return pod.Namespace
	}
	return ""
}

// NodesNaming returns the nodes that have a disk in volumesAttached or volumesInUse.
func (c *Cluster) NodesNaming(disk volume.Disk) []*corev1.Node {
	return c.Nodes.by(byDisk, diskKey(disk))
}

// AttachmentsOn returns a node's VolumeAttachments.
func (c *Cluster) AttachmentsOn(node string) []*storagev1.VolumeAttachment {
	return c.Attachments.by(byNode, node)
}

// AttachmentsNaming returns the VolumeAttachments whose source is this PV.
func (c *Cluster) AttachmentsNaming(pv string) []*storagev1.VolumeAttachment {
	return c.Attachments.by(byVolume, pv)
}

// AttachmentsOf returns a disk's VolumeAttachments, through whichever PV or pod they were made.
func (c *Cluster) AttachmentsOf(disk volume.Disk) []*storagev1.VolumeAttachment {
	disk = disk.Canonical()
	found := c.Attachments.by(byDisk, diskKey(disk))
	for _, pv := range c.VolumesOf(disk) {
		found = append(found, c.AttachmentsNaming(pv.Name)...)
	}
	for _, node := range c.NodesNaming(disk) {
		if va := c.Attachments.Get("", disk.AttachmentName(node.Name)); va != nil {
			found = append(found, va)
		}
	}
	slices.SortStableFunc(found, CompareNames)
	found = slices.CompactFunc(found, func(a, b *storagev1.VolumeAttachment) bool { return a.Name == b.Name })
	return slices.DeleteFunc(found, func(va *storagev1.VolumeAttachment) bool { return c.DiskOf(va).Canonical() != disk })
}

// DiskOf returns the disk that a VolumeAttachment is for, with the handle's original spelling. It returns the zero Disk
// if no object identifies the disk any more. A VolumeAttachment's name is a hash of the handle, so DiskOf detects a PV
// name that has been reused for another disk.
func (c *Cluster) DiskOf(va *storagev1.VolumeAttachment) volume.Disk {
	if disk := declaredDisk(va); !disk.IsZero() {
		return disk
	}
	var viaVolume volume.Disk
	if name := va.Spec.Source.PersistentVolumeName; name != nil {
		viaVolume = volume.DiskOf(c.Volumes.Get("", *name))
	}
	if viaVolume.AttachmentName(va.Spec.NodeName) == va.Name {
		return viaVolume
	}
	if node := c.Nodes.Get("", va.Spec.NodeName); node != nil {
		for _, disk := range volume.NamedBy(node) {
			if disk.AttachmentName(node.Name) == va.Name {
				return disk
			}
		}
	}
	if !hashedName(va.Name) {
		return viaVolume // The VolumeAttachment was created by hand. No kubelet finds it, but an attacher acts on it.
	}
	return volume.Disk{}
}

func hashedName(name string) bool {
	return len(name) == len(volume.Disk{}.AttachmentName("")) && name[:4] == "csi-"
}

// NeedsAttach reports whether a driver's volumes get VolumeAttachments. They do if the driver has no CSIDriver object.
func (c *Cluster) NeedsAttach(driver cloud.Driver) bool {
	known := c.Drivers.Get("", string(driver))
	return driver != "" && (known == nil || known.Spec.AttachRequired == nil || *known.Spec.AttachRequired)
}

// Annotations that make a class the default.
const (
	annDefaultClass     = "storageclass.kubernetes.io/is-default-class"
	annBetaDefaultClass = "storageclass.beta.kubernetes.io/is-default-class"
)

// DefaultClass returns the newest default StorageClass, or nil. If several are equally new, the first by name wins.
func (c *Cluster) DefaultClass() *storagev1.StorageClass {
	defaults := slices.DeleteFunc(c.Classes.List(), func(class *storagev1.StorageClass) bool {
		return class.Annotations[annDefaultClass] != "true" && class.Annotations[annBetaDefaultClass] != "true"
	})
	if len(defaults) == 0 {
		return nil
	}
	return slices.MinFunc(defaults, func(a, b *storagev1.StorageClass) int {
		return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
}
