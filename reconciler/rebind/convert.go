package rebind

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
)

// Converted returns the CSI PV for the disk of an in-tree PV. It has no claimRef.
func Converted(old *corev1.PersistentVolume, name string) (*corev1.PersistentVolume, error) {
	translated, err := volume.AsCSI(old)
	if err != nil {
		return nil, err
	}
	pv := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: maps.Clone(old.Labels), Annotations: maps.Clone(old.Annotations)},
		Spec:       *translated.Spec.DeepCopy(),
	}
	pointAt(pv, moving.ClaimID{})
	for _, key := range []string{
		moving.AnnMove, moving.AnnMovedFrom, moving.AnnLastClaim, storagehelpers.AnnMigratedTo, "kubernetes.io/createdby",
	} {
		delete(pv.Annotations, key)
	}
	if metav1.HasAnnotation(pv.ObjectMeta, storagehelpers.AnnDynamicallyProvisioned) {
		// The CSI provisioner deletes only the disks of PVs that name it.
		pv.Annotations[storagehelpers.AnnDynamicallyProvisioned] = pv.Spec.CSI.Driver
	}
	return pv, nil
}

// convertVolume creates the CSI PV, already reserved, once nothing uses the disk through the in-tree PV.
func (g *group) convertVolume(m *member) engine.Step {
	switch {
	case !m.converts():
		return done
	case m.made != nil && volume.DiskOf(m.made).Canonical() != volume.DiskOf(m.pv).Canonical():
		return refuse("volume %q exists, and has another disk than volume %q", m.made.Name, m.pv.Name)
	case m.made != nil:
		return done
	}
	pv, err := Converted(m.pv, m.Converted)
	if err != nil {
		return refuse("%v", err)
	}
	g.reserve(pv, m.To.Claim.Key())
	return g.takeVolume(m, m.pv, engine.Create(pv, doing("creating the CSI volume %q on the same disk", pv.Name)))
}

// deleteTwin deletes the PV object that is left over from a conversion, or from its undoing. The disk stays, under the
// other PV.
func (g *group) deleteTwin(pv *corev1.PersistentVolume) engine.Step {
	switch {
	case !volume.Retained(pv):
		return patch(pv, doing("setting volume %q to Retain", pv.Name), volume.Retain)
	case !volume.Released(pv):
		return waitFor("volume %q to be Released", pv.Name)
	default:
		return remove(pv, doing("deleting volume %q, whose disk stays", pv.Name))
	}
}
