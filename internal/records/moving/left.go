package moving

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/volume"
)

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
	// Cause is the kind of operation that took the PV. Displaced says that the successor has other data than this PV, as
	// when an undelete replaces an empty volume. Older records have none of these fields.
	Cause     Kind             `json:"cause,omitempty"`
	Displaced bool             `json:"displaced,omitempty"`
	Operation string           `json:"operation,omitempty"`
	Group     string           `json:"group,omitempty"`
	Changes   int              `json:"changes,omitempty"`
	Ended     metav1.MicroTime `json:"ended,omitzero"`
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

// LeftOn returns the record of a finished move on a PV, or nil.
func LeftOn(pv *corev1.PersistentVolume) (*Left, error) {
	return decodeAnnotation[Left](pv, AnnMovedFrom)
}

// Write puts the record on a PV.
func (l Left) Write(pv *corev1.PersistentVolume) {
	l.Version = version
	text, _ := json.Marshal(l) // Plain data always marshals.
	metav1.SetMetaDataAnnotation(&pv.ObjectMeta, AnnMovedFrom, string(text))
}
