package rule_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
)

func alpha(value string) func(*pvc) {
	return func(c *pvc) {
		metav1.SetMetaDataAnnotation(&c.ObjectMeta, "volume.alpha.kubernetes.io/storage-class", value)
	}
}

func classless(c *pvc) { c.Spec.StorageClassName = nil }
func selects(c *pvc)   { c.Spec.Selector = &metav1.LabelSelector{} }
func names(c *pvc)     { c.Spec.VolumeName = "restored" }

func TestValidateClaim(t *testing.T) {
	gp3, broken := class("gp3", ebs), class("gp3", ebs, "colour", "red")
	shared := func(changes ...func(*pvc)) *pvc { return with(with(claim("data", "gp3"), many), changes...) }
	released := func(changes ...func(*pv)) objects {
		v := with(share("old", ""), func(v *pv) {
			v.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "shop", Name: "data", UID: "earlier"}
			v.Status.Phase = corev1.VolumeReleased
		})
		return objects{with(v, changes...)}
	}
	oneZone := func(sc *storagev1.StorageClass) {
		sc.AllowedTopologies = []corev1.TopologySelectorTerm{{
			MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{
				{Key: corev1.LabelTopologyZone, Values: []string{"a"}},
			},
		}}
	}

	runVerdicts(t, []verdictCase{
		{name: "sound", have: objects{gp3}, object: claim("data", "gp3")},
		{
			name: "access mode", have: objects{gp3}, object: shared(), warning: "ReadWriteMany",
			proof: []cache.Ref{{Kind: cache.Class, Name: "gp3"}},
		},
		{
			name: "size for the type", have: objects{class("cold", "kubernetes.io/aws-ebs", "Type", " SC1 ")},
			object: claim("data", "cold"), warning: "125Gi",
		},
		{name: "an existing volume fits", have: objects{gp3, share("nfs", "gp3")}, object: shared()},
		{
			name: "only a volume of another class exists", have: objects{gp3, share("nfs", "")}, object: shared(),
			warning: "ReadWriteMany",
		},
		{name: "a volume is reserved for it", object: shared(), have: objects{gp3, with(share("nfs", ""), func(v *pv) {
			v.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "shop", Name: "data"}
		})}},
		{name: "its name is taken", have: objects{gp3, shared()}, object: shared()},
		{name: "another provisioner", have: objects{class("gp3", "efs.csi.aws.com")}, object: shared()},
		{
			name: "attributes may change the type", have: objects{gp3},
			object: shared(func(c *pvc) { c.Spec.VolumeAttributesClassName = new("io2") }),
		},
		{name: "selector", have: objects{gp3}, object: shared(selects)},
		{name: "volumeName", have: objects{gp3}, object: shared(names)},
		{
			name: "data source", have: objects{gp3},
			object: shared(func(c *pvc) { c.Spec.DataSource = &corev1.TypedLocalObjectReference{} }),
		},
		{name: "broken class", flags: provisions, have: objects{broken}, object: claim("data", "gp3"), warning: `"colour"`},
		{name: "a class that only stock has to read", have: objects{broken}, object: claim("data", "gp3")},

		{
			name: "missing class", have: objects{gp3}, object: claim("data", "gp2"), warning: `Did you mean "gp3"?`,
			proof: []cache.Ref{{Kind: cache.Class, Name: "gp2"}},
		},
		{name: "a class that only volumes bear", have: objects{share("nfs", "manual")}, object: claim("data", "manual")},
		{name: "no class", object: claim("data", "")},
		{
			name: "alpha annotation that led nowhere", object: with(claim("data", ""), classless, alpha("foo")),
			warning: `"foo" names no class`,
		},

		{
			name: "retained predecessor", have: released(), object: claim("data", ""),
			warning: "moorage release pv/old --to shop/data",
		},
		{name: "recycled predecessor", object: claim("data", ""), warning: "erased", have: released(func(v *pv) {
			v.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRecycle
		})},
		{name: "another claim's predecessor", have: released(), object: claim("logs", "")},

		{
			name: "Immediate class", have: objects{with(class("now", ebs), immediate)}, object: claim("data", "now"),
			warning: "WaitForFirstConsumer",
		},
		{
			name: "Immediate class of one zone", have: objects{with(class("now", ebs), immediate, oneZone)},
			object: claim("data", "now"),
		},
		{
			name: "Immediate class in a cluster of one zone", have: objects{with(class("now", ebs), immediate), node("b1", "a")},
			object: claim("data", "now"),
		},
	})
}

