package uninstall

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/savedclaim"
	"moorage.dev/moorage/internal/volume"
)

func TestARestoredMoveIsRemovedAndNotFinished(t *testing.T) {
	for uid, want := range map[types.UID]string{
		"first":    "Finish it: moorage move",
		"restored": "kubectl annotate pv old " + moving.AnnMove + "-",
	} {
		pv := &corev1.PersistentVolume{}
		pv.Name, pv.Spec.ClaimRef = "old", volume.ClaimRef("shop", "data", uid)
		volume.Retain(pv)
		claim := volume.ClaimFor(pv, "shop", "data")
		claim.UID = uid
		owner := moving.OwnerOf(savedclaim.Of(claim), "first", pv)
		moving.Record{
			Kind: moving.Move, ID: "id", Operation: "op", Group: "g", From: owner, To: owner, Copy: &moving.Copy{Volume: "copy"},
		}.Write(pv)

		j := &job{api: &cache.API{Cluster: cache.New(pv, claim)}}
		j.reportUnfinishedMoves()
		if items := j.list.Items; len(items) != 1 || !strings.Contains(items[0].Fix, want) {
			t.Errorf("for the claim with the UID %q, got %+v, want a fix with %q", uid, items, want)
		}
	}
}
