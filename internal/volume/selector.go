package volume

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"moorage.dev/moorage/internal/cache/memo"
)

// Selects reports whether a claim's selector, if it has one, matches a set of labels. Its running time depends only on
// the number of labels, because a tenant can write 50,000 terms and the selector is tried on every free PV.
func Selects(claim *corev1.PersistentVolumeClaim, labels map[string]string) bool {
	if claim.Spec.Selector == nil {
		return true
	}
	s, found := selectorOf(claim.Spec.Selector), 0
	for key, value := range labels {
		rule := s.rules[key]
		if rule.absent || rule.never.Has(value) || rule.only != nil && !rule.only.Has(value) {
			return false
		}
		if rule.required {
			found++
		}
	}
	return found == s.required && !s.malformed
}

// selector is a compiled label selector. All terms with the same key are merged into one rule.
type selector struct {
	rules     map[string]labelRule
	required  int
	malformed bool
}

type labelRule struct {
	required, absent bool
	// only has the allowed values, or is nil if any value is allowed. never has the forbidden values.
	only, never sets.Set[string]
}

var selectorOf = memo.Of(func(spec *metav1.LabelSelector) selector {
	s := selector{rules: map[string]labelRule{}}
	for key, value := range spec.MatchLabels {
		s.rules[key] = labelRule{required: true, only: sets.New(value)}
	}
	for _, term := range spec.MatchExpressions {
		rule := s.rules[term.Key]
		switch term.Operator {
		case metav1.LabelSelectorOpIn:
			values := sets.New(term.Values...)
			if rule.only != nil {
				values = values.Intersection(rule.only)
			}
			rule.required, rule.only = true, values
		case metav1.LabelSelectorOpNotIn:
			if rule.never == nil {
				rule.never = sets.New[string]()
			}
			rule.never.Insert(term.Values...)
		case metav1.LabelSelectorOpExists:
			rule.required = true
		case metav1.LabelSelectorOpDoesNotExist:
			rule.absent = true
		default:
			s.malformed = true
		}
		s.rules[term.Key] = rule
	}
	for _, rule := range s.rules {
		if rule.required {
			s.required++
		}
	}
	return s
})
