package moving

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/volume"
)

// LastClaim is the saved form of a Retain PV's claim. Such a PV needs no holding claim, so the PV itself stores what
// moorage undelete recreates the claim from.
type LastClaim struct {
	Version int   `json:"version"`
	Owner   Owner `json:"owner"`
	// BoundTo is the UID in the PV's claimRef. The record stops being valid when the PV goes to another claim.
	BoundTo types.UID `json:"boundTo"`
}

// LastClaimOf returns the saved form of the claim that a PV's claimRef names, or nil if the PV has no valid record.
func LastClaimOf(pv *corev1.PersistentVolume) *LastClaim {
	last, _ := decodeAnnotation[LastClaim](pv, AnnLastClaim) // Without it, the claim is recreated from the PV.
	if last == nil || !volume.WasBound(pv) || last.BoundTo != pv.Spec.ClaimRef.UID {
		return nil
	}
	return last
}

// Write puts the record on a PV.
func (l LastClaim) Write(pv *corev1.PersistentVolume) {
	l.Version = version
	text, _ := json.Marshal(l) // Plain data always marshals.
	metav1.SetMetaDataAnnotation(&pv.ObjectMeta, AnnLastClaim, string(text))
}
