// Package platform_test installs the chart on imitations of the platforms in docs/guides/platforms.md. Each imitation
// is a real control plane with the platform's admission rules, and with the objects that identify the platform.
package platform_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakenode"
	"moorage.dev/moorage/test/framework/guide"
)

const secondScheduler = "--set secondScheduler.enabled=true,secondScheduler.image=kube-scheduler"

// imitation is a platform on a control plane that other platforms use before and after it.
type imitation struct {
	*guide.Operator
	t *testing.T
	// kubeconfig is the flag with which a command sees the platform's version.
	kubeconfig string
}

func startControlPlane(t *testing.T, options bed.Options) *guide.Operator {
	options.Beside, options.Nodes, options.Flags = true, []fakenode.Spec{}, []string{bed.QuickTakeover}
	shared := guide.Start(t, options)
	shared.Moorage.SetFlags("--cloud=none") // The chart passes no such flag by default.
	return shared
}

// imitate returns a cluster with no nodes, whose version ends in versionSuffix.
func imitate(t *testing.T, shared *guide.Operator, versionSuffix string) *imitation {
	p := &imitation{Operator: &guide.Operator{Bed: shared.For(t), Process: shared.Process}, t: t}
	version, err := p.Clientset.Discovery().ServerVersion()
	p.Must(err)
	version.GitVersion += versionSuffix
	target, err := url.Parse(p.Config.Host)
	p.Must(err)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.Transport, err = rest.TransportFor(p.Config)
	p.Must(err)
	routes := http.NewServeMux()
	routes.Handle("/", forward)
	routes.HandleFunc("/version", func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(version) })
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	p.kubeconfig = p.Kubeconfig(&rest.Config{Host: server.URL})
	return p
}

// run runs a test on an imitation, and then removes Moorage and the nodes for the next platform.
func run(t *testing.T, shared *guide.Operator, name, versionSuffix string, test func(*imitation)) {
	t.Run(name, func(t *testing.T) {
		p := imitate(t, shared, versionSuffix)
		defer p.reset()
		test(p)
	})
}

func (p *imitation) reset() {
	p.Stop()
	p.Sh("helm uninstall moorage -n moorage-system --ignore-not-found")
	// A pod on a node that a test has killed would never end by itself.
	p.Sh("kubectl -n moorage-system delete replicasets,pods --all --force --ignore-not-found")
	p.Sh("kubectl -n moorage-system delete --ignore-not-found configmap/moorage-settings " +
		"mutatingwebhookconfiguration/moorage validatingwebhookconfiguration/moorage")
	p.Sh("kubectl delete nodes,csinodes,csidrivers --all")
}

func (p *imitation) ownPods() []corev1.Pod {
	var pods corev1.PodList
	p.Must(p.Client.List(p.t.Context(), &pods, client.InNamespace(bed.SystemNamespace),
		client.MatchingLabels{"app.kubernetes.io/name": "moorage"}))
	return pods.Items
}

func (p *imitation) addNode(name string, labels map[string]string, drivers ...string) *fakenode.Node {
	return p.AddNode(fakenode.Spec{Name: p.Name(name), Zone: bed.ZoneA, Labels: labels, Drivers: drivers})
}

func (p *imitation) decode(format string, args ...any) *unstructured.Unstructured {
	p.t.Helper()
	object := &unstructured.Unstructured{}
	p.Must(yaml.Unmarshal(fmt.Appendf(nil, format, args...), object))
	return object
}

