package bind

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
)

func TestFixNamesWhatToChange(t *testing.T) {
	names := func(c *pvc) { c.Spec.VolumeName = "v" }
	lost := func(c *pvc) {
		c.Annotations["pv.kubernetes.io/bind-completed"], c.Status.Phase = "yes", corev1.ClaimLost
	}
	for want, c := range map[string][]cache.Object{
		`recreate claim "c" with a storage request of at most 1Gi`: {claim("c", "9Gi", names), free("v", "1Gi")},
		`recreate claim "c" with storageClassName ""`: {
			claim("c", "1Gi", names), free("v", "1Gi", func(v *pv) { v.Spec.StorageClassName = "" }),
		},
		`recreate claim "c" with volumeMode Block`: {
			claim("c", "1Gi", names), free("v", "1Gi", func(v *pv) { v.Spec.VolumeMode = new(corev1.PersistentVolumeBlock) }),
		},
		`Create PersistentVolume "v", or`: {claim("c", "1Gi", names)},
		`Recreate claim "c" without spec.volumeName`: {
			claim("c", "1Gi", names), free("v", "1Gi", reserved("other", "")),
		},
		`has namespace "ns", name "c" and uid "c"`:                        {claim("c", "1Gi", names, lost)},
		`: kubectl annotate pvc c -n ns pv.kubernetes.io/bind-completed-`: {claim("c", "1Gi", lost)},
	} {
		binder := New(cache.New(c...), own, config.Replace, nil)
		why := Decide(binder.Gather(claimKey("ns", "c"), engine.Pass{}), now).Why
		if !strings.Contains(why.Fix, want) || strings.Contains(why.Cause(), want) {
			t.Errorf("got the cause %q and the fix %q, want a fix with %q", why.Cause(), why.Fix, want)
		}
	}
}
