package rule

import (
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/class"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/volume"
)

func (r Rules) checkClass(v *Verdict, sc *storagev1.StorageClass) {
	if !class.Serves(sc) {
		return
	}
	parsed, err := r.Settings.Classes().Parse(sc)
	switch {
	case !r.provisions(sc):
	case err != nil && !stockAccepts(err):
		v.refuse(nil, "%v.", err)
	case err != nil:
		v.warn(nil, "%v.", err)
	case parsed.Usable() != nil:
		v.warn(nil, "%v. A claim gets a disk only if its VolumeAttributesClass corrects that.", parsed.Usable())
	case parsed.Warning() != "":
		v.warn(nil, "%s.", parsed.Warning())
	}
	r.checkImmediate(v, sc, parsed)
}

// checkProvisioning checks whether the claim's StorageClass can provision a suitable disk for the claim.
func (r Rules) checkProvisioning(v *Verdict, claim *corev1.PersistentVolumeClaim, sc *storagev1.StorageClass) {
	// If the claim's name is taken, the API server is about to return AlreadyExists, which is what the client expects.
	if !class.Serves(sc) || mayBeRestore(claim) || r.Cluster.Claims.Get(claim.Namespace, claim.Name) != nil {
		return
	}
	var own Verdict
	parsed, classErr := r.Settings.Classes().Parse(sc)
	switch claimErr := parsed.Admits(claim); {
	case classErr != nil:
		// The claim itself may be valid, and gets its disk once the StorageClass has been replaced.
		if r.provisions(sc) {
			own.warn([]cache.Ref{cache.RefOf(sc)}, "claim %s gets no disk until an administrator corrects %v.",
				nameOf(claim), classErr)
		}
	case ptr.Deref(claim.Spec.VolumeAttributesClassName, "") == "" && claimErr != nil:
		// Only warn, because a PV for the claim may be applied a moment later (kubernetes-sigs/aws-efs-csi-driver#639).
		own.warn([]cache.Ref{cache.RefOf(sc)}, "%v. No existing volume fits it either, so it waits for one.", claimErr)
	default:
		r.checkImmediate(&own, sc, parsed)
	}
	if len(own.Warnings) > 0 && r.findFittingVolume(claim) == nil {
		v.Warnings, v.Proof = append(v.Warnings, own.Warnings...), append(v.Proof, own.Proof...)
	}
}

// mayBeRestore reports whether a claim looks like those that backup tools create. Such tools supply the PV themselves.
func mayBeRestore(claim *corev1.PersistentVolumeClaim) bool {
	return claim.Spec.Selector != nil || claim.Spec.DataSource != nil || claim.Spec.DataSourceRef != nil
}

func (r Rules) provisions(sc *storagev1.StorageClass) bool {
	return r.Settings.Does(config.Provision) && r.isOfOurCloud(sc)
}

func stockAccepts(err error) bool {
	refusal, refused := errors.AsType[*class.Refusal](err)
	return refused && refusal.StockAccepts()
}

func (r Rules) checkImmediate(v *Verdict, sc *storagev1.StorageClass, parsed class.Class) {
	if volume.Delayed(sc) || parsed.Availability != "" {
		return
	}
	zones := r.Cluster.Zones()
	if named := parsed.NamedZones(); len(named) > 0 {
		zones = slices.DeleteFunc(zones, func(zone cloud.Zone) bool { return !slices.Contains(named, zone) })
	}
	if len(zones) > 1 {
		v.warn(nil, "class %s picks a disk's zone, one of %d, before its pod is known, "+
			"so the pod may not be able to run there. Prefer a class with volumeBindingMode: WaitForFirstConsumer.",
			nameOf(sc), len(zones))
	}
}