// serveKind adds a cluster-scoped kind of version v1, whose objects must have the required fields.
func (p *imitation) serveKind(group, kind, plural string, required ...string) *unstructured.Unstructured {
	crd := p.decode(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[3]s.%[1]s}
spec:
  group: %[1]s
  names: {kind: %[2]s, plural: %[3]s}
  scope: Cluster
  versions:
  - name: v1
    served: true
    storage: true
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true, required: [%[4]s]}}
`, group, kind, plural, strings.Join(required, ", "))
	p.Create(crd)
	p.Until("the API server to list "+group, func() bool {
		return strings.Contains(p.Sh("kubectl api-versions"), group+"/v1")
	})
	return crd
}

// install installs or upgrades the chart, and waits until the API server has admitted all its pods and they run.
func (p *imitation) install(flags string) {
	p.t.Helper()
	p.Helm(p.kubeconfig + " " + flags)
	p.waitRolledOut()
}

func (p *imitation) waitRolledOut() {
	p.t.Helper()
	p.Eventually("the chart's pods to run", func() error {
		var deployments appsv1.DeploymentList
		p.Must(p.Client.List(p.t.Context(), &deployments, client.InNamespace(bed.SystemNamespace)))
		for _, d := range deployments.Items {
			if s := d.Status; s.ObservedGeneration != d.Generation || s.UpdatedReplicas != *d.Spec.Replicas ||
				s.Replicas != *d.Spec.Replicas || s.ReadyReplicas != *d.Spec.Replicas {
				return fmt.Errorf("the status of Deployment %s is %+v", d.Name, s)
			}
		}
		return nil
	})
}

// recycle releases a volume that has data, waits until it is Available and empty, and returns its scrub pod.
func (p *imitation) recycle(pv *corev1.PersistentVolume) *corev1.Pod {
	p.t.Helper()
	p.release(pv)
	return p.waitRecycled(pv)
}

func (p *imitation) release(pv *corev1.PersistentVolume) {
	p.t.Helper()
	metav1.SetMetaDataAnnotation(&pv.ObjectMeta, "moorage.dev/reclaim", "recycle")
	claim := p.Claim(pv.Name, "1Gi", pv.Spec.StorageClassName)
	claim.Spec.VolumeName = pv.Name
	p.Create(pv, claim)
	p.WaitBound(claim)
	p.WriteFile(pv, "secret", "the last tenant's")
	p.Delete(claim)
}

func (p *imitation) waitRecycled(pv *corev1.PersistentVolume) *corev1.Pod {
	p.t.Helper()
	p.WaitVolume(pv, corev1.VolumeAvailable)
	scrubs := p.Nodes.Scrubs(pv.Name)
	if files := p.Files(pv); len(files) > 0 || len(scrubs) != 1 {
		p.t.Fatalf("after %d scrubs, volume %s has the files %q", len(scrubs), pv.Name, files)
	}
	return scrubs[0].Pod
}

func (p *imitation) share(name string) *corev1.PersistentVolume {
	return p.NFSVolume(name, "1Gi", p.Name(name))
}

// doctor runs the command once, and checks its exit code and its text.
func (p *imitation) doctor(code int, flags string, texts ...string) string {
	p.t.Helper()
	result := p.Command(strings.Fields("doctor " + p.kubeconfig + " " + flags)...)
	missing := slices.ContainsFunc(texts, func(text string) bool { return !bed.Says(result.Stdout, text) })
	if result.ExitCode != code || missing {
		p.t.Errorf("moorage doctor %s: want the code %d and %q, and got %d:\n%s%s",
			flags, code, texts, result.ExitCode, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

// wantRecognized checks that doctor passes the default settings, and names the platform.
func (p *imitation) wantRecognized(name string) {
	p.t.Helper()
	var report struct{ Platform struct{ Name string } }
	p.Must(json.Unmarshal([]byte(p.Expect(0, []string{"doctor", p.kubeconfig, "-o", "json"}).Stdout), &report))
	if report.Platform.Name != name {
		p.t.Errorf("doctor takes %s for the platform %q", name, report.Platform.Name)
	}
}

func (p *imitation) wantAbsent(output string, texts ...string) {
	p.t.Helper()
	for _, text := range texts {
		if bed.Says(output, text) {
			p.t.Errorf("the output has %q:\n%s", text, output)
		}
	}
}
