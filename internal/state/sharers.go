package state

import (
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/volume"
)

// Prefixes of the keys under which a PV that is a directory is found: its own path, and every path that contains it.
const (
	keyAt     = "="
	keyWithin = "<"
)

// placeOf returns the machine and the path of a PV that is a directory. Two names for one machine are not told apart.
func placeOf(pv *corev1.PersistentVolume) (host, dir string) {
	switch source := pv.Spec; {
	case source.NFS != nil:
		return serverName(source.NFS.Server), path.Join("/", source.NFS.Path)
	case source.CSI != nil && source.CSI.Driver == "nfs.csi.k8s.io":
		// That driver reads its keys in any letter case.
		attributes := map[string]string{}
		for key, value := range source.CSI.VolumeAttributes {
			attributes[strings.ToLower(key)] = value
		}
		return serverName(attributes["server"]), path.Join("/", attributes["share"], attributes["subdir"])
	case source.CSI != nil && source.CSI.Driver == "efs.csi.aws.com":
		// The handle is FILESYSTEM:PATH:ACCESSPOINT, and the path begins at the access point.
		parts := append(strings.Split(strings.TrimPrefix(source.CSI.VolumeHandle, "efs:"), ":"), "", "")
		return parts[0] + ":" + parts[2], path.Join("/", parts[1])
	case source.HostPath != nil:
		return source.NodeAffinity.String(), path.Join("/", source.HostPath.Path)
	case source.Local != nil:
		return source.NodeAffinity.String(), path.Join("/", source.Local.Path)
	default:
		return "", ""
	}
}

func serverName(name string) string { return strings.Trim(strings.ToLower(name), " .[]") }

// IsDirectory reports whether a PV is a directory that another could lie in.
func IsDirectory(pv *corev1.PersistentVolume) bool {
	_, dir := placeOf(pv)
	return dir != ""
}

// upwards returns a key for the PV's own directory, and then one for each above it.
func upwards(prefix string, pv *corev1.PersistentVolume) []string {
	host, dir := placeOf(pv)
	if dir == "" {
		return nil
	}
	all := []string{prefix + host + dir}
	for dir != "/" {
		dir = path.Dir(dir)
		all = append(all, prefix+host+dir)
	}
	return all
}

func placeKeys(pv *corev1.PersistentVolume) []string {
	host, dir := placeOf(pv)
	if dir == "" {
		return nil
	}
	return append(upwards(keyWithin, pv), keyAt+host+dir)
}

// VolumesWithin returns the other PVs that name a PV's directory, or one inside it.
func (c *Cluster) VolumesWithin(pv *corev1.PersistentVolume) []*corev1.PersistentVolume {
	host, dir := placeOf(pv)
	return slices.DeleteFunc(c.Volumes.by(byPlace, keyWithin+host+dir), func(other *corev1.PersistentVolume) bool { return other.Name == pv.Name })
}

// SharersOf returns what else would lose its data if a PV were wiped (P2): each PV inside its directory, and each on the
// same directory or disk. One of the latter that is itself recycled counts only through its claim and its pods.
func (c *Cluster) SharersOf(pv *corev1.PersistentVolume) (holders Holders) {
	_, dir := placeOf(pv)
	others := c.VolumesWithin(pv)
	if disk := volume.DiskOf(pv); dir == "" && !disk.IsZero() {
		others = c.VolumesOf(disk)
	}
	for _, other := range others {
		if other.Name == pv.Name {
			continue
		}
		for _, holder := range c.usersOf(other) {
			if dir != "" { // HoldersOf has those of a disk.
				holder.Why += fmt.Sprintf(" (its volume %q is in the same directory)", other.Name)
				holders = append(holders, holder)
			}
		}
		if _, otherDir := placeOf(other); otherDir != dir || !volume.BeingRecycled(other) {
			holders = append(holders, Holder{RefOf(other), fmt.Sprintf(
				"volume %q would be erased with it. Delete that volume if nobody needs its data, or else do not recycle this one", other.Name)})
		}
	}
	return holders
}

// VolumesAround returns the PVs that name a PV's directory, or one above it.
func (c *Cluster) VolumesAround(pv *corev1.PersistentVolume) []*corev1.PersistentVolume {
	var volumes []*corev1.PersistentVolume
	for _, key := range upwards(keyAt, pv) {
		volumes = append(volumes, c.Volumes.by(byPlace, key)...)
	}
	return volumes
}
