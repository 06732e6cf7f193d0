// Package explain_test runs moorage explain and moorage status as a user with read-only rights would.
package explain_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/process"
	"moorage.dev/moorage/test/tools"
)

const driver = "disks.example.com"

func TestExplainAndStatus(t *testing.T) {
	t.Parallel()
	b := bed.Start(t, bed.Options{Beside: true, NoMoorage: true, NoScheduler: true, Drivers: []string{driver}})
	b.Nodes.StartAttacher(driver)
	pv := b.CSIVolume("v", "1Gi", "c", driver)
	first := b.PodOn(bed.NodeA1, "first", "data")
	second := b.PodOn(bed.NodeA2, "second", "data")
	b.Create(pv)
	b.WaitVolume(pv, corev1.VolumeAvailable)
	b.Create(b.Claim("data", "1Gi", "c"), first)
	b.WaitRunning(first)
	b.Create(second)
	grantReading(b)

	expect := func(code int, line string, texts ...string) string {
		t.Helper()
		var result bed.Result
		b.Until("the rights to take effect", func() bool {
			result = b.Command(append([]string{"--as=reader", "-n", b.Namespace}, strings.Fields(line)...)...)
			return !strings.Contains(result.Stderr, `User "reader"`)
		})
		all := result.Stdout + result.Stderr
		for _, text := range texts {
			if result.ExitCode != code || !result.Says(text) || strings.Contains(all, "\x1b") {
				t.Errorf("moorage %s exited with %d; want %d, no colour, and %q in:\n%s", line, result.ExitCode, code, text, all)
			}
		}
		return result.Stdout
	}

	t.Log("with Moorage not installed")
	expect(0, "explain pod/first", "pod/first is fine", "node/a1")
	expect(2, "explain node/a2", "only the pods and claims of namespace")
	expect(2, "explain PersistentVolumeClaim data", "pvc/data")
	expect(0, "explain no/a1 --as=", "node/a1 is fine")
	expect(2, "explain po/second", "<== broken", `pod "first" uses it on node "a1"`)
	expect(2, "explain pv/"+pv.Name+" --as=", "for pod second on node a2")
	expect(2, "status", "unknown", "could not read Moorage's settings", "pod/second")
	expect(2, "status --as=", "Moorage is not installed")
	expect(1, "explain pod/third", "there is no pod/third in namespace")
	expect(1, "explain daemonset/x", "write pod/NAME")
	expect(1, "explain pod/first -o xml", "json")
	expect(1, "explain deployment/x --as=", "there is no deployment/x")
	expect(1, "explain disk/vol-1 --as=", "no volume, pod or attachment in this cluster names disk/vol-1")
	expect(1, "explain pod/first --context=nowhere", "nowhere")
	expect(1, "explain pod/first --as=nobody", "This needs the permission to list")
	var report diagnosis.Report
	if err := json.Unmarshal([]byte(expect(2, "explain pod/second -o json", "FailedAttachVolume")), &report); err != nil ||
		report.Verdict.Since.IsZero() {
		t.Errorf("the JSON gave %+v, %v", report.Verdict, err)
	}

	t.Log("kubectl's habits")
	b.Update(second, func() { second.Labels = map[string]string{"app": "db"} })
	expect(0, "explain pod/first -o yaml", "verdict:\n", "state: fine")
	expect(2, "explain pod/second -o wide", volume.DiskOf(pv).AttachmentName(bed.NodeA2))
	expect(2, "explain pods first second", "pod/first is fine", "pod/second is stuck")
	expect(2, "explain pod/first pvc/data -o json", `"items": [`)
	expect(1, "explain pods first third", "pod/first is fine", "there is no pod/third")
	expect(2, "explain -l app=db", "pod/second is stuck")
	expect(0, "explain pvc -l app=db", "Nothing matches")
	expect(1, "explain pod/first -l app=db", "and no name")
	expect(2, "status -l app=db", "Affects: pod/second -n "+b.Namespace+"\n")
	expect(0, "status -l app=web", "Nothing is stuck")
	if short, long := b.Command("--version"), b.Command("version"); short != long || short.Stdout == "" {
		t.Errorf("--version gives %+v, and version %+v", short, long)
	}
	watchUntilMended(t, b, second)

	t.Log("with Moorage up, and then down")
	b.Must(b.Moorage.Start("--leader-elect=true"))
	b.Until("status to show Moorage",
		func() bool { return strings.Contains(b.Command("status", "-A").Stdout, "with Moorage beside it") })
	b.Must(b.Moorage.Stop())
	b.Create(b.PodOn(bed.NodeA2, "third", "data"))
	if result := b.Command("status", "-A"); result.ExitCode != 2 || !result.Says("Moorage is down") {
		t.Errorf("with Moorage down: %+v", result)
	}

	t.Log("as a kubectl plugin")
	if out := asPlugin(t, b, "explain", "pod/first", "-n", b.Namespace) + asPlugin(t, b, "explain",
		"--help"); !strings.Contains(out, "is fine") || !strings.Contains(out, "kubectl moorage explain") {
		t.Errorf("the plugin printed:\n%s", out)
	}
	for typed, want := range map[string]string{"pv": "pv/\npvc/\n:", "pod/f": "pod/first\n:", "pvc d": "data\n:"} {
		if out := kubectl(t, b, append([]string{"__complete", "moorage", "explain", "-n", b.Namespace},
			strings.Fields(typed)...)...); !strings.Contains("\n"+out, "\n"+want) {
			t.Errorf("after %q kubectl offers:\n%s", typed, out)
		}
	}
}

