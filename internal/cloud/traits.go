package cloud

// Traits is all that a controller needs to know of how one cloud differs from another. Each cloud's package has its own.
type Traits struct {
	// Name is the storage service's, for messages.
	Name   string
	Driver Driver
	// ProviderIDPrefix starts the providerID that the cloud's controller manager gives a Node.
	ProviderIDPrefix string

	// UnsupportedNodes has, by the label that marks them, the kinds of node that Moorage makes no disks for.
	UnsupportedNodes map[string]string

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
	// RestoresInSnapshotZone says that a restored disk lies in its snapshot's zone, and that any other is refused.
	RestoresInSnapshotZone bool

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
