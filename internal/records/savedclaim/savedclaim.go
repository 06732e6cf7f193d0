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

// maxSaved bounds a saved claim's labels, and its annotations, in bytes. A record may grow sixfold as JSON, and must
// fit in the 256 KiB that an object has for annotations.
const maxSaved = 8 << 10

// Claim is what it takes to create a claim again. Its JSON form is permanent.
type Claim struct {
	Namespace   string                              `json:"namespace"`
	Name        string                              `json:"name"`
	Labels      map[string]string                   `json:"labels,omitempty"`
	Annotations map[string]string                   `json:"annotations,omitempty"`
	AccessModes []corev1.PersistentVolumeAccessMode `json:"accessModes"`
	// Class is nil where the claim is to have its volume's.
	Class   *string             `json:"class,omitempty"`
	Request corev1.ResourceList `json:"request"`
}

// controllersKeys begin the annotations with which a new claim would pass for bound, or for half made.
var controllersKeys = []string{
	"pv.kubernetes.io/", "volume.kubernetes.io/", "volume.beta.kubernetes.io/", "kubectl.kubernetes.io/", volume.Prefix,
}

// Of leaves out owners and finalizers, with which the new claim would be collected or kept, and the data source.
func Of(claim *corev1.PersistentVolumeClaim) Claim {
	return Claim{
		Namespace: claim.Namespace, Name: claim.Name, Labels: smallest(claim.Labels),
		Annotations: smallest(claim.Annotations),
		AccessModes: slices.Compact(slices.Sorted(slices.Values(claim.Spec.AccessModes))), Class: new(volume.ClassOf(claim)),
		Request: corev1.ResourceList{corev1.ResourceStorage: *claim.Spec.Resources.Requests.Storage()},
	}
}

// smallest returns the user's own entries, or as many of them as fit.
func smallest(all map[string]string) map[string]string {
	size := func(key string) int { return len(key) + len(all[key]) }
	bySize := map[int][]string{} // There may be a hundred thousand, of which only the few that fit are sorted.
	for key := range all {
		bySize[size(key)] = append(bySize[size(key)], key)
	}
	kept, room := map[string]string{}, maxSaved
	for _, each := range slices.Sorted(maps.Keys(bySize)) {
		if each > room {
			break
		}
		for _, key := range slices.Sorted(slices.Values(bySize[each])) {
			if each <= room && !controllersKey(key) {
				kept[key], room = all[key], room-each
			}
		}
	}
	return kept
}

func controllersKey(key string) bool {
	return slices.ContainsFunc(controllersKeys, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

// WorthKeeping returns those of a claim's labels or annotations that a controller reads, or that Of would take.
func WorthKeeping(all map[string]string) map[string]string {
	size := 0
	for key, value := range all {
		size += len(key) + len(value)
	}
	if size <= maxSaved {
		return all
	}
	kept := smallest(all)
	for key, value := range all {
		if controllersKey(key) || strings.HasPrefix(key, "volume.alpha.kubernetes.io/") {
			kept[key] = value
		}
	}
	return kept
}

// Key names the claim.
func (s Claim) Key() types.NamespacedName {
	return types.NamespacedName{Namespace: s.Namespace, Name: s.Name}
}

// For returns the claim, made to bind to this PV and no other. A resize or a change of attributes that was never
// carried out is left out, as the two would not bind with it.
func (s Claim) For(pv *corev1.PersistentVolume) *corev1.PersistentVolumeClaim {
	claim := volume.ClaimFor(pv, s.Namespace, s.Name)
	claim.Labels, claim.Annotations = maps.Clone(s.Labels), maps.Clone(s.Annotations)
	if s.Class != nil {
		claim.Spec.StorageClassName = s.Class
	}
	if !slices.ContainsFunc(s.AccessModes, func(mode corev1.PersistentVolumeAccessMode) bool {
		return !slices.Contains(pv.Spec.AccessModes, mode)
	}) && len(s.AccessModes) > 0 {
		claim.Spec.AccessModes = s.AccessModes
	}
	if size := s.Request.Storage(); size.Sign() > 0 && size.Cmp(*pv.Spec.Capacity.Storage()) < 0 {
		claim.Spec.Resources.Requests = s.Request
	}
	return claim
}
