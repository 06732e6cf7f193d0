package bind

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/volume"
)

func TestOnlyAnExportIsRejoined(t *testing.T) {
	exported := func(v *pv) { v.Annotations[volume.AnnExportedUID] = "stale" }
	markedBound := func(c *pvc) { c.Spec.VolumeName, c.Annotations[storagehelpers.AnnBindCompleted] = "v", "yes" }
	deleted := func(c *pvc) { c.DeletionTimestamp = &metav1.Time{} }
	elsewhere := func(v *pv) { v.Spec.ClaimRef.Namespace = "other" }
	for _, mode := range []config.Mode{config.Replace, config.Beside} {
		for name, c := range map[string]struct {
			volume   *pv
			claim    *pvc
			rejoined bool
		}{
			"an export":       {free("v", "1Gi", reserved("c", ""), exported), claim("c", "1Gi", markedBound), true},
			"a reservation":   {free("v", "1Gi", reserved("c", "")), claim("c", "1Gi", markedBound), false},
			"a deleted claim": {free("v", "1Gi", reserved("c", ""), exported), claim("c", "1Gi", markedBound, deleted), false},
			"another namespace": {free("v", "1Gi", reserved("c", ""), exported, elsewhere),
				claim("c", "1Gi", markedBound), false},
		} {
			if ref := settle(t, mode, c.volume, c.claim).Volumes.Get("", "v").Spec.ClaimRef; (ref.UID != "") != c.rejoined {
				t.Errorf("%s, in %s mode: the claimRef is %+v", name, mode, ref)
			}
		}
	}
}
