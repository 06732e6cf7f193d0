// Package guide follows the manual's instructions for operators, with the real helm and kubectl. Fake nodes run no
// containers, so this package starts the Moorage binary itself, with the flags and Secrets from the chart's Deployment.
package guide

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/test/framework/bed"
)

// Operator runs an operator's commands on a cluster that starts without Moorage installed.
type Operator struct {
	*bed.Bed
	// Process takes the place of the Deployment's pods. Binary, if set, is run instead of the binary under test, to
	// simulate another image.
	Process *bed.Moorage
	Binary  string
}

// Start returns an operator with a cluster of their own.
func Start(t bed.T, options bed.Options) *Operator {
	options.NoMoorage, options.NoExtender = true, true
	b := bed.Start(t, options)
	b.Delete(&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: bed.SystemNamespace, Name: "moorage"}})
	return &Operator{
		Bed: b, Process: b.Replica("--leader-elect=true", "--webhook-bind-address="+b.Moorage.Flag("webhook-bind-address")),
	}
}

// Sh runs a helm or kubectl command line from the root of the checkout. It splits the line at spaces and does not
// support quoting. The line may end in "> FILE".
func (o *Operator) Sh(line string) string {
	o.T().Helper()
	line, file, redirected := strings.Cut(strings.ReplaceAll(line, valuesFile, o.valuesPath()), " > ")
	words := strings.Fields(line)
	output := o.Tool(words[0], words[1:]...)
	if redirected {
		o.Must(os.WriteFile(file, []byte(output), 0o600))
	}
	return output
}

// Helm installs or upgrades the release without following a guide. It then saves the values file and calls RollOut.
func (o *Operator) Helm(flags string) {
	o.T().Helper()
	out := o.Sh("helm upgrade --install moorage manifests/chart -n moorage-system --reuse-values " + flags)
	if strings.Contains(out, "PodSecurity") {
		o.T().Errorf("helm warns:\n%s", out)
	}
	o.Sh("helm get values moorage -n moorage-system --all -o yaml > " + valuesFile)
	o.RollOut()
}

// RollOut simulates a rollout: it restarts the Moorage process with the Deployment's current arguments and Secrets.
func (o *Operator) RollOut() {
	o.T().Helper()
	o.Stop()
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: bed.SystemNamespace, Name: "moorage"}}
	o.Get(deployment)
	pod := deployment.Spec.Template.Spec
	config, err := o.Cluster.ServiceAccount(o.T().Context(), bed.SystemNamespace, pod.ServiceAccountName)
	o.Must(err)
	args := slices.DeleteFunc(pod.Containers[0].Args[1:],
		func(arg string) bool { return strings.Contains(arg, "-bind-address=") })
	for _, v := range pod.Volumes {
		o.mount(v.Secret.SecretName)
	}
	for i := range args {
		args[i] = strings.Replace(args[i], "/etc/moorage/cloud", o.Cluster.Dir, 1)
	}
	// Create a new replica, so that none of the previous replica's flags are kept.
	o.Process = o.Replica("--leader-elect=true", "--webhook-bind-address="+o.Moorage.Flag("webhook-bind-address"),
		o.Kubeconfig(config))
	o.Process.SetBinary(o.Binary)
	o.Must(o.Process.Start(args...))
}

func (o *Operator) mount(name string) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: bed.SystemNamespace, Name: name}}
	o.Get(secret)
	for key, content := range secret.Data {
		o.Must(os.WriteFile(filepath.Join(o.Cluster.Dir, key), content, 0o600))
	}
}

// Stop ends the process cleanly, if it runs.
func (o *Operator) Stop() {
	if p := o.Process.Process(); p != nil && !p.Exited() {
		o.Must(o.Process.Stop())
	}
}

// Await runs moorage until it exits with this code and has printed all of these texts.
func (o *Operator) Await(code int, line string, texts ...string) {
	o.T().Helper()
	o.Eventually("moorage "+line, func() error {
		result := o.Command(strings.Fields(line)...)
		all := result.Stdout + result.Stderr
		if result.ExitCode != code || !result.Says(texts...) {
			return fmt.Errorf("it exited with %d; want %d and %q in:\n%s", result.ExitCode, code, texts, all)
		}
		return nil
	})
}

// Once is like Await, but runs the command only once. Use it for a command that changes something.
func (o *Operator) Once(code int, line string, texts ...string) {
	o.T().Helper()
	o.Expect(code, strings.Fields(line), texts...)
}
