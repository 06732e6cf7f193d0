package bed

import (
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Refusal describes requests that admission turns down, from any user.
type Refusal struct {
	Operation admissionv1.OperationType
	Resource  schema.GroupVersionResource
	// When is a CEL expression that picks the requests.
	When, Message string
	// DryRun sends such a request, to tell when the refusal has taken effect.
	DryRun func() error
}

// Refuse returns once the refusal is in effect.
func (b *Bed) Refuse(r Refusal) (lift func()) {
	b.t.Helper()
	policy := &admissionv1.ValidatingAdmissionPolicy{
		ObjectMeta: metav1.ObjectMeta{GenerateName: b.Name("refusal-")},
		Spec: admissionv1.ValidatingAdmissionPolicySpec{
			MatchConstraints: &admissionv1.MatchResources{ResourceRules: []admissionv1.NamedRuleWithOperations{{
				RuleWithOperations: admissionv1.RuleWithOperations{
					Operations: []admissionv1.OperationType{r.Operation},
					Rule: admissionv1.Rule{
						APIGroups: []string{r.Resource.Group}, APIVersions: []string{r.Resource.Version},
						Resources: []string{r.Resource.Resource},
					},
				},
			}}},
			Validations: []admissionv1.Validation{{Expression: "!(" + r.When + ")", Message: r.Message}},
		},
	}
	b.Create(policy)
	binding := &admissionv1.ValidatingAdmissionPolicyBinding{
		ObjectMeta: metav1.ObjectMeta{Name: policy.Name},
		Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
			PolicyName: policy.Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
		},
	}
	b.Create(binding)
	b.Until("the refusal to take effect", func() bool {
		err := r.DryRun()
		return err != nil && strings.Contains(err.Error(), r.Message)
	})
	return func() { b.Delete(binding) }
}
