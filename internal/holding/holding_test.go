package holding_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/holding"
	"moorage.dev/moorage/internal/state"
	"moorage.dev/moorage/internal/volume"
)

// A tenant can bind a copy of a holding claim to a volume of their own. If it counted, an undelete would hand their data to
// the victim, and enough of them would push the victim's own over the limit.
func TestOnlyMooragesNamespaceHasHoldingClaims(t *testing.T) {
	const own = "moorage-system"
	deleted := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "victim", Name: "data", UID: "deleted"}}
	for namespace, want := range map[string]int{own: 1, "thief": 0} {
		pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv"}}
		claim := holding.New(namespace, deleted, pv, time.Hour, 1)
		claim.UID = "holding"
		pv.Spec.ClaimRef = volume.ClaimRef(claim.Namespace, claim.Name, claim.UID)
		if got := holding.List(state.New(pv, claim), own, "victim", "data"); len(got) != want {
			t.Errorf("a claim in %s gives %d deleted claims, want %d", namespace, len(got), want)
		}
	}
}
