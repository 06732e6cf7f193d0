// Package install_test does what docs/guides/install.md, docs/concepts/modes.md and docs/guides/uninstall.md tell an operator to, with the real
// helm and kubectl. Fake nodes run no containers, so it starts the binary itself with the flags that the chart gave it.
package install_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/test/bed"
)

type operator struct {
	*bed.Bed
	t       *testing.T
	replica *bed.Moorage
}

func newOperator(t *testing.T, options bed.Options) *operator {
	options.NoMoorage, options.NoExtender = true, true
	b := bed.Start(t, options)
	o := &operator{Bed: b, t: t, replica: b.Replica("--leader-elect=true", "--webhook-bind-address="+b.Moorage.Flag("webhook-bind-address"))}
	o.Delete(&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: bed.SystemNamespace, Name: "moorage"}})
	return o
}

// sh runs a line of helm or kubectl from the root of the checkout. No word of it has a space.
func (o *operator) sh(line string) string {
	o.t.Helper()
	words := strings.Fields(line)
	return o.Tool(words[0], words[1:]...)
}

// helm installs or upgrades, and then plays the rollout.
func (o *operator) helm(flags string) {
	o.t.Helper()
	if out := o.sh("helm upgrade --install moorage manifests/chart -n moorage-system --reuse-values " + flags); strings.Contains(out, "PodSecurity") {
		o.t.Errorf("helm warns:\n%s", out)
	}
	o.stop()
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: bed.SystemNamespace, Name: "moorage"}}
	o.Get(deployment)
	config, err := o.Cluster.ServiceAccount(o.t.Context(), bed.SystemNamespace, deployment.Spec.Template.Spec.ServiceAccountName)
	o.Must(err)
	kubeconfig, err := o.Cluster.WriteKubeconfig(config)
	o.Must(err)
	args := slices.DeleteFunc(deployment.Spec.Template.Spec.Containers[0].Args[1:], func(arg string) bool { return strings.Contains(arg, "-bind-address=") })
	o.Must(o.replica.Start(append(args, "--kubeconfig="+kubeconfig)...))
}

func (o *operator) stop() {
	if p := o.replica.Process(); p != nil && !p.Exited() {
		o.Must(o.replica.Stop())
	}
}

// expect runs moorage until it exits with this code and has printed all of these texts.
func (o *operator) expect(code int, line string, texts ...string) {
	o.t.Helper()
	o.Eventually("moorage "+line, func() error { return o.differs(code, line, texts...) })
}

// once is expect for a command that changes things.
func (o *operator) once(code int, line string, texts ...string) {
	o.t.Helper()
	o.Must(o.differs(code, line, texts...))
}

func (o *operator) differs(code int, line string, texts ...string) error {
	result := o.Command(strings.Fields(line)...)
	all := result.Stdout + result.Stderr
	if result.ExitCode != code || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(all, text) }) {
		return fmt.Errorf("moorage %s exited with %d; want %d and %q in:\n%s", line, result.ExitCode, code, texts, all)
	}
	return nil
}
