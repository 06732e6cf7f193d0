package cloud

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Traits describes the differences between clouds that matter to controllers. Each cloud's package defines one.
type Traits struct {
	// Name is the name of the storage service, for messages.
	Name   string
	Driver Driver
	// ProviderIDPrefix is the prefix of the providerID that the cloud controller manager sets on a Node.
	ProviderIDPrefix string

	// UnsupportedNodes lists the kinds of node that Moorage creates no disks for. The key is the label that marks such a
	// node, and the value describes the kind.
	UnsupportedNodes map[string]string
	// UnsupportedVolume and UnsupportedMachine describe a PV or a machine that only the stock driver can serve, and return
	// "" for any other. Moorage leaves such a PV or machine alone. The cloud would not list it, and that must not be
	// mistaken for a deletion.
	UnsupportedVolume  func(*corev1.PersistentVolume) string
	UnsupportedMachine func(InstanceID) string

	// ReadsInOneRequest says that one request reads several disks, so all of them are read with the same credentials.
	ReadsInOneRequest bool

	// IdempotentCreate says that requests with the same token create only one disk.
	IdempotentCreate bool
	// WhyVanished, if set, explains a disk that is gone after its creation was accepted.
	WhyVanished func(DiskSpec) string
	// IgnoredAnnotations are claim annotations that the stock driver can be configured to use, but Moorage ignores.
	IgnoredAnnotations []string
	// NameTags are the tags in which the stock CSI driver and the in-tree plugin record the name of a disk's PV.
	NameTags []string
	// ClaimTags are the tags in which a provisioner records a disk's claim. The stock CSI driver's come first.
	ClaimTags []ClaimTags
	// TagCommand returns the shell command that sets tags on a disk. It does not quote its arguments.
	TagCommand func(id DiskID, tags map[string]string) string
	// ClusterTagOnRootDisks says that machines' root disks may have the cluster's tag too, so the tag alone does not show
	// that a disk belongs to a PV.
	ClusterTagOnRootDisks bool

	// ZoneKeys are the zone labels that a PV's node affinity may use. The stock driver's label comes first.
	ZoneKeys []string
	// OwnZones says that disks and machines have separate sets of zones, which --zone-map relates. A request for a disk
	// may then leave the zone to the cloud. Otherwise each disk must be created in the zone of its machines.
	OwnZones bool
	// CopiesMayKeepZone says that the cloud's operator decides whether a clone or a restored snapshot can be in a
	// different zone from its source. Otherwise a clone must be in its source's zone, and a snapshot can be restored in
	// any zone.
	CopiesMayKeepZone bool

	// RefusesCopy, if set, explains why a disk cannot be copied through a snapshot, and what to do instead. It returns ""
	// if the copy is possible.
	RefusesCopy func(CopyRequest) string
	// ClustersOf returns the cluster IDs in a disk's tags.
	ClustersOf func(tags map[string]string) []string

	// DeviceKey is the key in a VolumeAttachment's attachmentMetadata under which the stock driver records the device.
	DeviceKey string
	// MountsByDevice says that the node plugin mounts the recorded device, so the record must be updated when the device
	// changes.
	MountsByDevice bool
	// CanCancelAttach says that a detach is accepted while the attach has not finished.
	CanCancelAttach bool
	// SerialAttach says that each machine, and each disk, allows only one attach or detach at a time.
	SerialAttach bool
	// DetachMayRevert says that a detach which the cloud accepted can fail later, with no error reported.
	DetachMayRevert bool
	// DeletedMayRun says that the cloud can delete a machine from its records and release its disks while the machine is
	// still running.
	DeletedMayRun bool

	StopAdvice StopAdvice
	Resizes    ResizeRules
}

// ResizeRules say how often a disk can be changed. The zero value sets no limit.
type ResizeRules struct {
	// ChangesPerDay counts changes of size and of attributes in any 24 hours.
	ChangesPerDay int
	// SettlesPerTiB is about how long the cloud works on a change. It refuses the next change until it is done.
	SettlesPerTiB time.Duration
}

// Settles returns about how long a disk takes no further change.
func (r ResizeRules) Settles(bytes int64) time.Duration {
	return time.Duration(float64(r.SettlesPerTiB) * min(float64(bytes)/(1<<40), 4))
}

// ClaimTags are the keys of the two tags that name a claim.
type ClaimTags struct{ Namespace, Name string }

// The tags that name a claim.
var (
	CreatedForTags = ClaimTags{"kubernetes.io/created-for/pvc/namespace", "kubernetes.io/created-for/pvc/name"}
	CSIClaimTags   = ClaimTags{"csi.storage.k8s.io/pvc/namespace", "csi.storage.k8s.io/pvc/name"}
)

// CopyRequest describes copying a disk by taking a snapshot and restoring it.
type CopyRequest struct {
	// These are the parameters of the VolumeSnapshotClass, and of the source and target StorageClasses.
	SnapshotParameters, From, To map[string]string
	OtherZone, Attached          bool
}

// UnsupportedNode returns the kind of the node with these labels if Moorage creates no disks for it, or else "".
func (t *Traits) UnsupportedNode(labels map[string]string) string {
	for label, kind := range t.UnsupportedNodes {
		if labels[label] != "" {
			return kind
		}
	}
	return ""
}

// Unsupported describes the PV or the machine if only the stock driver can serve it, and otherwise returns "".
// pv may be nil, and machine may be "".
func (t *Traits) Unsupported(pv *corev1.PersistentVolume, machine InstanceID) string {
	if pv != nil && t.UnsupportedVolume(pv) != "" {
		return t.UnsupportedVolume(pv)
	}
	if t.UnsupportedMachine == nil {
		return ""
	}
	return t.UnsupportedMachine(machine)
}
