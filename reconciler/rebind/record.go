package rebind

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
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
	// Withdraws says that Record, if it is still stored, is to give way to Seen again.
	Withdraws bool
	// Unstarted says that the operation to reverse has changed no claim.
	Unstarted bool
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
	case r.Withdraws && (stored == nil || stored.Run != wanted.Run):
		return done
	case r.Withdraws:
		return engine.Patch(r.pv, doing("giving volume %q back to the %s", name, r.Seen.Kind), r.Seen.Write)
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
	case wanted.Role == moving.Displaced:
		stored.Kind, stored.Role, stored.To = wanted.Kind, wanted.Role, wanted.To
		wanted = takeOver(*stored, wanted)
	case r.Reverses:
		wanted = takeOver(Reverse(*stored, r.pv), wanted)
		if r.Unstarted && wanted.Role == moving.StaysDeleted {
			wanted.Leaving = nil // The command that has won may be holding those claims.
		}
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
	stored.Run, stored.Group, stored.Pods, stored.Changes = wanted.Run, wanted.Group, wanted.Pods, wanted.Changes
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
	case r.Role != moving.Gives:
		r.Role, r.To, r.Deleted, r.WasDisplaced = moving.Gives, r.From, nil, true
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
		Objects: cause.Objects, Goal: cause.Goal, Changes: cause.Changes, Role: moving.Displaced, From: owner,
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
