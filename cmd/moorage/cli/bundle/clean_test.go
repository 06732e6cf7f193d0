package bundle

import (
	"encoding/json"
	"regexp"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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

func TestNodesLoseTheirAddressesAndClaimsTheirManagers(t *testing.T) {
	node := &corev1.Node{Status: corev1.NodeStatus{
		Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "192.0.2.7"}},
		DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: 10250}},
	}}
	written := metav1.Unix(1_000_000, 0)
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{ManagedFields: []metav1.ManagedFieldsEntry{
		{Manager: "private-tool", Time: &written, FieldsV1: metav1.NewFieldsV1(`{"f:private-annotation":{}}`)},
		{Manager: "private-resizer", Time: new(metav1.Now()), Subresource: "status"},
	}}}
	cleanObject(node)
	cleanObject(claim)
	text, err := json.Marshal([]metav1.Object{node, claim})
	if err != nil || regexp.MustCompile(`192\.0\.2\.7|10250|private`).Match(text) ||
		!written.Equal(volume.SpecWrittenAt(claim)) {
		t.Errorf("the bundle has %s (%v)", text, err)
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
