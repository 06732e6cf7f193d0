package class

import "k8s.io/apimachinery/pkg/types"

// Settings mirror the flags of the stock driver and its provisioner that affect every disk.
type Settings struct {
	ClusterID string
	// TagClusterID is false if the stock EBS driver has no cluster ID, and so does not tag disks with one.
	TagClusterID bool
	// ExtraCreateMetadata puts the names of the claim and the PV in tags, and gives them to templates.
	ExtraCreateMetadata bool
	// ExtraTags override a class's own tags.
	ExtraTags []Tag
	// WarnOnInvalidTag omits an invalid tag instead of refusing to create the disk.
	WarnOnInvalidTag bool
	DefaultFSType    string
	VolumeNamePrefix string
}

// VolumeName is the stock name of a claim's PV, and of its disk.
func (s Settings) VolumeName(claim types.UID) string { return s.VolumeNamePrefix + "-" + string(claim) }
