package cloud

import corev1 "k8s.io/api/core/v1"

// Traits is all that a controller needs to know of how one cloud differs from another. Each cloud's package has its
// own.
type Traits struct {
	// Name is the storage service's, for messages.
	Name   string
	Driver Driver
	// ProviderIDPrefix starts the providerID that the cloud's controller manager gives a Node.
	ProviderIDPrefix string

	// UnsupportedNodes has, by the label that marks them, the kinds of node that Moorage makes no disks for.
	UnsupportedNodes map[string]string
	// UnsupportedVolume and UnsupportedMachine say what one is that only the stock driver serves, or return "". Moorage
	// leaves such a one alone: the cloud would not list it, which must not be taken to mean that it is gone.
	UnsupportedVolume  func(*corev1.PersistentVolume) string
	UnsupportedMachine func(InstanceID) string

	// IdempotentCreate says that all requests with one token make one disk.
	IdempotentCreate bool
	// WhyVanished, if set, explains a disk that is gone after its creation was accepted.
	WhyVanished func(DiskSpec) string
	// IgnoredAnnotations are those on a claim that the stock driver can be told to heed, and Moorage does not.
	IgnoredAnnotations []string
	// NameTags are where the stock driver, and the in-tree one before it, note a disk's PV.
	NameTags []string
	// ClusterTagOnRootDisks says that the cluster's tag alone does not tell a volume from a machine's root disk.
	ClusterTagOnRootDisks bool

	// ZoneKeys are the labels that a PV's node affinity may use, the stock driver's first.
	ZoneKeys []string
	// OwnZones says that disks have zones of their own, which --zone-map ties to the machines'. A disk then needs no
	// zone, and the cloud may pick it. Otherwise each disk must be given the zone of its machines.
	OwnZones bool
	// CopiesMayKeepZone says that the cloud's operator decides whether a clone or a restore can leave its source's zone.
	// Otherwise a clone never can, and a restore always.
	CopiesMayKeepZone bool

	// RefusesCopy, if set, says why a disk cannot be copied through a snapshot and what would work, or returns "".
	RefusesCopy func(CopyRequest) string
	// ClustersOf returns the clusters that a disk's tags name.
	ClustersOf func(tags map[string]string) []string

	// DeviceKey is where in a VolumeAttachment's metadata the stock driver notes the device.
	DeviceKey string
	// MountsByDevice says that the node plugin goes by that device, so the note must follow a change.
	MountsByDevice bool
	// CanCancelAttach says that a detach is accepted while the attach has not finished.
	CanCancelAttach bool
	// SerialAttach says that a machine takes one attach or detach at a time, and so does a disk.
	SerialAttach bool
	// DetachMayRevert says that a detach which was accepted can fail later, without a word.
	DetachMayRevert bool
	// DeletedMayRun says that the cloud can delete a machine from its records, and free its disks, while the machine runs
	// on.
	DeletedMayRun bool
}

// CopyRequest is a snapshot of a disk, and its restore.
type CopyRequest struct {
	// From and To are the parameters of the two StorageClasses.
	SnapshotParameters, From, To map[string]string
	OtherZone, Attached          bool
}

// UnsupportedNode returns the kind of a node with these labels if Moorage makes no disks for it, and otherwise "".
func (t *Traits) UnsupportedNode(labels map[string]string) string {
	for label, kind := range t.UnsupportedNodes {
		if labels[label] != "" {
			return kind
		}
	}
	return ""
}

// Unsupported says which of a volume and a machine only the stock driver serves, or returns "". Either may be missing.
func (t *Traits) Unsupported(pv *corev1.PersistentVolume, machine InstanceID) string {
	if pv != nil && t.UnsupportedVolume(pv) != "" {
		return t.UnsupportedVolume(pv)
	}
	if t.UnsupportedMachine == nil {
		return ""
	}
	return t.UnsupportedMachine(machine)
}
