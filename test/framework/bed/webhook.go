package bed

import (
	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// WebhookURL returns where the API server sends the reviews of a phase, "mutate" or "validate".
func (b *Bed) WebhookURL(phase string) string {
	b.t.Helper()
	name := metav1.ObjectMeta{Name: "moorage"}
	if phase == "mutate" {
		registered := &admissionv1.MutatingWebhookConfiguration{ObjectMeta: name}
		b.Get(registered)
		return *registered.Webhooks[0].ClientConfig.URL
	}
	registered := &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: name}
	b.Get(registered)
	return *registered.Webhooks[0].ClientConfig.URL
}
