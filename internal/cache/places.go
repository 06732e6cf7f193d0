package cache

import (
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/volume"
)

// These are the parts of the keys in the byPlace index. A PV is indexed under its own path, and under every parent
// path. A key does not include the server's name, because one server can have several names.
const (
	keyAt     = "="
	keyWithin = "<"
	keyShares = "share:"
	keyNodes  = "node:"
	// An EFS file system's volumes are also listed by whether they have an access point.
	keyAccessPoints = "access points:"
	keyWholeEFS     = "efs:"
)

// IsDirectory reports whether a PV is a directory, which could contain another PV.
func IsDirectory(pv *corev1.PersistentVolume) bool { return volume.PlaceOf(pv).Dir != "" }

// keysUpToRoot returns a key for the place's own directory, followed by a key for each parent directory.
func keysUpToRoot(prefix string, place volume.Place) []string {
	if place.Server == "" {
		prefix += keyNodes
	} else {
		prefix += keyShares + place.AccessPoint
	}
	all := []string{prefix + place.Dir}
	for dir := place.Dir; dir != "/"; {
		dir = path.Dir(dir)
		all = append(all, prefix+dir)
	}
	return all
}

func placeKeys(pv *corev1.PersistentVolume) []string {
	place := volume.PlaceOf(pv)
	if place.Dir == "" {
		return nil
	}
	all := append(keysUpToRoot(keyWithin, place), keysUpToRoot(keyAt, place)[0])
	if place.AccessPoint != "" {
		all = append(all, keyAccessPoints+place.Server)
	} else if place.OnEFS() {
		all = append(all, keyWholeEFS+place.Server)
	}
	return all
}

// VolumesNear returns the PVs whose path is at, inside or above a PV's path, on any server or node. The result can
// contain duplicates.
func (c *Cluster) VolumesNear(pv *corev1.PersistentVolume) []*corev1.PersistentVolume {
	place := volume.PlaceOf(pv)
	if place.Dir == "" {
		return nil
	}
	wanted := append(keysUpToRoot(keyAt, place)[1:], keysUpToRoot(keyWithin, place)[0])
	if place.AccessPoint != "" {
		wanted = append(wanted, keyWholeEFS+place.Server)
	} else {
		wanted = append(wanted, keyAccessPoints+place.Server)
	}
	var volumes []*corev1.PersistentVolume
	for _, key := range wanted {
		volumes = append(volumes, c.Volumes.by(byPlace, key)...)
	}
	return volumes
}

// VolumesWithin returns the other PVs that certainly name a PV's directory, or a subdirectory of it.
func (c *Cluster) VolumesWithin(pv *corev1.PersistentVolume) []*corev1.PersistentVolume {
	return c.volumesAt(pv, volume.Same, volume.Inside)
}

// VolumesAround returns the other PVs that certainly name a PV's directory, or a parent directory of it.
func (c *Cluster) VolumesAround(pv *corev1.PersistentVolume) []*corev1.PersistentVolume {
	return c.volumesAt(pv, volume.Same, volume.Above)
}

func (c *Cluster) volumesAt(pv *corev1.PersistentVolume, positions ...volume.Position) []*corev1.PersistentVolume {
	place, nodes := volume.PlaceOf(pv), pv.Spec.NodeAffinity.String()
	return slices.DeleteFunc(c.VolumesNear(pv), func(other *corev1.PersistentVolume) bool {
		there := volume.PlaceOf(other)
		return other.Name == pv.Name || there.Export() != place.Export() ||
			!slices.Contains(positions, place.Locate(there)) ||
			place.Server == "" && other.Spec.NodeAffinity.String() != nodes
	})
}
