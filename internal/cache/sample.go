package cache

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/volume"
)

// sampleSize is enough that not all of a sample have just been deleted, and few enough for one call.
const sampleSize = 10

// SampleMachines returns some of the cluster's machines in a driver's cloud, those most likely to exist first.
func (c *Cluster) SampleMachines(driver cloud.Driver) (instances []cloud.InstanceID) {
	var silent []cloud.InstanceID
	for _, csiNode := range c.CSINodes.by(byDriver, string(driver)) {
		node := c.Nodes.Get("", csiNode.Name)
		switch id := volume.InstanceOf(node, csiNode, driver); {
		case id == "":
		case volume.Ready(node):
			instances = append(instances, id)
		default:
			silent = append(silent, id)
		}
		if len(instances) == sampleSize {
			break
		}
	}
	instances = append(instances, silent...)
	return instances[:min(len(instances), sampleSize)]
}

// SampleDisks is SampleMachines for the disks of PVs, but for those that are due to be deleted.
func (c *Cluster) SampleDisks(driver cloud.Driver) (disks []cloud.DiskID) {
	for _, pv := range c.Volumes.List() {
		going := pv.Status.Phase == corev1.VolumeReleased &&
			pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
		if disk := volume.DiskOf(pv); disk.Driver == driver && !going {
			disks = append(disks, disk.CloudID())
		}
	}
	slices.Sort(disks)
	return disks[:min(len(disks), sampleSize)]
}
