package rule

import (
	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/volume"
)

func (r Rules) checkClaim(v *Verdict, claim *corev1.PersistentVolumeClaim) {
	// A claim that names its volume needs no class, and the volume may well come later, as in a restore.
	if claim.Spec.VolumeName != "" {
		return
	}
	r.checkPredecessor(v, claim)
	if sc := r.Cluster.Classes.Get("", volume.ClassOf(claim)); sc == nil {
		r.checkMissingClass(v, claim)
	} else {
		r.checkProvisioning(v, claim, sc)
	}
}

func (r Rules) checkPredecessor(v *Verdict, claim *corev1.PersistentVolumeClaim) {
	for _, pv := range r.Cluster.VolumesNaming(claim.Namespace, claim.Name) {
		if pv.Spec.ClaimRef.UID == "" || !volume.Released(pv) {
			continue
		}
		proof := []cache.Ref{cache.RefOf(pv)}
		if pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain && !volume.BeingRecycled(pv) {
			v.warn(proof, "volume %q keeps the data of an earlier claim %s, and does not pass to this one by itself. "+
				"An administrator can hand it over: moorage release pv/%s --to %s/%s",
				pv.Name, nameOf(claim), pv.Name, claim.Namespace, claim.Name)
		} else {
			v.warn(proof, "volume %q belonged to an earlier claim %s, and is to be erased. This claim will not get its data.",
				pv.Name, nameOf(claim))
		}
	}
}

func (r Rules) checkMissingClass(v *Verdict, claim *corev1.PersistentVolumeClaim) {
	name := volume.ClassOf(claim)
	switch {
	case name == "" && !leftToAlpha(claim), r.fitting(claim) != nil:
	case name == "":
		alpha := claim.Annotations[annAlphaClass]
		v.warn(nil, "claim %s gets no new disk: its alpha annotation %.63q names no class, and there is no default class. "+
			"Set spec.storageClassName.%s",
			nameOf(claim), alpha, suggest(alpha, r.Cluster.Classes.List()))
	default:
		v.warn([]cache.Ref{{Kind: cache.Class, Name: name}},
			"claim %s names class %q, which does not exist. It waits for that class, or for a volume of it.%s",
			nameOf(claim), name, suggest(name, r.Cluster.Classes.List()))
	}
}

// fitting returns an existing volume that could go to a claim, or nil.
func (r Rules) fitting(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolume {
	for _, pv := range append(r.Cluster.VolumesNaming(claim.Namespace, claim.Name),
		r.Cluster.FreeVolumes(volume.ClassOf(claim))...) {
		if volume.Fits(claim, pv) {
			return pv
		}
	}
	return nil
}
