package rule

import (
	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/volume"
)

func (r Rules) checkClaim(v *Verdict, claim *corev1.PersistentVolumeClaim) {
	// A claim that names its PV needs no class. The PV may be created later, as in a restore.
	if claim.Spec.VolumeName != "" {
		return
	}
	r.checkEarlierClaim(v, claim)
	if sc := r.Cluster.Classes.Get("", volume.ClassOf(claim)); sc == nil {
		r.checkMissingClass(v, claim)
	} else {
		r.checkProvisioning(v, claim, sc)
	}
}

// checkEarlierClaim warns if a Released PV belonged to an earlier claim with the same name.
func (r Rules) checkEarlierClaim(v *Verdict, claim *corev1.PersistentVolumeClaim) {
	for _, pv := range r.Cluster.VolumesNaming(claim.Namespace, claim.Name) {
		if pv.Spec.ClaimRef.UID == "" || !volume.Released(pv) {
			continue
		}
		proof := []cache.Ref{cache.RefOf(pv)}
		if volume.Retained(pv) {
			v.warn(proof, "volume %q keeps the data of an earlier claim %s, so it does not bind to this claim automatically. "+
				"An administrator can give it to this claim with: moorage release pv/%s --to %s/%s",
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
	case name == "" && !hasOnlyAlphaClass(claim), r.findFittingVolume(claim) != nil:
	case name == "":
		alpha := claim.Annotations[annAlphaClass]
		v.warn(nil, "claim %s gets no new disk: its alpha annotation %.63q names no class, and there is no default class. "+
			"Set spec.storageClassName.%s",
			nameOf(claim), alpha, suggestName(alpha, r.Cluster.Classes.List()))
	default:
		v.warn([]cache.Ref{{Kind: cache.Class, Name: name}},
			"claim %s names class %q, which does not exist. "+
				"The claim stays Pending until the class, or a volume with that storageClassName, is created.%s",
			nameOf(claim), name, suggestName(name, r.Cluster.Classes.List()))
	}
}

// findFittingVolume returns an existing PV that the claim could bind to, or nil.
func (r Rules) findFittingVolume(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolume {
	reserved := r.Cluster.VolumesNaming(claim.Namespace, claim.Name)
	free := r.Cluster.FreeVolumes(volume.ClassOf(claim))
	for _, pv := range append(reserved, free...) {
		if volume.Fits(claim, pv) {
			return pv
		}
	}
	return nil
}
