package rebind

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
)

// mostUnplanned bounds the claims that one run replaces beyond its plan, as their creator could go on creating more.
const mostUnplanned = 3

// checkNewClaims deals with claims that were created or deleted since the plan was made.
func (g *group) checkNewClaims(m *member) engine.Step {
	return inOrder(func() engine.Step { return g.checkDestination(m) }, func() engine.Step {
		switch former := m.former; {
		case former == nil:
			return done
		case m.target() == nil && m.gives() && g.mustLeave(former) && isDeleted(former) && !isHeld(former) &&
			len(withNode(m.formerPods)) > 0:
			// Its name would be free as soon as its pods stop, and there is no new PV to reserve for that name yet.
			return refuse("somebody has deleted claim %q, so its move cannot be carried on. %s",
				keyOf(former), m.AbandonAdvice())
		case m.Kind == moving.Undo && m.Role != moving.Displaced && !g.isListed(former) && m.hasVolumeOf(former) &&
			(m.Role == moving.StaysDeleted && former.UID != m.From.UID || m.gives() && former != m.claim):
			return g.addLeaving(m, former, m.formerPods)
		default:
			return done
		}
	})
}

func (g *group) checkDestination(m *member) engine.Step {
	claim, target := m.claim, m.target()
	switch {
	case slices.Contains(g.settled, m.To.Claim.Key()) && !m.asksForTarget():
		return engine.Wait(DeletedAgain(m.To.Claim.Key()))
	case claim == nil || g.isListed(claim) || m.asksForTarget():
		return done
	case isDeleted(claim):
		return engine.Wait(DeletedAgain(keyOf(claim))).RestingOn(cache.RefOf(claim))
	case claim.Spec.VolumeName == "" && target != nil && volume.Fits(claim, target) && target.Spec.ClaimRef != nil:
		return done // The binder gives it the reserved PV.
	case claim.Spec.VolumeName == "":
		return g.addLeaving(m, claim, m.pods)
	case m.Kind == moving.Undo && slices.ContainsFunc(g.members, func(o *member) bool { return o.hasVolumeOf(claim) }):
		return g.addLeaving(m, claim, m.pods) // It has taken a volume that the undone operation had reserved for it.
	case (g.Replace || m.Kind == moving.Undo) && madeFor(m.claimVolume, claim):
		return g.addLeaving(m, claim, m.pods)
	default:
		return refuse("somebody has just created claim %q, and it has volume %q. "+
			"To give it the data of volume %q instead, add --replace. Both volumes are kept",
			keyOf(claim), claim.Spec.VolumeName, m.pv.Name).RestingOn(cache.RefOf(claim))
	}
}

// DeletedAgain ends a run, which would otherwise create a claim as often as it is pruned.
func DeletedAgain(claim types.NamespacedName) reason.Reason {
	return Refused.Withf("somebody deleted claim %q while this command ran. "+
		"A GitOps tool does that if the claim is not in its source: "+
		"add the claim there, or suspend pruning, before you run this again", claim)
}

func (g *group) addLeaving(m *member, claim *corev1.PersistentVolumeClaim, pods []*corev1.Pod) engine.Step {
	if len(m.Leaving)-m.part.Leaving >= mostUnplanned {
		return refuse("claim %q keeps being recreated with a spec that cannot bind to volume %q. "+
			"Suspend the GitOps tool or the operator that creates it, then run this command again. "+
			"You can resume that tool once this command has finished", keyOf(claim), m.pv.Name)
	}
	return inOrder(func() engine.Step { return g.checkEvictable(claim, withNode(pods)) }, func() engine.Step {
		return m.amend(doing("claim %q has just been created, and is replaced too", keyOf(claim)),
			func(r *moving.Record) { r.Leaving = append(r.Leaving, moving.IDOf(claim)) })
	})
}

func (g *group) checkEvictable(claim *corev1.PersistentVolumeClaim, pods []*corev1.Pod) engine.Step {
	for _, pod := range pods {
		switch {
		case isDeleted(pod):
		case !g.Evict:
			return refuse("pod %q has started to use claim %q. Stop the pod, or add --evict", keyOf(pod), claim.Name)
		case metav1.GetControllerOfNoCopy(pod) == nil && !volume.Ended(pod):
			return refuse("pod %q uses claim %q, and has no controller that would recreate it. Delete the pod yourself",
				keyOf(pod), claim.Name)
		}
	}
	return done
}

// holdNames makes sure that every name of the group is taken by a claim on which no pod can start.
func (g *group) holdNames() engine.Step {
	return inOrder(g.forEach(g.createClaim), g.forLeavers(func(l leaver) engine.Step {
		if isDeleted(l.claim) {
			return done
		}
		return patch(l.claim, doing("adding a finalizer to claim %q", keyOf(l.claim)),
			func(claim *corev1.PersistentVolumeClaim) { controllerutil.AddFinalizer(claim, moving.Finalizer) })
	}), g.forLeavers(func(l leaver) engine.Step {
		if l.deletedBeside != nil {
			return refuse("%s", WhyNotEvicted(l.of.Record, l.claim.Name, l.deletedBeside))
		}
		return g.checkEvictable(l.claim, l.pods) // The deletion cannot be taken back.
	}), g.forLeavers(g.deleteLeaver))
}

