package waste

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/records/drift"
	"moorage.dev/moorage/internal/records/published"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

// The report may be older than the PV, or come from a release that knew only its own driver's PVs.
func TestADiskThatAnotherDriverUsesIsNoWaste(t *testing.T) {
	const own = "moorage-system"
	settings := config.Defaults(own)
	settings.Cloud = config.AWS
	settingsText, err := published.Encode(settings)
	if err != nil {
		t.Fatal(err)
	}
	report, err := drift.New(nil, []drift.Orphan{{Disk: "vol-1", SizeGiB: 1}, {Disk: "vol-2", SizeGiB: 2}}).Encode()
	if err != nil {
		t.Fatal(err)
	}
	pv := func(name, driver string, phase corev1.PersistentVolumePhase) *corev1.PersistentVolume {
		pv := &corev1.PersistentVolume{
			ObjectMeta: metav1.ObjectMeta{Name: name}, Status: corev1.PersistentVolumeStatus{Phase: phase},
		}
		pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: "vol-1"}
		pv.Spec.ClaimRef = volume.ClaimRef("shop", name, "uid")
		return pv
	}
	f := facts.Of(cache.New(
		&corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: own, Name: published.ConfigMapName},
			Data:       map[string]string{published.Key: settingsText},
		},
		&corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: own, Name: drift.ConfigMapName}, Data: map[string]string{drift.Key: report},
		},
		pv("new", "ebs.csi.eks.amazonaws.com", corev1.VolumeBound), pv("old", string(cloud.EBS), corev1.VolumeReleased),
	), facts.Extent{Own: own})
	if items := findWaste(f, "").Items; len(items) != 1 || items[0].Object.Name != "vol-2" || f.Drift.TotalOrphans != 1 ||
		f.Drift.OrphanGiB != 2 {
		t.Errorf("the waste is %+v, and the report is %+v", items, f.Drift)
	}
}
