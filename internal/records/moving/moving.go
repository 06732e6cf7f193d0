// Package moving is the stored form of a move. The commands moorage move and moorage undelete store it on a PV, so that
// running an interrupted command again resumes the move.
package moving

import (
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/records"
	"moorage.dev/moorage/internal/records/savedclaim"
	"moorage.dev/moorage/internal/volume"
)

const (
	// Finalizer is the finalizer that keeps a deleted claim until a move or an undelete has made the claim's volume safe.
	Finalizer = volume.Prefix + "moving"
	// AnnMove is on a PV, and holds the record of the move that is in progress.
	AnnMove = volume.Prefix + "move"
	// AnnMovedFrom is on a PV that a move took from its claim, and holds the data needed to undo that move.
	AnnMovedFrom = volume.Prefix + "moved-from"
	// AnnReservedIn is on a PV that a move has reserved for a claim's name, and holds the UID of that claim's namespace.
	AnnReservedIn = volume.Prefix + "reserved-in"
	// Label is on the temporary claims and snapshots of a move, and holds the move's ID.
	Label = volume.Prefix + "move-id"

	version = 1
)

// Kind is the command that began a move.
type Kind string

// The kinds.
const (
	Move     Kind = "move"
	Undelete Kind = "undelete"
	Undo     Kind = "undo"
)

// Owner is a saved claim, with the reclaim settings that its PV had while the two were bound.
type Owner struct {
	Claim savedclaim.Claim `json:"claim"`
	// UID is the UID of the claim that was saved. A claim that is recreated from Claim gets a new UID.
	UID    types.UID                            `json:"uid,omitempty"`
	Policy corev1.PersistentVolumeReclaimPolicy `json:"policy"`
	// Reclaim is the value of volume.AnnReclaim.
	Reclaim string `json:"reclaim,omitempty"`
}

// OwnerOf returns the Owner for a claim and its PV.
func OwnerOf(claim savedclaim.Claim, uid types.UID, pv *corev1.PersistentVolume) Owner {
	return Owner{
		Claim: claim, UID: uid, Policy: pv.Spec.PersistentVolumeReclaimPolicy, Reclaim: pv.Annotations[volume.AnnReclaim],
	}
}

// ClaimID identifies one claim. The UID distinguishes it from a later claim of the same name.
type ClaimID struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
}

// IDOf identifies a claim.
func IDOf(claim *corev1.PersistentVolumeClaim) ClaimID {
	return ClaimID{claim.Namespace, claim.Name, claim.UID}
}

// Key returns the claim's namespace and name.
func (c ClaimID) Key() types.NamespacedName {
	return types.NamespacedName{Namespace: c.Namespace, Name: c.Name}
}

// Record is a move that is under way.
type Record struct {
	Version int         `json:"version"`
	Kind    Kind        `json:"kind"`
	ID      string      `json:"id"`
	Began   metav1.Time `json:"began"`
	// From is the claim that had the PV at the start. To is the claim that gets the PV or its copy.
	From Owner `json:"from"`
	To   Owner `json:"to"`
	// Leaving lists the claims that must be deleted first. Their volumes are kept.
	Leaving []ClaimID `json:"leaving,omitempty"`
	// Holding is the holding claim that had the PV, for an undelete.
	Holding *ClaimID `json:"holding,omitempty"`
	Copy    *Copy    `json:"copy,omitempty"`
}

// Copy describes how the new disk is created.
type Copy struct {
	Class         string `json:"class"`
	SnapshotClass string `json:"snapshotClass"`
	// Zone is "" if the copy may be in any zone.
	Zone cloud.Zone          `json:"zone,omitempty"`
	Size corev1.ResourceList `json:"size"`
	// SourceNamespace is the namespace of the first snapshot.
	SourceNamespace string `json:"sourceNamespace"`
	// Volume is the new PV, once it has been checked.
	Volume string `json:"volume,omitempty"`
	// Used says that a user's claim has been bound to the new PV, so the PV may hold data that the original lacks.
	Used bool `json:"used,omitempty"`
}

