// Package volume answers pure questions about volumes, claims, pods and nodes, so that every component gives the same
// answer.
package volume

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/csi-translation-lib/plugins"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/cloud"
)

const uniqueNamePrefix = "kubernetes.io/csi/"

// AttachWhenInitialized is the volume attribute that delays reporting a disk as attached until all its blocks are
// initialized.
const AttachWhenInitialized = "blockattachuntilinitialized"

// Disk is a volume as its CSI driver and the kubelet know it. Several PVs and pods may name one disk.
type Disk struct {
	Driver cloud.Driver
	Handle string
}

// IsZero reports whether d names no disk.
func (d Disk) IsZero() bool { return d == Disk{} }

func (d Disk) String() string { return d.Handle }

// Canonical returns the same value for every spelling of one disk's handle. The single-node check (P4) compares
// canonical disks. Object names use the handle as it was written.
func (d Disk) Canonical() Disk {
	if d.Driver != cloud.EBS && d.Driver != cloud.Cinder {
		return d
	}
	handle := strings.ToLower(strings.TrimSpace(d.Handle))
	if id, err := plugins.KubernetesVolumeIDToEBSVolumeID(handle); d.Driver == cloud.EBS && err == nil {
		handle = strings.ToLower(strings.TrimSpace(id)) // The URL may have percent-encoded capitals or spaces.
	}
	return Disk{Driver: d.Driver, Handle: handle}
}

// CloudID is the disk's name in its cloud's API.
func (d Disk) CloudID() cloud.DiskID { return cloud.DiskID(d.Canonical().Handle) }

// NodeLocal reports whether the handle is the stock EBS driver's name for a node-local device. Such a handle means a
// different device on each node.
func (d Disk) NodeLocal() bool {
	return d.Driver == cloud.EBS && strings.HasPrefix(d.Handle, "local-ebs://")
}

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
	return node != nil &&
		slices.ContainsFunc(node.Status.VolumesAttached, func(v corev1.AttachedVolume) bool { return v.Name == name })
}

// NamedBy lists the disks in a node's volumesAttached and volumesInUse. A disk that is in both is listed twice.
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

// MultiNode reports whether these access modes ask for several nodes at once.
func MultiNode(modes []corev1.PersistentVolumeAccessMode) bool {
	return slices.Contains(modes, corev1.ReadWriteMany) || slices.Contains(modes, corev1.ReadOnlyMany)
}

// clusterFilesystems can be mounted on several machines at once.
var clusterFilesystems = []string{"gfs2", "ocfs2"}

// MultiAttach reports whether a PV's disk may be attached to several nodes at once (P4). Like stock Kubernetes, it uses
// the access modes of the PV after translation to CSI.
//
// Other drivers refuse a disk that they cannot share. For EBS and Cinder, Moorage must decide: two machines destroy an
// ordinary filesystem, unless neither can write.
func MultiAttach(pv *corev1.PersistentVolume) bool {
	if pv == nil {
		return false
	}
	pv, err := AsCSI(pv)
	if err != nil || !MultiNode(pv.Spec.AccessModes) {
		return false
	}
	csi, modes := pv.Spec.CSI, pv.Spec.AccessModes
	if csi == nil || cloud.Driver(csi.Driver) != cloud.EBS && cloud.Driver(csi.Driver) != cloud.Cinder ||
		DiskOf(pv).NodeLocal() {
		return true
	}
	block := ptr.Deref(pv.Spec.VolumeMode, "") == corev1.PersistentVolumeBlock
	if slices.Contains(modes, corev1.ReadWriteMany) {
		return block || slices.Contains(clusterFilesystems, strings.ToLower(csi.FSType))
	}
	return !slices.Contains(modes, corev1.ReadWriteOnce) && (block || csi.ReadOnly)
}

// WhyNotShared returns a sentence to append to a message if a PV's access modes ask for several nodes but MultiAttach
// does not allow that. Otherwise it returns "".
func WhyNotShared(pv *corev1.PersistentVolume) string {
	if pv == nil || !MultiNode(pv.Spec.AccessModes) || MultiAttach(pv) {
		return ""
	}
	return ". The volume's access modes ask for several nodes, but sharing a disk requires " +
		"ReadWriteMany with volumeMode Block, or ReadOnlyMany alone with readOnly"
}
