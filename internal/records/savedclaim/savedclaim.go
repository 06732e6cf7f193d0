// Package savedclaim is the stored form of a claim, inside a holding claim or the record of a move.
package savedclaim

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/volume"
)

// maxSaved is the limit in bytes for a saved claim's labels, and separately for its annotations. A record may grow
// sixfold as JSON, and must fit in the 256 KiB that an object has for annotations.
const maxSaved = 8 << 10

// Claim is the data needed to recreate a claim. Its JSON form must never change.
type Claim struct {
	Namespace   string                              `json:"namespace"`
	Name        string                              `json:"name"`
	Labels      map[string]string                   `json:"labels,omitempty"`
	Annotations map[string]string                   `json:"annotations,omitempty"`
	AccessModes []corev1.PersistentVolumeAccessMode `json:"accessModes"`
	// Class is nil if the claim should use its PV's class.
	Class   *string             `json:"class,omitempty"`
	Request corev1.ResourceList `json:"request"`
}

// controllerKeyPrefixes are the prefixes of the annotations that controllers write. With those annotations, a new claim
// would appear to be bound or partly provisioned.
var controllerKeyPrefixes = []string{
	"pv.kubernetes.io/", "volume.kubernetes.io/", "volume.beta.kubernetes.io/", "kubectl.kubernetes.io/", volume.Prefix,
}

// Of returns the saved form of a claim. It omits the data source. It also omits owner references and finalizers, which
// would get the new claim garbage-collected or block its deletion.
func Of(claim *corev1.PersistentVolumeClaim) Claim {
	return Claim{
		Namespace:   claim.Namespace,
		Name:        claim.Name,
		Labels:      userEntriesThatFit(claim.Labels),
		Annotations: userEntriesThatFit(claim.Annotations),
		AccessModes: slices.Compact(slices.Sorted(slices.Values(claim.Spec.AccessModes))),
		Class:       new(volume.ClassOf(claim)),
		Request:     corev1.ResourceList{corev1.ResourceStorage: *claim.Spec.Resources.Requests.Storage()},
	}
}

// userEntriesThatFit returns the entries that no controller wrote. If they exceed maxSaved, it keeps the smallest.
func userEntriesThatFit(all map[string]string) map[string]string {
	size := func(key string) int { return len(key) + len(all[key]) }
	bySize := map[int][]string{} // There may be 100,000 keys. Grouping by size avoids sorting those that cannot fit.
	for key := range all {
		bySize[size(key)] = append(bySize[size(key)], key)
	}
	kept, room := map[string]string{}, maxSaved
	for _, each := range slices.Sorted(maps.Keys(bySize)) {
		if each > room {
			break
		}
		for _, key := range slices.Sorted(slices.Values(bySize[each])) {
			if each <= room && (!isControllerKey(key) || key == volume.AnnGrowLimit || key == volume.AnnGrowAt) {
				kept[key], room = all[key], room-each
			}
		}
	}
	return kept
}

func isControllerKey(key string) bool {
	return slices.ContainsFunc(controllerKeyPrefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

// WorthKeeping returns those of a claim's labels or annotations that a controller reads, or that Of would save.
func WorthKeeping(all map[string]string) map[string]string {
	size := 0
	for key, value := range all {
		size += len(key) + len(value)
	}
	if size <= maxSaved {
		return all
	}
	kept := userEntriesThatFit(all)
	for key, value := range all {
		if isControllerKey(key) || strings.HasPrefix(key, "volume.alpha.kubernetes.io/") {
			kept[key] = value
		}
	}
	return kept
}

// Key returns the claim's namespace and name.
func (s Claim) Key() types.NamespacedName {
	return types.NamespacedName{Namespace: s.Namespace, Name: s.Name}
}

// For returns a new claim that can bind only to this PV. It omits a resize or a VolumeAttributesClass change that was
// never carried out, because the claim would then not match the PV.
func (s Claim) For(pv *corev1.PersistentVolume) *corev1.PersistentVolumeClaim {
	claim := volume.ClaimFor(pv, s.Namespace, s.Name)
	claim.Labels, claim.Annotations = maps.Clone(s.Labels), maps.Clone(s.Annotations)
	if s.Class != nil {
		claim.Spec.StorageClassName = s.Class
	}
	pvLacks := func(mode corev1.PersistentVolumeAccessMode) bool { return !slices.Contains(pv.Spec.AccessModes, mode) }
	if !slices.ContainsFunc(s.AccessModes, pvLacks) && len(s.AccessModes) > 0 {
		claim.Spec.AccessModes = s.AccessModes
	}
	if size := s.Request.Storage(); size.Sign() > 0 && size.Cmp(*pv.Spec.Capacity.Storage()) < 0 {
		claim.Spec.Resources.Requests = s.Request
	}
	return claim
}
