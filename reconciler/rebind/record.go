package rebind

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/savedclaim"
)

// Entry is the record that a plan wants on one PV.
type Entry struct {
	// Checked is the PV as the checks saw it, and Seen is the record that it had then, or nil.
	Checked *corev1.PersistentVolume
	Seen    *moving.Record
	Record  moving.Record
	// Reverses says that Record undoes Seen. A displaced PV stays displaced if another PV goes back to its claim.
	Reverses bool
}

type recording struct {
	Entry
	own string
	pv  *corev1.PersistentVolume
}

// GatherEntry returns the Snapshot for storing an Entry. own is Moorage's namespace.
func GatherEntry(c *cache.Cluster, own string, entry Entry) Snapshot {
	return Snapshot{recording: &recording{Entry: entry, own: own, pv: c.Volumes.Get("", entry.Checked.Name)}}
}

// next stores the record and sets the PV to Retain, in one write. From then on no undelete window ends, and no other
// operation can take the PV.
func (r *recording) next() engine.Step {
	name, wanted := r.Checked.Name, r.Record
	if r.pv == nil {
		return refuse("volume %q has just been deleted", name)
	}
	switch stored, err := moving.Of(r.pv); {
	case err != nil:
		return refuse("%v", err)
	case stored == nil && r.Seen != nil:
		return refuse("another moorage command has just finished the work on volume %q", name)
	case stored == nil && (BeingErased(r.pv) || !r.unchanged()):
		return refuse("volume %q has changed since the checks, perhaps through another moorage command", name)
	case stored == nil:
	case stored.Run == wanted.Run:
		return done
	case stored.Operation != wanted.Operation || !wanted.Run.After(stored.Run) ||
		stored.Kind != cmp.Or(r.Seen, &wanted).Kind:
		return refuse("another moorage command has just started to work on volume %q", name)
	case r.Reverses && wanted.Role == moving.Displaced:
		stored.Kind = moving.Undo
		wanted = takeOver(*stored, wanted)
	case r.Reverses:
		wanted = takeOver(Reverse(*stored, r.pv), wanted)
	default:
		wanted = takeOver(*stored, wanted)
	}
	return engine.Patch(r.pv, doing("recording the %s on volume %q", wanted.Kind, name),
		func(pv *corev1.PersistentVolume) {
			wanted.Write(pv)
			if r.Seen == nil { // A resumed run must not take back a policy that was restored.
				retainUnlessDeleted(pv)
			}
		})
}

// unchanged reports whether the checks still describe the PV. The leader may have passed a deleted claim's PV to its
// holding claim since.
func (r *recording) unchanged() bool {
	checked, now := r.Checked.Spec.DeepCopy(), ClaimRefOf(r.pv)
	if now.Namespace == r.own && now.Name == holding.Name(ClaimRefOf(r.Checked).UID) {
		checked.ClaimRef = r.pv.Spec.ClaimRef
	}
	return equality.Semantic.DeepEqual(*checked, r.pv.Spec) &&
		r.pv.Annotations[holding.AnnPurged] == r.Checked.Annotations[holding.AnnPurged]
}

// takeOver starts from the stored record, because an earlier run may have added to it since the checks.
func takeOver(stored, wanted moving.Record) moving.Record {
	stored.Run, stored.Group, stored.Pods, stored.Restores = wanted.Run, wanted.Group, wanted.Pods, wanted.Restores
	for _, id := range wanted.Leaving {
		if !slices.Contains(stored.Leaving, id) {
			stored.Leaving = append(stored.Leaving, id)
		}
	}
	return stored
}

// Reverse returns the record that gives a PV back to the claim that it had at the start. An undo itself can be
// reversed only until it has changed a claim.
func Reverse(r moving.Record, pv *corev1.PersistentVolume) moving.Record {
	switch {
	case r.Role == moving.Displaced:
		r.Role, r.To = moving.Gives, r.From
	case r.Kind == moving.Undelete, r.Kind == moving.Undo && ClaimRefOf(pv).UID != r.From.UID:
		deleted := r.From
		if r.Kind == moving.Undelete {
			// The claim that was restored may have had another name. The deleted claim may still run its pods.
			r.From.Claim, r.From.UID = r.To.Claim, deleted.UID
			r.Leaving = slices.DeleteFunc(slices.Clone(r.Leaving), func(id moving.ClaimID) bool { return id.UID == deleted.UID })
		}
		r.Role, r.To, r.Deleted = moving.StaysDeleted, moving.Owner{}, &deleted
	default:
		r.From, r.To = r.To, r.From
	}
	r.Kind, r.Pods = moving.Undo, 0
	return r
}

// DisplacedBy returns the record for the PV of a claim that an operation deletes.
func DisplacedBy(cause moving.Record, claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) moving.Record {
	owner := OwnerOf(claim, pv)
	if left, _ := moving.LeftOn(pv); left != nil && left.Successor != pv.Name && left.Owner.Claim.Key() == keyOf(claim) &&
		left.LastClaim == claim.UID {
		owner = left.Owner // An earlier release has already set the PV to Retain, and saved its policy there.
	}
	return moving.Record{
		Kind: cause.Kind, ID: cause.ID, Began: cause.Began, Operation: cause.Operation, Group: cause.Group, Run: cause.Run,
		Objects: cause.Objects, Goal: cause.Goal, Restores: cause.Restores, Role: moving.Displaced, From: owner,
		Leaving: []moving.ClaimID{moving.IDOf(claim)},
	}
}

// OwnerOf saves a claim that exists. It omits a pod as the claim's owner, since that pod is going to be deleted.
func OwnerOf(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) moving.Owner {
	owner := moving.OwnerOf(savedclaim.Of(claim), claim.UID, pv)
	if !isDeleted(claim) {
		owner.Controllers = slices.DeleteFunc(slices.Clone(claim.OwnerReferences),
			func(ref metav1.OwnerReference) bool { return ref.Kind == "Pod" })
	}
	return owner
}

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
	return inOrder(func() engine.Step { return g.removeTemporaries(m) },
		func() engine.Step { return m.endRecord(func(*corev1.PersistentVolume) {}) })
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
	if pv == nil || Retained(pv) || pv == m.target() && m.delivered() {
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
		return patch(pv, doing("setting volume %q to Retain", pv.Name), retain)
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
		retain(pv)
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
