package webhook_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/framework/bed"
)

func alphaAnnotation(_ *testing.T, b *bed.Bed) {
	alpha := func(name string) *corev1.PersistentVolumeClaim {
		claim := b.Claim("data", "1Gi", "")
		claim.Annotations = map[string]string{"volume.alpha.kubernetes.io/storage-class": name}
		claim.Spec.StorageClassName = nil
		return claim
	}
	wantClass := func(claim *corev1.PersistentVolumeClaim, class, why string) {
		b.T().Helper()
		await(b, claim, "given class "+class+" as "+why, func(a *answer) bool {
			got := a.object.(*corev1.PersistentVolumeClaim)
			return volume.ClassOf(got) == class && got.Annotations["moorage.dev/class"] == class &&
				strings.Contains(got.Annotations["moorage.dev/class-reason"], why)
		})
	}
	wantWarned(b, alpha("bar"), `"bar"`, "no default class")

	only, preferred := b.DelayedClass("only"), b.DelayedClass("preferred")
	b.Create(only)
	wantClass(alpha("bar"), only.Name, "only class")

	preferred.Annotations = map[string]string{"storageclass.kubernetes.io/is-default-class": "true"}
	b.Create(preferred)
	defer b.Delete(preferred)
	plain := alpha("")
	plain.Annotations = nil
	wantClass(plain, preferred.Name, "the default class")
	wantClass(alpha("bar"), preferred.Name, "this is the default class")

	// The API server now fills in the default before the webhook is asked, and that must not pass for the author's choice.
	claim := alpha(only.Name)
	wantClass(claim, only.Name, "named by the alpha annotation")
	claim.Spec.StorageClassName = &preferred.Name
	wantClass(claim, preferred.Name, "spec.storageClassName")
}
