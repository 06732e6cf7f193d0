package rebind

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/growth"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
)

// annWakeUp is on a claim or a StatefulSet for a moment. The change wakes its controller, or ends a back-off.
const annWakeUp = volume.Prefix + "moved"

// TemplateOf returns the template from which a StatefulSet creates a claim, or nil. The StatefulSet may be nil.
func TemplateOf(set *appsv1.StatefulSet, claim string) (template *corev1.PersistentVolumeClaim, ordinal int32) {
	if set == nil {
		return nil, 0
	}
	for i, template := range set.Spec.VolumeClaimTemplates {
		if ordinal, isReplica := volume.ReplicaOrdinal(claim, template.Name, set.Name); isReplica {
			return &set.Spec.VolumeClaimTemplates[i], ordinal
		}
	}
	return nil, 0
}

// RecreatedAs returns what a claim would ask for if it were created again. That is the claim itself, unless it is a
// resized replica's. Its StatefulSet then asks for the template's size, and the webhook does not raise that size for a
// claim that has a smaller PV reserved. The StatefulSet and the claim may be nil.
func RecreatedAs(set *appsv1.StatefulSet, claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolumeClaim {
	if claim == nil {
		return nil
	}
	template, _ := TemplateOf(set, claim.Name)
	if template == nil || set.Annotations[growth.AnnSize] == "" && claim.Annotations[growth.AnnResizedFrom] == "" ||
		growth.OwnerOf(claim, true).Tool != growth.NoTool {
		return claim
	}
	next := *claim
	next.Spec.Resources = template.Spec.Resources
	return &next
}

// ignoresReservation reports whether the claim that a StatefulSet or a GitOps tool would create under the name To
// cannot bind to the target, as when only the PV has a VolumeAttributesClass.
func (m *member) ignoresReservation() bool {
	template, _ := TemplateOf(m.set, m.To.Claim.Name)
	return slices.ContainsFunc([]*corev1.PersistentVolumeClaim{template, RecreatedAs(m.set, m.claim)},
		func(claim *corev1.PersistentVolumeClaim) bool {
			return claim != nil && m.target() != nil && volume.ReservedMismatch(claim, m.target()) != ""
		})
}

// reserveTarget reserves the target for a name that an old claim still has.
func (g *group) reserveTarget(m *member) engine.Step {
	if m.target() == nil || !g.mustLeave(m.claim) || m.ignoresReservation() {
		return done
	}
	return g.reserveVolume(m, m.target(), m.To.Claim.Key())
}

// reserveVolume ends with a PV Available for a claim's name alone. The binder must know that before the claim exists.
func (g *group) reserveVolume(m *member, pv *corev1.PersistentVolume, claim types.NamespacedName) engine.Step {
	switch {
	case ClaimRefOf(pv) == byName(claim) && pv.Status.Phase == corev1.VolumeAvailable:
		return done
	case ClaimRefOf(pv) == byName(claim):
		return waitFor("volume %q to be Available", pv.Name)
	}
	return g.takeVolume(m, pv, engine.Patch(pv, doing("reserving volume %q for claim %q", pv.Name, claim),
		func(pv *corev1.PersistentVolume) { g.reserve(pv, claim) }))
}

func (g *group) reserve(pv *corev1.PersistentVolume, claim types.NamespacedName) {
	volume.Retain(pv)
	pointAt(pv, byName(claim))
	metav1.SetMetaDataAnnotation(&pv.ObjectMeta, moving.AnnReservedIn, string(g.namespaces[claim.Namespace].UID))
}

// takeVolume returns a write that gives a PV's data to another claim, once the PV is this member's to take.
func (g *group) takeVolume(m *member, pv *corev1.PersistentVolume, write engine.Step) engine.Step {
	ref, owner := ClaimRefOf(pv), g.owners[pv.Name]
	switch {
	case BeingErased(pv):
		return refuse("volume %q is being erased", pv.Name)
	case ref.Namespace != g.Own && !m.Concerns(ref.Key()):
		return refuse("somebody has changed the claimRef of volume %q, so this operation can no longer use that volume. "+
			"Its data is untouched. To see who has it, run: moorage explain pv/%[1]s. "+
			"To leave it to them, remove this operation's record: kubectl annotate pv %[2]s %[3]s-",
			pv.Name, m.pv.Name, moving.AnnMove)
	case owner != nil && !g.mustLeave(owner) && !g.standsIn(m, owner):
		return refuse("volume %q belongs to claim %q now", pv.Name, keyOf(owner))
	case owner == nil && ref.UID != "" && !volume.Released(pv):
		// The claim was read before the PV, and may have been created since. Only a binder can tell that it is gone.
		return waitFor("volume %q to be Released", pv.Name)
	case owner != nil && owner.Status.Phase == corev1.ClaimPending && cmp.Or(owner.Spec.VolumeName, pv.Name) == pv.Name:
		// P1: a binder that is still at work would mark that claim Bound after the PV has gone to another.
		return m.awaitBound(pv, owner)
	case owner != nil && owner == m.claim && pv == m.target() && isDeleted(owner):
		return write // The data stays under its name, so the pods may go on running.
	case len(g.users[pv.Name]) > 0:
		return waitFor("volume %q to be free: %s", pv.Name, g.users[pv.Name])
	case m.Kind == moving.Move && ref.Namespace != g.Own:
		// Every write must have reached the disk before it is copied, or shown to another namespace.
		return write.RestingOn(cache.Ref{Kind: cache.Pod, Namespace: ref.Namespace}, cache.Ref{Kind: cache.Attachment})
	default:
		return write
	}
}

// standsIn reports whether a claim is a temporary claim of this member, or the holding claim of one of its claims.
// Another holding claim has another tenant's data.
func (g *group) standsIn(m *member, claim *corev1.PersistentVolumeClaim) bool {
	deleted, err := holding.Of(claim)
	return claim.Namespace == g.Own && claim.Labels[moving.Label] == m.ID ||
		holding.Is(g.Own, claim) && err == nil && m.Concerns(deleted.Claim.Key())
}

// releaseStrays ends the reservation of an empty PV that was provisioned for a claim while that was being replaced.
// Stock's binder may give the deleted claim our PV instead, and then reserves the empty one for the next claim.
func (g *group) releaseStrays(m *member) engine.Step {
	return sideBySide(m.strays, func(pv *corev1.PersistentVolume) engine.Step {
		nobody := ClaimRefOf(pv)
		nobody.UID = moving.NoClaim
		left := g.left(m, nil)
		left.LastClaim, left.Displaced = nobody.UID, true
		return patch(pv, doing("ending the reservation of the empty volume %q", pv.Name), func(pv *corev1.PersistentVolume) {
			pointAt(pv, nobody)
			left.Write(pv)
		})
	})
}

// freeNames lets the old claims go. createClaim then takes each name, unless a controller is quicker.
//
// A name whose next claim would ignore the reservation goes first. If a controller gives that name an empty claim, the
// pod's other claims are then still held, so the pod cannot start on a mix.
func (g *group) freeNames() engine.Step {
	free := func(first bool) phase {
		return g.forLeavers(func(l leaver) engine.Step {
			i := slices.IndexFunc(g.members, func(m *member) bool { return m.claim == l.claim })
			if first != (i >= 0 && g.members[i].ignoresReservation()) {
				return done
			}
			step := releaseClaim(l)
			switch {
			case i < 0:
				return step
			case step.Verb != engine.VerbDone:
				return confirmed(step, g.members[i].target())
			default:
				return waitFor("claim %q to go. It has the finalizers %q", keyOf(l.claim), l.claim.Finalizers)
			}
		})
	}
	return inOrder(free(true), free(false))
}

// releaseClaim removes Moorage's finalizers from a deleted claim. A PV that is not Retain still needs undelete's.
func releaseClaim(l leaver) engine.Step {
	return patch(l.claim, doing("letting the old claim %q go", keyOf(l.claim)), func(claim *corev1.PersistentVolumeClaim) {
		controllerutil.RemoveFinalizer(claim, moving.Finalizer)
		if l.pv == nil || volume.Retained(l.pv) {
			controllerutil.RemoveFinalizer(claim, holding.Finalizer)
		}
	})
}

func (g *group) bindTarget(m *member) engine.Step {
	if !m.gives() {
		return done
	}
	return g.bindVolume(m, m.target(), m.claim)
}

// bindVolume ends with a claim Bound to a PV.
func (g *group) bindVolume(m *member, pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) engine.Step {
	switch {
	case volume.Paired(claim, pv) && claim.Status.Phase == corev1.ClaimBound:
		return done
	case claim.Spec.VolumeName == "" || ClaimRefOf(pv) == moving.IDOf(claim):
		return m.awaitBound(pv, claim)
	}
	give := engine.Patch(pv, doing("giving volume %q to claim %q", pv.Name, keyOf(claim)),
		func(pv *corev1.PersistentVolume) { pointAt(pv, moving.IDOf(claim)) })
	return g.takeVolume(m, pv, give.RestingOn(cache.RefOf(claim)))
}

// awaitBound waits for the binder. Stock's binder looks at a claim when that changes, and otherwise only every 15 s.
func (m *member) awaitBound(pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) engine.Step {
	waiting := waitFor("claim %q to be Bound", keyOf(claim))
	if pv.Status.Phase != corev1.VolumeBound || claim.Annotations[annWakeUp] == m.ID {
		return waiting
	}
	return engine.Patch(claim, waiting.Why, func(claim *corev1.PersistentVolumeClaim) {
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, annWakeUp, m.ID)
	})
}
