package class

import "k8s.io/apimachinery/pkg/types"

// Settings are those flags of the stock driver and of its provisioner that bear on every disk.
type Settings struct {
	ClusterID string
	// TagClusterID is false where the stock EBS driver has no cluster ID, and so sets no tag with it.
	TagClusterID bool
	// ExtraCreateMetadata puts the names of the claim and the PV in tags, and gives them to templates.
	ExtraCreateMetadata bool
	// ExtraTags beat a class's own.
	ExtraTags []Tag
	// WarnOnInvalidTag leaves a tag out that would otherwise keep a disk from being made.
	WarnOnInvalidTag bool
	DefaultFSType    string
	VolumeNamePrefix string
}

// VolumeName is the stock name of a claim's PV, and of its disk.
func (s Settings) VolumeName(claim types.UID) string { return s.VolumeNamePrefix + "-" + string(claim) }