func TestValidateClass(t *testing.T) {
	runVerdicts(t, []verdictCase{
		{name: "sound", flags: provisions, object: class("c", ebs, "type", "gp3")},
		{name: "bad parameter", flags: provisions, object: class("c", ebs, "type", "gp9"), refusal: "gp9"},
		{name: "stock provisions", flags: "--cloud=aws", object: class("c", ebs, "type", "gp9")},
		{name: "another cloud", flags: provisions, object: class("c", string(cloud.Cinder), "colour", "red")},
		{name: "Immediate", object: with(class("c", ebs), immediate), warning: "WaitForFirstConsumer"},
		{name: "Immediate share", object: with(class("c", "efs.csi.aws.com"), immediate)},
	})
}

func TestClassResolution(t *testing.T) {
	fast, standard, files := class("fast", ebs), with(class("standard", ebs), isDefault), class("files", "efs.csi.aws.com")
	authored := func(c *pvc) {
		c.ManagedFields = []metav1.ManagedFieldsEntry{
			{FieldsV1: metav1.NewFieldsV1(`{"f:spec": {"f:storageClassName": {}}}`)},
		}
	}
	beta := func(c *pvc) { metav1.SetMetaDataAnnotation(&c.ObjectMeta, corev1.BetaStorageClassAnnotation, "fast") }
	bare := func(changes ...func(*pvc)) *pvc { return with(with(claim("data", ""), classless), changes...) }
	for _, c := range []struct {
		name            string
		have            objects
		claim           *pvc
		set, class, why string
	}{
		{"named", objects{fast, standard}, claim("data", "fast"), "", "fast", "spec.storageClassName"},
		{"defaulted", objects{standard}, claim("data", "standard"), "", "standard", "the default class"},
		{"none", objects{fast}, bare(), "", "", "none applies"},
		{"alpha names a class", objects{fast, standard}, bare(alpha("fast")), "fast", "fast", "named by the alpha"},
		{"alpha as typed", objects{fast, standard}, bare(alpha(" Fast\r\n")), "fast", "fast", "named by the alpha"},
		{"alpha beats a default that was filled in", objects{fast, standard}, with(claim("data", "standard"), alpha("fast")),
			"fast", "fast", "named by the alpha"},
		{"alpha yields to a default that was asked for", objects{fast, standard},
			with(claim("data", "standard"), alpha("fast"), authored), "", "standard", "spec.storageClassName"},
		{"alpha yields to another webhook", objects{fast, files}, with(claim("data", "files"), alpha("fast")), "", "files",
			"spec.storageClassName"},
		{"alpha yields to beta", objects{fast, files}, bare(alpha("files"), beta), "", "fast", "beta"},
		{"alpha yields to the empty class", objects{fast}, with(claim("data", ""), alpha("fast")), "", "", "without a class"},
		{"alpha falls to the default", objects{fast, standard}, bare(alpha("foo")), "standard", "standard",
			"this is the default"},
		{"alpha falls to the cloud's only class", objects{fast, files}, bare(alpha("bar")), "fast", "fast", "only class"},
		{"alpha does not guess among two", objects{fast, class("slow", "kubernetes.io/aws-ebs")}, bare(alpha("bar")), "", "",
			"none applies"},
		{"alpha with volumeName", objects{fast}, bare(alpha("fast"), names), "", "", "none applies"},
		{"alpha with a selector", objects{fast}, bare(alpha("fast"), selects), "", "", "none applies"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := rules(t, "--cloud=aws", c.have)
			for _, set := range []string{c.set, ""} { // The second round is the API server's reinvocation.
				change := r.Mutate(c.claim)
				if change.Class != set || change.Annotations["moorage.dev/class"] != c.class ||
					!strings.Contains(change.Annotations["moorage.dev/class-reason"], c.why) {
					t.Fatalf("the change is %+v, want to set %q, and class %q because %q", change, set, c.class, c.why)
				}
				if set != "" {
					if len(change.Proof) == 0 {
						t.Error("a class is set for good on the word of the cache alone")
					}
					c.claim.Spec.StorageClassName = &set
				}
			}
		})
	}
}
