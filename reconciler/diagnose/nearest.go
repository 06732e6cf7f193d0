package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/class"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

const mostNearest = 3

// misfits says why a claim cannot have a volume that is not bound.
func (w *Explainer) misfits(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) (why []string) {
	free := *pv
	free.Spec.ClaimRef = nil
	asked, has := claim.Spec.Resources.Requests.Storage(), pv.Spec.Capacity.Storage()
	switch mismatch := volume.NamedMismatch(claim, pv); {
	case storagehelpers.GetPersistentVolumeClass(pv) != volume.ClassOf(claim):
		why = append(why, fmt.Sprintf("is of class %q", storagehelpers.GetPersistentVolumeClass(pv)))
		if mismatch = volume.ReservedMismatch(claim, pv); mismatch != "" {
			why = append(why, string(mismatch))
		}
	case has.Cmp(*asked) < 0:
		why = append(why, fmt.Sprintf("holds %s (%.2fGi), and the claim asks for %s",
			has, has.AsApproximateFloat64()/class.GiB, asked))
	case mismatch != "":
		why = append(why, string(mismatch))
	case !volume.Fits(claim, &free):
		why = append(why, "does not match the claim's selector")
	}
	if ref := pv.Spec.ClaimRef; ref != nil && volume.Released(pv) {
		why = append(why, fmt.Sprintf("is %s, and keeps the data of claim %s/%s", pv.Status.Phase, ref.Namespace, ref.Name))
	} else if ref != nil && !storagehelpers.IsVolumeBoundToClaim(pv, claim) {
		why = append(why, fmt.Sprintf("is reserved for claim %s/%s", ref.Namespace, ref.Name))
	}
	reaches := func(node *corev1.Node) bool { return storagehelpers.CheckNodeAffinity(pv, node.Labels) == nil }
	if len(why) == 0 && pv.Spec.NodeAffinity != nil && !slices.ContainsFunc(w.Nodes.List(), reaches) {
		why = append(why, "has a node affinity that no node meets")
	}
	return why
}

// withNearest names the volumes that miss by one thing, those of the claim's class first.
func (w *Explainer) withNearest(f diagnosis.Finding, claim *corev1.PersistentVolumeClaim) diagnosis.Finding {
	type miss struct {
		pv   *corev1.PersistentVolume
		why  []string
		rank int
	}
	var misses []miss
	for _, pv := range w.unbound() {
		if storagehelpers.GetPersistentVolumeClass(pv) != volume.ClassOf(claim) && len(misses) >= mostNearest {
			continue
		}
		m := miss{pv: pv, why: w.misfits(claim, pv)}
		if m.rank = len(m.why); storagehelpers.GetPersistentVolumeClass(pv) != volume.ClassOf(claim) {
			m.rank += 2
		}
		if len(m.why) > 0 && m.rank <= 3 {
			misses = append(misses, m)
		}
	}
	slices.SortFunc(misses,
		func(a, b miss) int { return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.pv.Name, b.pv.Name)) })
	var texts []string
	for _, m := range misses[:min(len(misses), mostNearest)] {
		texts = append(texts, fmt.Sprintf("volume %q %s", m.pv.Name, strings.Join(m.why, " and ")))
		if m.rank == 1 && volume.Released(m.pv) && volume.Retained(m.pv) {
			f = handOver(f, m.pv, claim)
		}
	}
	if len(texts) > 0 {
		f.Cause += ". The nearest: " + strings.Join(texts, "; ")
	}
	return f
}
