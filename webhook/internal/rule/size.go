package rule

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/growth"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
)

// noProvisioner is the provisioner of a class whose PVs are all created by hand.
const noProvisioner = "kubernetes.io/no-provisioner"

// CheckAnnotations warns about an annotation for growth that cannot be read. It is for updates too.
func CheckAnnotations(object cache.Object) (v Verdict) {
	switch o := object.(type) {
	case *corev1.PersistentVolumeClaim:
		if _, err := growth.Parse(o.Annotations); err != nil {
			v.warn(nil, "claim %s has an invalid annotation %v. Until you correct it, Moorage does not grow the claim.",
				nameOf(o), err)
		}
	case *storagev1.StorageClass:
		if _, err := growth.Parse(o.Annotations); err != nil {
			v.warn(nil, "class %s has an invalid annotation %v. Until you correct it, Moorage grows no claim of the class.",
				nameOf(o), err)
		}
	case *appsv1.StatefulSet:
		if _, err := growth.TemplateSizesOf(o); err != nil {
			v.warn(nil, "%v. Until you correct it, new replicas start at their template's size.", err)
		}
	}
	return v
}

// StatefulSetNames returns the names of the StatefulSets that could have created a new claim, the likeliest first. In
// data-my-db-0, either dash may end the template's name.
//
// It returns none for a claim from a manifest, because Flux can delete a claim that is larger than its manifest. It
// also returns none for a claim that picks an existing PV.
func StatefulSetNames(claim *corev1.PersistentVolumeClaim) (names []string) {
	if !growth.IsFromController(claim) || claim.Spec.VolumeName != "" || claim.Spec.Selector != nil ||
		!volume.ReplicaSuffix.MatchString(claim.Name) {
		return nil
	}
	name := claim.Name[:strings.LastIndexByte(claim.Name, '-')]
	for strings.Contains(name, "-") {
		_, name, _ = strings.Cut(name, "-")
		if name != "" && len(name) <= validation.DNS1123LabelMaxLength { // A pod's name is also its host name.
			names = append(names, name)
		}
	}
	return names
}

// TemplateNameOf returns the template from which a StatefulSet has created a claim, or "".
func TemplateNameOf(claim *corev1.PersistentVolumeClaim, set *appsv1.StatefulSet) string {
	for _, template := range growth.TemplateNames(set) {
		_, isReplica := volume.ReplicaOrdinal(claim.Name, template, set.Name)
		if isReplica && growth.HasReplicaLabels(claim, set) {
			return template
		}
	}
	return ""
}

// SizeReplicaClaim raises a new claim's request to the size in its StatefulSet's annotation. The change must be dropped
// if its Proof cannot be read.
//
// A larger request must not keep the claim from an existing PV. A provisioner would give it an empty disk instead.
func (r Rules) SizeReplicaClaim(claim *corev1.PersistentVolumeClaim, set *appsv1.StatefulSet) Change {
	sizes, _ := growth.TemplateSizesOf(set) // CheckAnnotations has warned whoever wrote a malformed one.
	size, asked := sizes[TemplateNameOf(claim, set)], claim.Spec.Resources.Requests.Storage()
	if asked.IsZero() || size <= asked.Value() || volume.ClassOf(claim) == "" {
		return Change{}
	}
	className := volume.ClassOf(claim)
	change := Change{Proof: append(r.findVolumesToRead(claim), cache.Ref{Kind: cache.Class, Name: className})}
	sc := r.Cluster.Classes.Get("", className)
	if sc == nil || sc.Provisioner == noProvisioner || r.mayGetExistingVolume(claim, size) {
		return change
	}
	change.Request = growth.Quantity(size)
	change.Annotations = map[string]string{growth.AnnResizedFrom: asked.String()}
	return change
}

// mayGetExistingVolume reports whether a PV that is smaller than a size could bind to the claim, now or once a move or
// an undelete has got further.
func (r Rules) mayGetExistingVolume(claim *corev1.PersistentVolumeClaim, size int64) bool {
	isTooSmall := func(pv *corev1.PersistentVolume) bool { return pv.Spec.Capacity.Storage().Value() < size }
	for _, pv := range r.Cluster.VolumesNaming(claim.Namespace, claim.Name) {
		isReserved := pv.Spec.ClaimRef.UID == ""
		// A move or an undelete that takes this PV from the name may be giving the name a smaller PV.
		if isReserved && isTooSmall(pv) || !isReserved && pv.Annotations[moving.AnnMove] != "" {
			return true
		}
	}
	return slices.ContainsFunc(r.Cluster.FreeVolumes(volume.ClassOf(claim)),
		func(pv *corev1.PersistentVolume) bool { return isTooSmall(pv) && volume.Fits(claim, pv) })
}

// findVolumesToRead returns the PVs whose reservation the cache may not show yet. A large cluster's PVs cannot all be
// read in the time of a review. There it returns those that a move or an undelete could give to the claim's name.
func (r Rules) findVolumesToRead(claim *corev1.PersistentVolumeClaim) (refs []cache.Ref) {
	if r.Cluster.Volumes.IsQuickToCatchUp() {
		return []cache.Ref{{Kind: cache.Volume}}
	}
	add := func(name string) {
		if name != "" {
			refs = append(refs, cache.Ref{Kind: cache.Volume, Name: name})
		}
	}
	if earlier := r.Cluster.Claims.Get(claim.Namespace, claim.Name); earlier != nil {
		add(earlier.Spec.VolumeName)
	}
	for _, pv := range r.Cluster.VolumesNaming(claim.Namespace, claim.Name) {
		add(pv.Name)
	}
	for _, held := range r.Cluster.ClaimsDeletedFrom(claim.Namespace) {
		deleted, err := holding.Of(held)
		if err == nil && holding.Is(r.Settings.Namespace, held) && deleted.Claim.Name == claim.Name {
			add(held.Spec.VolumeName)
		}
	}
	return refs
}