// WhyNotEvicted says why an operation under way does not evict a pod that has another, deleted claim, and how to go on.
func WhyNotEvicted(r moving.Record, claim string, deleted *corev1.PersistentVolumeClaim) string {
	advice := map[moving.Kind]string{
		moving.Move: "Abandoning the move restores the deleted claim too. " + r.AbandonAdvice(),
		moving.Undo: "Run this command again. It then restores the deleted claim too",
		// The pod cannot run until this operation has ended as well.
		moving.Undelete: fmt.Sprintf(
			"To restore the deleted claim first, run: moorage undelete pvc/%s -n %s --evict --no-wait",
			deleted.Name, deleted.Namespace),
	}
	return fmt.Sprintf("somebody has deleted claim %q, which a pod of claim %q also uses. "+
		"Evicting that pod would restart it on an empty volume. %s", keyOf(deleted), claim, advice[r.Kind])
}

func (g *group) deleteLeaver(l leaver) engine.Step {
	return remove(l.claim, doing("deleting claim %q, whose name stays taken", keyOf(l.claim)))
}

// createClaim takes a free name with a claim that can bind only to the target. The claim has its finalizers from the
// start, so a deletion can never erase the PV.
func (g *group) createClaim(m *member) engine.Step {
	if m.claim != nil || m.target() == nil {
		return done
	}
	claim := FinalClaim(m.To, m.target())
	g.protect(m, claim)
	return engine.Create(claim, doing("creating claim %q", keyOf(claim)))
}

// FinalClaim returns the claim that an operation creates for a PV.
func FinalClaim(to moving.Owner, pv *corev1.PersistentVolume) *corev1.PersistentVolumeClaim {
	claim := to.Claim.For(pv)
	claim.OwnerReferences = to.Controllers
	return claim
}

// protect keeps a claim's volume until the operation has finished, and from then on as the duty undelete would.
func (g *group) protect(m *member, claim *corev1.PersistentVolumeClaim) {
	controllerutil.AddFinalizer(claim, moving.Finalizer)
	if g.Settings.Does(config.Undelete) && m.To.Policy == corev1.PersistentVolumeReclaimDelete {
		controllerutil.AddFinalizer(claim, holding.Finalizer)
	}
}

// isHeld reports whether a claim stays until this protocol lets it go. A claim that somebody else has deleted accepts
// no new finalizer, and disappears with its last pod.
func isHeld(claim cache.Object) bool {
	return controllerutil.ContainsFinalizer(claim, moving.Finalizer)
}

// withdrawReservations ends the reservations of an operation that is being undone, so that two PVs are never reserved
// for one name.
func (g *group) withdrawReservations(m *member) engine.Step {
	pv, keptFor := m.made, g.temporaryID(m, copyRole)
	if !m.gives() {
		last := ptr.Deref(m.Deleted, m.From)
		pv, keptFor = m.pv, byName(last.Claim.Key())
		keptFor.UID = cmp.Or(last.UID, moving.NoClaim)
	}
	if m.Kind != moving.Undo || pv == nil || volume.WasBound(pv) && ClaimRefOf(pv).UID != moving.NoClaim {
		return done
	}
	return patch(pv, doing("ending the reservation of volume %q", pv.Name), func(pv *corev1.PersistentVolume) {
		pointAt(pv, keptFor)
		delete(pv.Annotations, moving.AnnReservedIn)
	})
}

// stopPodsOnOtherData stops every pod but those that still run on the very volume which their claim is to get again.
func (g *group) stopPodsOnOtherData() engine.Step {
	stopPodsIf := func(held bool) phase {
		return g.forLeavers(func(l leaver) engine.Step {
			keepsVolume := slices.ContainsFunc(g.members, func(m *member) bool {
				return m.claim == l.claim && m.target() != nil && m.target().Name == l.claim.Spec.VolumeName
			})
			if isHeld(l.claim) != held || !held && keepsVolume {
				return done
			}
			return g.stopPods(l)
		})
	}
	// A claim that is not held is created again as soon as its pods stop, so its next volume must be reserved first.
	reserveForUnheld := g.forEach(func(m *member) engine.Step {
		if m.claim == nil || isHeld(m.claim) {
			return done
		}
		return g.reserveTarget(m)
	})
	return inOrder(func() engine.Step { return together(reserveForUnheld, stopPodsIf(true)) }, stopPodsIf(false))
}

func (g *group) stopAllPods() engine.Step { return g.forLeavers(g.stopPods)() }

func (g *group) stopPods(l leaver) engine.Step {
	for _, pod := range l.pods {
		if !isDeleted(pod) {
			// While the claim still exists, the pod cannot be one that runs on the restored claim.
			return g.stopPod(pod).RestingOn(cache.RefOf(l.claim)).RestingOn(g.claimsBeside(pod)...)
		}
	}
	switch {
	case len(l.pods) > 0:
		return waitFor("pod %q to stop", keyOf(l.pods[0]))
	case slices.Contains(l.claim.Finalizers, volume.ClaimProtection):
		return waitFor("Kubernetes to find claim %q unused", keyOf(l.claim))
	default:
		return done
	}
}

// claimsBeside returns a pod's claims that are not part of the operation. A prune may have deleted them since they were
// read, and they would then go with the pod.
func (g *group) claimsBeside(pod *corev1.Pod) (refs []cache.Ref) {
	for _, name := range volume.ClaimNames(pod) {
		key := types.NamespacedName{Namespace: pod.Namespace, Name: name}
		if !slices.ContainsFunc(g.leavers, func(l leaver) bool { return keyOf(l.claim) == key }) {
			refs = append(refs, cache.Ref{Kind: cache.Claim, Namespace: pod.Namespace, Name: name})
		}
	}
	return refs
}

func (g *group) stopPod(pod *corev1.Pod) engine.Step {
	if g.DisableEviction {
		return engine.Delete(pod, doing("deleting pod %q", keyOf(pod)))
	}
	return engine.Evict(pod, doing("evicting pod %q", keyOf(pod)))
}
