package bundle

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/records/history"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/savedclaim"
	"moorage.dev/moorage/internal/volume"
)

func TestASavedClaimLosesItsAnnotations(t *testing.T) {
	pv := &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{ClaimRef: volume.ClaimRef("shop", "data", "uid")}}
	claim := savedclaim.Claim{Name: "data", Annotations: map[string]string{"note": "private"}}
	moving.LastClaim{Owner: moving.Owner{Claim: claim}, BoundTo: "uid"}.Write(pv)
	cleanObject(pv)
	if last := moving.LastClaimOf(pv); last == nil || last.Owner.Claim.Name != "data" ||
		last.Owner.Claim.Annotations != nil {
		t.Errorf("the bundle has %v", pv.Annotations)
	}
}

func TestTheHistoryLosesItsUsers(t *testing.T) {
	text, err := history.Append("", []history.Entry{{Controller: "moorage purge", User: "ada@example.com"}})
	if err != nil {
		t.Fatal(err)
	}
	stored := &corev1.ConfigMap{Data: map[string]string{history.Key: text}}
	cleanObject(stored)
	if entries, _ := history.Decode(stored.Data[history.Key]); len(entries) != 1 || entries[0].User != "" {
		t.Errorf("the bundle has %v", stored.Data)
	}
}
