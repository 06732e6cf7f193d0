package savedclaim

import (
	"maps"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/volume"
)

func TestARecreatedClaimKeepsItsSettingsForGrowth(t *testing.T) {
	want := map[string]string{volume.AnnGrowLimit: "off", volume.AnnGrowAt: "90%"}
	claim := &corev1.PersistentVolumeClaim{}
	claim.Annotations = map[string]string{volume.Prefix + "resized-from": "1Gi"}
	maps.Copy(claim.Annotations, want)
	if got := Of(claim).For(&corev1.PersistentVolume{}).Annotations; !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
