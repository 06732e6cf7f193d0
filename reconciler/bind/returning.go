package bind

import (
	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/volume"
)

// noteReturning tracks PVs that are being recycled, so that a claim waiting for one is told so, and is not told that
// there is no volume (P9).
func (m *matcher) noteReturning(name string, pv *corev1.PersistentVolume) {
	old := m.returning[name]
	switch returns := pv != nil && (volume.ScrubInProgress(pv) || volume.Released(pv) && volume.BeingRecycled(pv)); {
	case returns:
		m.returning[name] = pv
		if old == nil {
			m.poolChanged(pv)
		}
	case old != nil:
		delete(m.returning, name)
		m.poolChanged(old)
	}
}

func (m *matcher) returningFor(claim *corev1.PersistentVolumeClaim) (first *corev1.PersistentVolume) {
	for _, pv := range m.returning {
		if volume.NamedMismatch(claim, pv) == "" && volume.Selects(claim, pv.Labels) &&
			(first == nil || pv.Name < first.Name) {
			first = pv
		}
	}
	return first
}
