package register

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

func answerPrefix(phase Phase) string { return "moorage probe: " + string(phase) + " " }

// Answer returns the warning with which this replica answers a probe. The API server passes the warning on to the
// replica that sent the probe.
func (r *Registrar) Answer(phase Phase) string {
	return answerPrefix(phase) + r.ownFingerprint(phase, r.callers[phase].currentToken())
}

// sendProbe creates a ConfigMap as a dry run, and returns the fingerprint of the replica that answered in each phase.
func (r *Registrar) sendProbe(ctx context.Context) (map[Phase]string, error) {
	object := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "moorage-probe-", Labels: map[string]string{labelProbe: "true"}},
	}
	result := r.clients.CoreV1().RESTClient().Post().Namespace(r.settings.Namespace).Resource("configmaps").
		Param("dryRun", metav1.DryRunAll).WarningHandler(rest.NoWarnings{}).Body(object).Do(ctx)
	answers := map[Phase]string{}
	for _, warning := range result.Warnings() {
		for _, phase := range phases {
			if answer, found := strings.CutPrefix(warning.Text, answerPrefix(phase)); found {
				answers[phase] = answer
			}
		}
	}
	// A quota or a policy may reject the ConfigMap after the webhook has been called. Only the call matters.
	if err := result.Error(); err != nil && len(answers) < len(phases) {
		return nil, fmt.Errorf("probing the webhook with a dry-run ConfigMap in namespace %q: %w", r.settings.Namespace, err)
	}
	return answers, nil
}
