package state

import (
	"fmt"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"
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
		return strings.ToLower(source.NFS.Server), path.Join("/", source.NFS.Path)
	case source.HostPath != nil:
		return source.NodeAffinity.String(), path.Join("/", source.HostPath.Path)
	case source.Local != nil:
		return source.NodeAffinity.String(), path.Join("/", source.Local.Path)
	default:
		return "", ""
	}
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

// SharersOf returns the claims and pods of other PVs that name a PV's directory, or one inside it. Wiping the PV would
// wipe their data too (P2).
func (c *Cluster) SharersOf(pv *corev1.PersistentVolume) Holders {
	host, dir := placeOf(pv)
	var holders Holders
	for _, other := range c.Volumes.by(byPlace, keyWithin+host+dir) {
		if other.Name == pv.Name {
			continue
		}
		for _, holder := range c.usersOf(other) {
			holder.Why += fmt.Sprintf(" (its volume %q is in the same directory)", other.Name)
			holders = append(holders, holder)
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
