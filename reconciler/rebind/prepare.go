package rebind

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
)

// checkRecords stops a run whose records are no longer its own, or would displace a claim for nothing.
func (g *group) checkRecords() engine.Step {
	if g.lost != "" {
		return inOrder(func() engine.Step { return sideBySide(g.orphans, removeOrphan) },
			func() engine.Step { return refuse("%s", g.lost) })
	}
	for _, m := range g.members {
		if m.Role == moving.Displaced && m.Kind != moving.Undo && g.successorOf(m) == nil {
			return engine.Wait(NoSuccessor(m.Record))
		}
	}
	return done
}

// removeOrphan deletes a claim that was never bound, and that nothing else would remove.
func removeOrphan(claim *corev1.PersistentVolumeClaim) engine.Step {
	if !isDeleted(claim) {
		return remove(claim, doing("deleting claim %q again", keyOf(claim)))
	}
	return releaseClaim(leaver{claim: claim})
}

// NoSuccessor says why a claim is not displaced after all.
func NoSuccessor(displaced moving.Record) reason.Reason {
	return Refused.Withf("the volume that claim %q was to get is no longer part of this operation, so it cannot be "+
		"carried on. To leave the claim as it was, run: %s", displaced.From.Claim.Key(), displaced.UndoCommand())
}

// successorOf returns the member that gives a volume to a displaced member's name, or nil.
func (g *group) successorOf(displaced *member) *member {
	for _, m := range g.members {
		if m.To.Claim.Key() == displaced.From.Claim.Key() {
			return m
		}
	}
	return nil
}

// dropErased ends the part of a PV whose claim was deleted after its policy had been restored. Its deleter would wait
// for ever for a temporary claim that names the PV.
func (g *group) dropErased(m *member) engine.Step {
	if !BeingErased(m.pv) || m.converts() {
		return done
	}
	return inOrder(func() engine.Step { return g.removeTemporaries(m) }, func() engine.Step { return g.removeWakeUp(m) },
		func() engine.Step { return g.describeCopy(m) },
		func() engine.Step { return m.endRecord(func(*corev1.PersistentVolume) {}) })
}

// describeCopy saves the claim on a copy that outlives its original, so that an undelete restores it whole.
func (g *group) describeCopy(m *member) engine.Step {
	copied, owner := m.made, m.To
	if m.Kind == moving.Undo {
		owner = m.From
	}
	ref := ClaimRefOf(copied)
	if ref.Key() != owner.Claim.Key() || ref.UID == "" || g.owners[copied.Name] != nil || !volume.Retained(copied) {
		return done
	}
	return patch(copied, doing("keeping the copy, volume %q", copied.Name), func(pv *corev1.PersistentVolume) {
		delete(pv.Annotations, moving.AnnReservedIn)
		moving.LastClaim{Owner: owner, BoundTo: ref.UID}.Write(pv)
	})
}

// retainVolumes keeps every PV that is about to lose its claim. It runs before each other step, because a GitOps tool
// that applies a PV puts its policy back.
func (g *group) retainVolumes() engine.Step {
	return inOrder(g.forEach(func(m *member) engine.Step {
		volumes := []*corev1.PersistentVolume{m.pv, m.target()}
		return sideBySide(volumes, func(pv *corev1.PersistentVolume) engine.Step { return g.retainVolume(m, pv) })
	}), g.forLeavers(g.recordDisplaced))
}

func (g *group) retainVolume(m *member, pv *corev1.PersistentVolume) engine.Step {
	if pv == nil || volume.Retained(pv) || pv == m.target() && m.delivered() {
		return done
	}
	owner := g.owners[pv.Name]
	keptByFinalizer := owner != nil && (controllerutil.ContainsFinalizer(owner, holding.Finalizer) ||
		holding.Is(g.Own, owner) || !isDeleted(owner))
	switch {
	case BeingErased(pv) && !m.converts(): // The disk of a conversion is in use, so it can still be saved.
		return refuse("volume %q is being erased", pv.Name)
	case isDeleted(pv) && m.Role != moving.Displaced && keptByFinalizer:
		return done
	default:
		return patch(pv, doing("setting volume %q to Retain", pv.Name), volume.Retain)
	}
}

// recordDisplaced stores a record on the PV of a claim that the plan did not know, or that was bound since.
func (g *group) recordDisplaced(l leaver) engine.Step {
	isMembers := func(m *member) bool { return m.pv == l.pv || m.target() == l.pv }
	switch {
	case l.pv == nil || slices.ContainsFunc(g.members, isMembers):
		return done
	case l.pv.Annotations[moving.AnnMove] != "":
		return refuse("another moorage command is working on claim %q", keyOf(l.claim))
	}
	why := doing("keeping volume %q of claim %q", l.pv.Name, keyOf(l.claim))
	return engine.Patch(l.pv, why, func(pv *corev1.PersistentVolume) {
		DisplacedBy(l.of.Record, l.claim, l.pv).Write(pv)
		volume.Retain(pv)
	})
}

func (g *group) ensureNamespaces() engine.Step {
	for _, name := range slices.Sorted(maps.Keys(g.namespaces)) {
		switch namespace := g.namespaces[name]; {
		case namespace == nil:
			return engine.Create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}},
				doing("creating namespace %q", name))
		case isDeleted(namespace):
			return refuse("namespace %q is being deleted. Wait until it is gone", name)
		}
	}
	return done
}