func watchUntilMended(t *testing.T, b *bed.Bed, stuck *corev1.Pod) {
	binary, err := bed.Binary()
	b.Must(err)
	cmd := exec.Command(binary, "status", "--watch", "-n", b.Namespace)
	cmd.Env = []string{"KUBECONFIG=" + b.Cluster.Kubeconfig}
	watch, err := process.Start(cmd, filepath.Join(t.TempDir(), "output"))
	b.Must(err)
	b.Until("the first answer", func() bool { return strings.Contains(watch.Log(), "1 stuck") })
	b.Delete(stuck)
	b.Until("the last answer", func() bool { return strings.Contains(watch.Log(), "Nothing is stuck") })
	b.Must(watch.Stop(bed.Patience))
}

// grantReading lets "reader" list the cluster's storage, but pods and claims only in the test's namespace.
func grantReading(b *bed.Bed) {
	meta, who := metav1.ObjectMeta{Name: "reader"}, []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: "reader"}}
	local := metav1.ObjectMeta{Name: "reader", Namespace: b.Namespace}
	list := func(group string, resources ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: resources, Verbs: []string{"list"}}
	}
	b.Create(
		&rbacv1.ClusterRole{
			ObjectMeta: meta, Rules: []rbacv1.PolicyRule{list("", "nodes", "persistentvolumes"), list("storage.k8s.io", "*")},
		},
		&rbacv1.ClusterRoleBinding{
			ObjectMeta: meta, Subjects: who, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "reader"},
		},
		&rbacv1.Role{ObjectMeta: local, Rules: []rbacv1.PolicyRule{list("", "pods", "persistentvolumeclaims", "events")}},
		&rbacv1.RoleBinding{ObjectMeta: local, Subjects: who, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "reader"}},
	)
}

func asPlugin(t *testing.T, b *bed.Bed, args ...string) string {
	return kubectl(t, b, append([]string{"moorage"}, args...)...)
}

func kubectl(t *testing.T, b *bed.Bed, args ...string) string {
	binary, err := bed.Binary()
	b.Must(err)
	kubectl, err := tools.Kubernetes(t.Context(), "kubectl")
	b.Must(err)
	dir := t.TempDir()
	b.Must(os.Symlink(binary, filepath.Join(dir, "kubectl-moorage")))
	b.Must(os.Symlink(binary, filepath.Join(dir, "kubectl_complete-moorage")))
	cmd := exec.CommandContext(t.Context(), kubectl, args...)
	cmd.Env = []string{"PATH=" + dir, "HOME=" + dir, "KUBECONFIG=" + b.Cluster.Kubeconfig}
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Errorf("kubectl moorage: %v", err)
	}
	return string(out)
}
