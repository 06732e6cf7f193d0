package uninstall

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/usage"
)

func TestOnlyABoundVolumeLosesItsSavedClaim(t *testing.T) {
	for phase, want := range map[corev1.PersistentVolumePhase]bool{
		corev1.VolumeBound: false, corev1.VolumeReleased: true,
	} {
		pv := &corev1.PersistentVolume{Status: corev1.PersistentVolumeStatus{Phase: phase}}
		moving.LastClaim{}.Write(pv)
		removeVolumeAnnotations(pv)
		if _, kept := pv.Annotations[moving.AnnLastClaim]; kept != want {
			t.Errorf("a %s volume keeps its saved claim: %t, want %t", phase, kept, want)
		}
	}
}

func TestAVolumeLosesItsUsage(t *testing.T) {
	pv := &corev1.PersistentVolume{}
	usage.Record{Level: usage.Full}.Write(pv)
	removeVolumeAnnotations(pv)
	if len(pv.Annotations) > 0 {
		t.Errorf("the volume still has %v", pv.Annotations)
	}
}