// Left is the record of a finished move. It is stored on the PV that the move took from a claim.
type Left struct {
	Version int   `json:"version"`
	Owner   Owner `json:"owner"`
	// Successor is the PV that has the moved claim's data. If only the namespace changed, it is the PV with this record.
	Successor string `json:"successor"`
	// SuccessorClaim is the claim that the move ended with. LastClaim is the claim in this PV's claimRef at that time. The
	// record stops being valid when either PV goes to another claim. Older records have neither field.
	SuccessorClaim types.UID `json:"successorClaim,omitempty"`
	LastClaim      types.UID `json:"lastClaim,omitempty"`
}

// Holds reports whether the move can still be undone. The claim that the move ended with must still be bound to the
// successor PV, and no other claim may have had the old PV. Otherwise an undo would give one tenant's data to another.
// own is Moorage's namespace.
func (l Left) Holds(own string, old, successor *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) bool {
	ref := old.Spec.ClaimRef
	if !volume.Paired(claim, successor) || ref == nil || old.Name != successor.Name && !volume.Released(old) {
		return false
	}
	if old.Name != successor.Name && ref.Namespace != own && !l.ownerIsNamed(ref.Namespace, ref.Name) {
		return false // Another claim has had the old PV, perhaps while the move was interrupted.
	}
	l = l.withUIDs(own, old, claim)
	return claim.UID == l.SuccessorClaim && ref.UID == l.LastClaim
}

func (l Left) ownerIsNamed(namespace, name string) bool {
	return namespace == l.Owner.Claim.Namespace && name == l.Owner.Claim.Name
}

// Of returns the move that is under way on a PV, or nil.
func Of(pv *corev1.PersistentVolume) (*Record, error) {
	return decodeAnnotation[Record](pv, AnnMove)
}

// LeftOn returns the record of a finished move on a PV, or nil.
func LeftOn(pv *corev1.PersistentVolume) (*Left, error) {
	return decodeAnnotation[Left](pv, AnnMovedFrom)
}

func decodeAnnotation[T any](pv *corev1.PersistentVolume, key string) (*T, error) {
	text, found := pv.Annotations[key]
	if !found {
		return nil, nil
	}
	value, format := new(T), records.Format[T]{Version: version}
	if err := format.Decode(fmt.Sprintf("annotation %s of volume %q", key, pv.Name), text, value); err != nil {
		return nil, err
	}
	return value, nil
}

// Write puts the record on a PV.
func (r Record) Write(pv *corev1.PersistentVolume) {
	r.Version = version
	text, _ := json.Marshal(r) // Plain data always marshals.
	metav1.SetMetaDataAnnotation(&pv.ObjectMeta, AnnMove, string(text))
}

// Write puts the record on a PV.
func (l Left) Write(pv *corev1.PersistentVolume) {
	l.Version = version
	text, _ := json.Marshal(l) // Plain data always marshals.
	metav1.SetMetaDataAnnotation(&pv.ObjectMeta, AnnMovedFrom, string(text))
}

// Command returns the command that resumes the move. Kubernetes names need no shell quoting.
func (r Record) Command() string {
	claim := r.From.Claim
	switch r.Kind {
	case Undelete:
		return fmt.Sprintf("moorage undelete pvc/%s -n %s --evict", claim.Name, claim.Namespace)
	case Undo:
		return fmt.Sprintf("moorage move pvc/%s -n %s --undo --evict", claim.Name, claim.Namespace)
	default:
		return fmt.Sprintf("moorage move pvc/%s -n %s --evict", claim.Name, claim.Namespace)
	}
}

// Concerns reports whether the move takes a volume from a claim of this name, or gives a volume to such a claim.
func (r Record) Concerns(claim types.NamespacedName) bool {
	return r.From.Claim.Key() == claim || r.To.Claim.Key() == claim ||
		slices.ContainsFunc(r.Leaving, func(c ClaimID) bool { return c.Key() == claim })
}

// Redact removes the saved claims' annotations from a PV's records, for a bug report.
func Redact(pv *corev1.PersistentVolume) {
	record, _ := Of(pv)
	left, _ := LeftOn(pv)
	delete(pv.Annotations, AnnMove)
	delete(pv.Annotations, AnnMovedFrom)
	if record != nil {
		record.From.Claim.Annotations, record.To.Claim.Annotations = nil, nil
		record.Write(pv)
	}
	if left != nil {
		left.Owner.Claim.Annotations = nil
		left.Write(pv)
	}
}

// NoClaim is a UID that no claim has. A PV becomes Released when its claimRef is given this UID.
const NoClaim types.UID = "none"
