package rule

import (
	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/volume"
)

// checkVolume only warns, because an administrator may have a good reason, and a restore must not be blocked.
func (r Rules) checkVolume(v *Verdict, pv *corev1.PersistentVolume) {
	r.checkClaimRef(v, pv)
	disk := volume.DiskOf(pv)
	for _, other := range r.Cluster.VolumesOf(disk) {
		if other.Name != pv.Name {
			v.warn([]cache.Ref{cache.RefOf(other)},
				"volume %s names the same disk as volume %q. Their claims would share one filesystem, "+
					"and deleting or recycling either puts the other's data at risk.", nameOf(pv), other.Name)
		}
	}
	if isCloud(disk.Driver) && pv.Spec.NodeAffinity == nil && r.Settings.ZoneMap.Zones(pv) == nil &&
		len(r.Cluster.Zones()) > 1 {
		v.warn(nil,
			"volume %s is a disk in one zone, and has no nodeAffinity, so its pod may be sent to another zone. "+
				"Add a nodeAffinity for %s.",
			nameOf(pv), corev1.LabelTopologyZone)
	}
	for _, other := range append(r.Cluster.VolumesWithin(pv), r.Cluster.VolumesAround(pv)...) {
		if other.Name != pv.Name && (disk.IsZero() || volume.DiskOf(other) != disk) {
			v.warn([]cache.Ref{cache.RefOf(other)},
				"the directory of volume %s overlaps that of volume %q, "+
					"so the claim of either volume can change or erase the other's data.",
				nameOf(pv), other.Name)
		}
	}
}

func (r Rules) checkClaimRef(v *Verdict, pv *corev1.PersistentVolume) {
	ref := pv.Spec.ClaimRef
	if ref != nil && ref.UID == "" && pv.Annotations[volume.AnnExportedUID] != "" {
		v.warn(nil,
			"the claimRef of volume %s had the UID of a claim that does not exist. To keep the data, Moorage removed the UID, "+
				"so the volume is reserved for claim %q in namespace %q. "+
				"Create that claim with spec.volumeName set to this volume.",
			nameOf(pv), ref.Name, ref.Namespace)
	}
	if !erasedOnRelease(pv) || !namesClaimByUID(ref) {
		return
	}
	if claim := r.Cluster.Claims.Get(ref.Namespace, ref.Name); claim == nil || claim.UID != ref.UID {
		v.warn(claimOf(ref),
			"the claimRef of volume %s has a UID that no claim has, so the volume counts as released, "+
				"and its data is due to be erased. "+
				"To keep it, remove spec.claimRef.uid, or use the policy Retain.", nameOf(pv))
	}
}
