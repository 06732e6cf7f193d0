package cache

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/storage/ephemeral"

	"moorage.dev/moorage/internal/volume"
)

// Use is one of a pod's claims or inline disks, resolved to its claim, PV and disk as far as they exist.
type Use struct {
	Pod *corev1.Pod
	// Source is the entry in the pod's spec.
	Source *corev1.Volume
	// ClaimName is "" for an inline volume.
	ClaimName string
	// Claim is nil if the claim does not exist, or if the volume is ephemeral and the claim belongs to another pod.
	Claim *corev1.PersistentVolumeClaim
	// Volume is the PV that is paired with Claim, or a synthetic PV for an inline disk, or nil.
	Volume *corev1.PersistentVolume
	// Disk is zero if Volume is nil or is not a CSI volume.
	Disk volume.Disk
	// Malformed is set if a legacy volume ID cannot be parsed.
	Malformed error
}

// Mountable reports whether the kubelet would proceed to mount the volume.
func (u Use) Mountable() bool {
	return u.Volume != nil && (u.ClaimName == "" || u.Claim.Status.Phase == corev1.ClaimBound)
}

// Uses resolves each of a pod's claims and inline disks. The pod need not be in the Cluster.
func (c *Cluster) Uses(pod *corev1.Pod) []Use {
	var uses []Use
	for i := range pod.Spec.Volumes {
		if source := &pod.Spec.Volumes[i]; volume.Persistent(source) {
			uses = append(uses, c.resolveUse(pod, source))
		}
	}
	return uses
}

func (c *Cluster) resolveUse(pod *corev1.Pod, source *corev1.Volume) Use {
	use := Use{Pod: pod, Source: source, ClaimName: volume.ClaimName(pod, source)}
	if use.ClaimName == "" {
		use.Volume, use.Malformed = volume.InlineAsCSI(source, pod.Namespace)
		use.Disk = volume.DiskOf(use.Volume)
		return use
	}
	claim := c.Claims.Get(pod.Namespace, use.ClaimName)
	if claim == nil || source.Ephemeral != nil && ephemeral.VolumeIsForPod(pod, claim) != nil {
		return use
	}
	use.Claim = claim
	if pv := c.Volumes.Get("", claim.Spec.VolumeName); volume.Paired(claim, pv) {
		use.Volume = pv
		var translated *corev1.PersistentVolume
		translated, use.Malformed = volume.AsCSI(pv)
		if use.Malformed == nil {
			use.Disk = volume.DiskOfSpec(&translated.Spec)
		}
	}
	return use
}

// DisksOf returns the disks that a pod uses, in the order of spec.volumes.
func (c *Cluster) DisksOf(pod *corev1.Pod) []volume.Disk {
	named, disks := volumesOf(pod), make([]volume.Disk, len(pod.Spec.Volumes))
	for disk, positions := range named.byDisk {
		disks[positions[0]] = disk
	}
	for _, positions := range named.byClaim {
		for _, i := range positions {
			disks[i] = c.resolveUse(pod, &pod.Spec.Volumes[i]).Disk
		}
	}
	return slices.DeleteFunc(disks, volume.Disk.IsZero)
}

// UsesOf returns every pod's use of a disk, inline or through any PV, whether or not the pod is scheduled or finished.
func (c *Cluster) UsesOf(disk volume.Disk) []Use {
	disk = disk.Canonical()
	pods := c.Pods.by(byDisk, diskKey(disk))
	var claims []string
	for _, pv := range c.VolumesOf(disk) {
		if ref := pv.Spec.ClaimRef; ref != nil {
			pods, claims = append(pods, c.PodsNaming(ref.Namespace, ref.Name)...), append(claims, ref.Name)
		}
	}
	var uses []Use
	seen := map[types.NamespacedName]bool{}
	for _, pod := range pods {
		if seen[keyOf(pod)] {
			continue
		}
		seen[keyOf(pod)] = true
		named := volumesOf(pod)
		positions := slices.Clone(named.byDisk[disk])
		for _, claim := range claims {
			positions = append(positions, named.byClaim[claim]...)
		}
		slices.Sort(positions)
		for _, i := range slices.Compact(positions) {
			if use := c.resolveUse(pod, &pod.Spec.Volumes[i]); use.Disk.Canonical() == disk {
				uses = append(uses, use)
			}
		}
	}
	return uses
}
