// Package volume answers pure questions about volumes, claims, pods and nodes, so that every component gives the same answer.
package volume

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/csi-translation-lib/plugins"

	"moorage.dev/moorage/internal/cloud"
)

const uniqueNamePrefix = "kubernetes.io/csi/"

// Disk is a volume as its CSI driver and the kubelet know it. Several PVs and pods may name one disk.
type Disk struct {
	Driver cloud.Driver
	Handle string
}

// IsZero reports whether d names no disk.
func (d Disk) IsZero() bool { return d == Disk{} }

func (d Disk) String() string { return d.Handle }

// Canonical is the same for every spelling of one disk. Exclusion (P4) goes by it; object names go by the spelling.
func (d Disk) Canonical() Disk {
	if d.Driver != cloud.EBS && d.Driver != cloud.Cinder {
		return d
	}
	handle := strings.ToLower(strings.TrimSpace(d.Handle))
	if id, err := plugins.KubernetesVolumeIDToEBSVolumeID(handle); d.Driver == cloud.EBS && err == nil {
		handle = strings.ToLower(strings.TrimSpace(id)) // The URL may have hidden either behind a percent sign.
	}
	return Disk{Driver: d.Driver, Handle: handle}
}

// CloudID is the disk's name in its cloud's API.
func (d Disk) CloudID() cloud.DiskID { return cloud.DiskID(d.Canonical().Handle) }

// UniqueName is the disk's name in a Node's volumesAttached and volumesInUse.
func (d Disk) UniqueName() corev1.UniqueVolumeName {
	return corev1.UniqueVolumeName(uniqueNamePrefix + string(d.Driver) + "^" + d.Handle)
}

// ParseUniqueName is the reverse of UniqueName. It gives the zero Disk for a volume that is not CSI.
func ParseUniqueName(name corev1.UniqueVolumeName) Disk {
	rest, isCSI := strings.CutPrefix(string(name), uniqueNamePrefix)
	driver, handle, hasHandle := strings.Cut(rest, "^")
	if !isCSI || !hasHandle {
		return Disk{}
	}
	return Disk{Driver: cloud.Driver(driver), Handle: handle}
}

// AttachmentName is the only name under which a node's kubelet finds the disk's VolumeAttachment.
func (d Disk) AttachmentName(node string) string {
	sum := sha256.Sum256([]byte(d.Handle + string(d.Driver) + node))
	return "csi-" + hex.EncodeToString(sum[:])
}

// InUseOn reports whether the node's kubelet has mounted the disk or is about to. A nil node reports nothing.
func (d Disk) InUseOn(node *corev1.Node) bool {
	return node != nil && slices.Contains(node.Status.VolumesInUse, d.UniqueName())
}

// ReportedOn reports whether the node's volumesAttached names the disk.
func (d Disk) ReportedOn(node *corev1.Node) bool {
	name := d.UniqueName()
	return node != nil && slices.ContainsFunc(node.Status.VolumesAttached, func(v corev1.AttachedVolume) bool { return v.Name == name })
}

// NamedBy lists the disks in a node's volumesAttached and volumesInUse. One that is in both comes twice.
func NamedBy(node *corev1.Node) []Disk {
	names := slices.Clone(node.Status.VolumesInUse)
	for _, attached := range node.Status.VolumesAttached {
		names = append(names, attached.Name)
	}
	var disks []Disk
	for _, name := range names {
		if disk := ParseUniqueName(name); !disk.IsZero() {
			disks = append(disks, disk)
		}
	}
	return disks
}

// MultiNode reports whether a volume with these access modes may be attached to several nodes at once.
func MultiNode(modes []corev1.PersistentVolumeAccessMode) bool {
	return slices.Contains(modes, corev1.ReadWriteMany) || slices.Contains(modes, corev1.ReadOnlyMany)
}
