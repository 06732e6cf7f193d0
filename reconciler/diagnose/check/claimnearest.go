package check

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/class"
	"moorage.dev/moorage/internal/volume"
)

const maxNearest = 3

// misfits says why the claim cannot have a volume that is not bound.
func (s claimSubject) misfits(pv *corev1.PersistentVolume) (why []string) {
	claim := s.claim
	asked, has := claim.Spec.Resources.Requests.Storage(), pv.Spec.Capacity.Storage()
	switch mismatch := volume.NamedMismatch(claim, pv); {
	case !s.hasClassOf(pv):
		why = append(why, fmt.Sprintf("has storageClassName %q", storagehelpers.GetPersistentVolumeClass(pv)))
		if mismatch = volume.ReservedMismatch(claim, pv); mismatch != "" {
			why = append(why, string(mismatch))
		}
	case has.Cmp(*asked) < 0:
		holds := has.String()
		if !strings.HasSuffix(holds, "i") { // 5G looks as large as 5Gi.
			holds += fmt.Sprintf(" (%.2fGi)", has.AsApproximateFloat64()/class.GiB)
		}
		why = append(why, fmt.Sprintf("holds %s, and the claim asks for %s", holds, asked))
	case mismatch != "":
		why = append(why, string(mismatch))
	}
	if !volume.Selects(claim, pv.Labels) {
		why = append(why, "does not match the claim's selector")
	}
	if ref := pv.Spec.ClaimRef; ref != nil && volume.Released(pv) {
		why = append(why, fmt.Sprintf("is %s, and keeps the data of claim %s/%s", pv.Status.Phase, ref.Namespace, ref.Name))
	} else if ref != nil && !storagehelpers.IsVolumeBoundToClaim(pv, claim) {
		why = append(why, fmt.Sprintf("is reserved for claim %s/%s", ref.Namespace, ref.Name))
	}
	if len(why) == 0 && pv.Spec.NodeAffinity != nil && !s.someNodeReaches(pv) {
		why = append(why, "has a node affinity that no node meets")
	}
	return why
}

func (s claimSubject) hasClassOf(pv *corev1.PersistentVolume) bool {
	return storagehelpers.GetPersistentVolumeClass(pv) == volume.ClassOf(s.claim)
}

// withNearest names the volumes that almost fit, those of the claim's class first.
func (s claimSubject) withNearest(f *finding) *finding {
	const otherClassPenalty, maxDistance = 2, 3
	type miss struct {
		pv       *corev1.PersistentVolume
		why      []string
		distance int
	}
	var misses []miss
	for _, pv := range s.unboundVolumes() {
		if !s.hasClassOf(pv) && len(misses) >= maxNearest {
			continue
		}
		m := miss{pv: pv, why: s.misfits(pv)}
		m.distance = len(m.why)
		if !s.hasClassOf(pv) {
			m.distance += otherClassPenalty
		}
		if len(m.why) > 0 && m.distance <= maxDistance {
			misses = append(misses, m)
		}
	}
	slices.SortFunc(misses,
		func(a, b miss) int {
			return cmp.Or(cmp.Compare(a.distance, b.distance), cmp.Compare(a.pv.Name, b.pv.Name))
		})
	var clauses []string
	for _, m := range misses[:min(len(misses), maxNearest)] {
		clauses = append(clauses, fmt.Sprintf("volume %q %s", m.pv.Name, strings.Join(m.why, " and ")))
		if m.distance == 1 && m.pv.Spec.ClaimRef != nil && volume.Released(m.pv) && volume.Retained(m.pv) {
			offerVolume(f, m.pv, s.claim)
		}
	}
	i := slices.IndexFunc(misses, func(m miss) bool { return len(m.why) == 1 && m.pv.Spec.ClaimRef == nil })
	if i >= 0 && i < maxNearest && f.Next == "" && f.Action != "" {
		f.Action = s.fixNearMiss(misses[i].pv) + ". Otherwise, " + strings.ToLower(f.Action[:1]) + f.Action[1:]
	}
	if len(clauses) > 0 {
		f.Cause += ". These volumes almost fit: " + strings.Join(clauses, "; ")
	}
	return f
}

// fixNearMiss is for a free volume that misses by one thing, and so was probably meant for the claim.
func (s claimSubject) fixNearMiss(pv *corev1.PersistentVolume) string {
	change := "so that it matches the volume, or correct the volume"
	if !s.hasClassOf(pv) {
		change = fmt.Sprintf("with storageClassName %q", storagehelpers.GetPersistentVolumeClass(pv))
	} else if has := pv.Spec.Capacity.Storage(); has.Cmp(*s.claim.Spec.Resources.Requests.Storage()) < 0 {
		change = fmt.Sprintf("with a request of at most %s", has)
	} else if pv.Spec.NodeAffinity != nil && !s.someNodeReaches(pv) {
		return fmt.Sprintf("To use volume %q, recreate it with a nodeAffinity that a node meets", pv.Name)
	}
	return fmt.Sprintf("To use volume %q, recreate claim %q %s", pv.Name, s.claim.Name, change)
}
