// Package recycling is the stored form of a scrub that is under way: an annotation on the PV.
package recycling

import (
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/records"
	"moorage.dev/moorage/internal/volume"
)

// This record has no field for a version.
var format = records.Format[Record]{}

// Record has the claimRef that the scrub claim has replaced, and the namespace of the scrub claim.
type Record struct {
	ScrubNamespace string `json:"scrubNamespace"`
	// Namespace, Claim and UID are those of the claim that released the volume.
	Namespace string    `json:"namespace"`
	Claim     string    `json:"claim"`
	UID       types.UID `json:"uid"`
	// Reserved says that an administrator, and not a binder, chose the claim that released the volume.
	Reserved bool `json:"reserved,omitempty"`
	// Started says that a scrub pod has been allowed to run, so data may already be erased.
	Started bool `json:"started,omitempty"`
}

// Of reads the record on a PV.
func Of(pv *corev1.PersistentVolume) (Record, error) {
	var r Record
	err := format.Decode("its annotation "+volume.AnnRecycling, pv.Annotations[volume.AnnRecycling], &r)
	if err == nil && (r.ScrubNamespace == "" || r.UID == "") {
		err = fmt.Errorf("its annotation %s is damaged: it lacks scrubNamespace or uid", volume.AnnRecycling)
	}
	return r, err
}

// Write puts the record on a PV.
func (r Record) Write(pv *corev1.PersistentVolume) {
	text, _ := json.Marshal(r) // Plain data always marshals.
	metav1.SetMetaDataAnnotation(&pv.ObjectMeta, volume.AnnRecycling, string(text))
}
