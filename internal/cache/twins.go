package cache

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/volume"
)

// keyAlias prefixes a key in the byDisk index. The key finds the PVs that contain a cloud disk's ID, but that VolumesOf
// does not return.
const keyAlias = "~"

func volumeDiskKeys(pv *corev1.PersistentVolume) []string {
	own := volume.DiskOf(pv).Canonical()
	all := diskKeys(own)
	for _, disk := range volume.CloudDisksIn(pv) {
		if disk != own {
			all = append(all, keyAlias+diskKey(disk))
		}
	}
	return all
}

// VolumesWithID returns the PVs that have a cloud disk's ID, under any driver. Use it to check whether any PV refers to
// a disk. VolumesOf returns only the PVs that the disk's own driver serves.
func (c *Cluster) VolumesWithID(disk volume.Disk) []*corev1.PersistentVolume {
	return distinct(append(c.VolumesOf(disk), c.Volumes.by(byDisk, keyAlias+diskKey(disk))...))
}

// TwinsOf returns the other PVs that name a PV's disk, under any driver.
func (c *Cluster) TwinsOf(pv *corev1.PersistentVolume) []*corev1.PersistentVolume {
	own := volume.DiskOf(pv)
	twins := c.VolumesOf(own)
	for _, disk := range volume.CloudDisksIn(pv) {
		if disk.Driver == cloud.Cinder && own.Driver != cloud.Cinder {
			// The UUID may not be a Cinder disk: all of another driver's handles can share one, such as an Azure subscription
			// ID.
			twins = append(twins, c.VolumesOf(disk)...)
		} else {
			twins = append(twins, c.VolumesWithID(disk)...)
		}
	}
	return slices.DeleteFunc(distinct(twins), func(twin *corev1.PersistentVolume) bool { return twin.Name == pv.Name })
}

func distinct(volumes []*corev1.PersistentVolume) []*corev1.PersistentVolume {
	slices.SortFunc(volumes, CompareNames)
	return slices.CompactFunc(volumes, func(a, b *corev1.PersistentVolume) bool { return a.Name == b.Name })
}

// TwinReads returns the live reads needed to prove that no other PV refers to a volume's data, and that no other claim
// names the volume.
func TwinReads() []Ref { return []Ref{{Kind: Claim}, {Kind: Volume}} }
