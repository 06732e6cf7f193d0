package volume_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"pgregory.net/rapid"

	"moorage.dev/moorage/internal/volume"
)

func TestSelectsAsKubernetesDoes(t *testing.T) {
	word := rapid.SampledFrom([]string{"a", "b", "c"})
	term := rapid.Custom(func(t *rapid.T) metav1.LabelSelectorRequirement {
		operators := []metav1.LabelSelectorOperator{"In", "NotIn", "Exists", "DoesNotExist", "Unknown"}
		term := metav1.LabelSelectorRequirement{
			Key: word.Draw(t, "key"), Operator: rapid.SampledFrom(operators).Draw(t, "operator"),
		}
		if term.Operator == "In" || term.Operator == "NotIn" {
			term.Values = rapid.SliceOfN(word, 1, 3).Draw(t, "values")
		}
		return term
	})
	rapid.Check(t, func(t *rapid.T) {
		spec := &metav1.LabelSelector{
			MatchLabels:      rapid.MapOfN(word, word, 0, 1).Draw(t, "labels"),
			MatchExpressions: rapid.SliceOfN(term, 0, 3).Draw(t, "terms"),
		}
		theirs, err := metav1.LabelSelectorAsSelector(spec)
		for _, has := range rapid.SliceOfN(rapid.MapOf(word, word), 20, 20).Draw(t, "volumes") {
			want := err == nil && theirs.Matches(labels.Set(has))
			if volume.Selects(&corev1.PersistentVolumeClaim{Spec: corev1.PersistentVolumeClaimSpec{Selector: spec}},
				has) != want {
				t.Fatalf("%v on %v should give %t", spec, has, want)
			}
		}
	})
}
