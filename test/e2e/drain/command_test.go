package drain_test

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/test/framework/chart"
)

// expect runs a command line in a shell, and fails the test unless it ends with that code and prints each text.
func (p *controlPlane) expect(t *testing.T, code int, line string, texts ...string) string {
	t.Helper()
	output, got := p.run(t.Context(), "sh", "-c", line)
	flat := strings.Join(strings.Fields(output), " ")
	if got != code || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(flat, text) }) {
		t.Fatalf("%s: want the code %d and %q, and got %d:\n%s", line, code, texts, got, output)
	}
	return output
}

// newShop is the cluster of docs/guides/drain.md. All its pods start on a1.
func newShop() *world {
	w := &world{name: "shop"}
	w.addNode("a1", "us-east-1a", "4", 25)
	w.addDisk("data-db-0", "us-east-1a")
	w.addStatefulSet(w.template("db", "1"), 1, "data")
	w.addBudget("db", "db", 0)
	w.addDisk("uploads", "us-east-1a")
	w.addDeployment(w.template("files", "500m", "uploads"), 1)
	w.addDeployment(w.template("web", "250m"), 2)
	return w
}

var (
	printedCommand = regexp.MustCompile(`(?m)^ +(kubectl .*)$`)
	generatedName  = regexp.MustCompile(`files-\w+-\w+`)
)

// shownOutput makes the guide's text and the real output comparable.
func shownOutput(text string) string {
	return strings.Join(strings.Fields(generatedName.ReplaceAllString(text, "files-POD")), " ")
}

// followGuide runs each command that check-drain prints, as printed, and compares the output with the guide's.
func (p *controlPlane) followGuide(t *testing.T) {
	w, spare := newShop(), &world{name: "shop"}
	defer p.remove(t, w)
	spare.addNode("a2", "us-east-1a", "4", 25).Spec.Unschedulable = true
	spare.addNode("b1", "us-east-1b", "4", 25)
	w.objects = append(w.objects, spare.objects...)
	p.create(t, w)
	for _, node := range spare.nodes {
		must(t, p.client.Create(t.Context(), node))
	}
	page, err := os.ReadFile("../../../docs/guides/drain.md")
	must(t, err)
	step := func(code int) {
		t.Helper()
		p.waitUntilSettled(t, w, 0)
		output := p.expect(t, code, "moorage check-drain a1")
		if !strings.Contains(shownOutput(string(page)), shownOutput(output)) {
			t.Errorf("the guide does not show this output:\n%s", output)
		}
		for _, command := range printedCommand.FindAllStringSubmatch(output, -1) {
			p.expect(t, 0, command[1])
		}
	}
	p.checkInput(t)
	p.checkPermissions(t)
	step(2)
	step(0)
	runsElsewhere := func() bool {
		pods := p.kubelet.podsOf(w)
		return len(pods) == 4 &&
			!slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return !isRunning(pod) || pod.Spec.NodeName == "a1" })
	}
	if !eventually(t.Context(), runsElsewhere) {
		t.Errorf("the pods do not all run on other nodes:\n%s", describePods(p.kubelet.podsOf(w)))
	}
}

func (p *controlPlane) checkInput(t *testing.T) {
	p.expect(t, 2, "moorage check-drain ' Node/A1 ' a1 -o name", "pod/db-0")
	p.expect(t, 2, "moorage check-drain --zone ' US-EAST-1A' -o jsonpath={.nodes}", `["a1","a2"]`)
	p.expect(t, 2, "moorage check-drain -l kubernetes.io/hostname=a1 -o wide", "shop web-")
	p.expect(t, 0, "moorage __complete check-drain a1 a", "a2 :4")
	p.expect(t, 0, "moorage __complete check-drain --zone us-", "us-east-1a us-east-1b :4")
	for args, want := range map[string]string{
		"": "say which nodes", "-l ' '": "say which nodes", "a1 --zone us-east-1a": "only one of",
		"a1 a9": `no node "a9"`, "pod/a1": "does not name a node", "-l 'a b'": "--selector", "-l no=node": "no node matches",
		"--zone us-east-1z": `"us-east-1a" "us-east-1b"`,
	} {
		p.expect(t, 1, "moorage check-drain "+args, want)
	}
}

// checkPermissions shows that a viewer needs the role view too, and gets no verdict without it.
func (p *controlPlane) checkPermissions(t *testing.T) {
	objects, err := chart.Objects(t.Context(), "viewers: [{kind: User, name: viewer}]")
	must(t, err)
	must(t, p.CreateNamespace(t.Context(), "moorage-system"))
	for _, obj := range objects {
		if strings.HasPrefix(obj.GetName(), "moorage-view") {
			must(t, p.client.Create(t.Context(), obj))
		}
	}
	const line = "moorage check-drain a1 --as=viewer"
	p.expect(t, 1, line, "forbidden", "ClusterRole view")
	must(t, p.client.Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "viewer"},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "system:aggregate-to-view"},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: "viewer"}},
	}))
	var output string
	if !eventually(t.Context(), func() bool {
		output, _ = p.run(t.Context(), strings.Fields(line)...)
		return strings.Contains(output, "Not safe") && !strings.Contains(output, "forbidden")
	}) {
		t.Errorf("want a verdict with no missing permission:\n%s", output)
	}
}
