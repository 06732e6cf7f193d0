package provision

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
)

func TestP7ADiskThatAnotherDriversVolumeNamesIsNotDiscarded(t *testing.T) {
	onBothClouds(t, func(w *world) {
		if w.snapshot(w.claim).traits.Driver != cloud.EBS {
			return // This world's disks have the IDs of EBS on both clouds.
		}
		w.runUntil(func() bool { return w.made > 0 })
		w.step(w.claim)
		w.Claims.Forget(w.claim)
		twin := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "auto"}}
		twin.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: "ebs.csi.eks.amazonaws.com", VolumeHandle: "vol-1"}
		w.onRead = func(ref cache.Ref) {
			if ref == (cache.Ref{Kind: cache.Volume}) {
				w.put(twin) // Only a list shows it.
			}
		}
		w.expectDisks("vol-1")
	})
}
