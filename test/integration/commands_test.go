package integration_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"moorage.dev/moorage/test/framework/bed"
)

func stuckClaimIsDiagnosed(t *testing.T, b *bed.Bed) {
	b.Create(b.Claim("typo", "1Gi", b.Name("missing")))
	for line, want := range map[string]string{
		"explain pvc/typo -o jsonpath={.verdict.reason}": "StorageClassMissing",
		// No command can fix this, so there is none in next.
		"explain pvc/typo -o jsonpath={.verdict.next}": "",
		"status -o name": "persistentvolumeclaim/typo\n",
	} {
		if got := b.Expect(2, append(strings.Fields(line), "-n", b.Namespace)).Stdout; got != want {
			t.Errorf("moorage %s printed %q, want %q", line, got, want)
		}
	}
}

func kubectlFlagsWork(t *testing.T, b *bed.Bed) {
	operator, dir := b.Operator(), t.TempDir()
	empty, ca := filepath.Join(dir, "kubeconfig"), filepath.Join(dir, "ca.crt")
	b.Must(errors.Join(os.WriteFile(empty, nil, 0o600), os.WriteFile(ca, operator.CAData, 0o600)))

	list := []string{"undelete", "-n", b.Namespace, "--kubeconfig", empty}
	b.Expect(1, list, "no cluster to talk to")
	list = append(list, "--server", operator.Host, "--certificate-authority", ca)
	b.Expect(0, append(list, "--token", operator.BearerToken), "No deleted claim is kept")
	b.Expect(1, append(list, "--token", "wrong"))
}
