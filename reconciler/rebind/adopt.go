package rebind

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// Adoption creates a PV for a disk that has none, and a claim for that PV. The PV is named after the disk, so two
// adoptions of one disk cannot both succeed. It stops no pod, so it needs no record.
type Adoption struct {
	// Volume has no claimRef.
	Volume *corev1.PersistentVolume
	To     types.NamespacedName
	// Resumed says that the checks found the PV, from an earlier run. Created says that this run has created it.
	Resumed, Created bool
}

// Objects returns the PV and the claim to create.
func (a Adoption) Objects() (*corev1.PersistentVolume, *corev1.PersistentVolumeClaim) {
	pv := a.Volume.DeepCopy()
	volume.Retain(pv)
	pointAt(pv, byName(a.To))
	return pv, volume.ClaimFor(pv, a.To.Namespace, a.To.Name)
}

// Observe notes a step that has succeeded.
func (a *Adoption) Observe(step engine.Step) {
	a.Created = a.Created || step.Verb == engine.VerbCreate && cache.KindOf(step.New) == cache.Volume
}

type adoption struct {
	Adoption
	destination
	// stored is the PV, if it exists. others are the PVs that have the disk's ID under another name.
	stored  *corev1.PersistentVolume
	others  []*corev1.PersistentVolume
	holders cache.Holders
}

// GatherAdoption returns the Snapshot of an Adoption. The Cluster must hold everything.
func GatherAdoption(c *cache.Cluster, request Adoption) Snapshot {
	pv := request.Volume
	a := &adoption{
		Adoption: request, destination: gatherDestination(c, request.To, pv.Name), stored: c.Volumes.Get("", pv.Name),
		holders: HoldersOf(c, pv),
	}
	a.others = slices.DeleteFunc(c.VolumesWithID(volume.DiskOf(pv)),
		func(other *corev1.PersistentVolume) bool { return other.Name == pv.Name })
	for _, use := range c.UsesOf(volume.DiskOf(pv)) {
		a.holders = append(a.holders,
			cache.Holder{Ref: cache.RefOf(use.Pod), Why: fmt.Sprintf("pod %q names it", keyOf(use.Pod))})
	}
	return Snapshot{adoption: a}
}

func (a *adoption) next() engine.Step {
	pv, claim := a.Objects()
	taken := a.whyTaken(cmp.Or(a.stored, pv))
	if taken == "" && a.claim != nil && a.claim.Spec.VolumeName == "" {
		taken = "that claim exists"
	}
	switch {
	case len(a.others) > 0:
		return refuse("volume %q already names it. If that volume is Released, give it to a claim with moorage release",
			a.others[0].Name)
	case a.Created && taken != "" && a.stored != nil && !volume.WasBound(a.stored) && !isDeleted(a.stored) &&
		volume.Retained(a.stored):
		return a.withdraw()
	case a.Created && (a.stored == nil || isDeleted(a.stored)):
		return refuse("another command has just given claim %q a volume", a.To)
	case a.stored != nil && (ClaimRefOf(a.stored).Key() != a.To || volume.Released(a.stored)):
		return refuse("volume %q already names it. If that volume is Released, give it to a claim with moorage release",
			pv.Name)
	case a.stored != nil && !a.Resumed && !a.Created:
		return refuse("another command has just adopted it, as volume %q", pv.Name)
	case taken != "":
		return refuse("it cannot go to claim %q: %s. Adopt the disk under another name, and then use "+
			"moorage move --to %[1]s --replace", a.To, taken)
	case a.stored == nil && len(a.holders) > 0:
		return refuse("it may still be in use: %s", a.holders)
	case a.stored == nil:
		return engine.Create(pv, doing("creating volume %q", pv.Name))
	case a.claim == nil:
		return engine.Create(claim, doing("creating claim %q", a.To)).RestingOn(a.reads()...)
	default:
		return engine.Done(reason.Adopted.Withf("claim %q has disk %s, as volume %q", a.To.Name, volume.DiskOf(pv), pv.Name))
	}
}

// withdraw deletes the PV that this run has created. A later claim of the name would otherwise get its data.
func (a *adoption) withdraw() engine.Step {
	return remove(a.stored, doing("deleting volume %q again, whose disk stays", a.stored.Name))
}
