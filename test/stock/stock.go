// Package stock adds the real EBS driver's controller and its sidecars to a bed on the fake EC2. They run as processes,
// with the flags and the rights that the driver's own chart gives them.
package stock

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/chart"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/process"
	"moorage.dev/moorage/test/real/sandbox"
	"moorage.dev/moorage/test/tools"
)

// Container is one of the controller's.
type Container string

// The containers.
const (
	Driver      Container = "ebs-plugin"
	Provisioner Container = "csi-provisioner"
	Attacher    Container = "csi-attacher"
	Resizer     Container = "csi-resizer"
	Snapshotter Container = "csi-snapshotter"
)

// Stack is the stock controller. An exit that the test did not ask for fails it.
type Stack struct {
	// Deployment is the chart's. It has no replicas.
	Deployment *appsv1.Deployment

	b       *bed.Bed
	dir     string
	account *rest.Config
	running map[Container]*process.Process
}

// Source returns a path in the driver's own source, such as that of its chart.
func Source(b *bed.Bed, path string) string {
	b.T().Helper()
	dir, err := tools.StockSource(b.T().Context(), driverModule)
	b.Must(err)
	return filepath.Join(dir, path)
}

// Chart is the path of the driver's chart, for Source.
const Chart = "charts/aws-ebs-csi-driver"

// Install installs the driver's chart with these values, given as YAML, but for its node plugin. It starts the driver
// and no sidecar.
func Install(b *bed.Bed, values string) *Stack {
	t := b.T()
	t.Helper()
	if !sandbox.Inside() {
		t.Fatalf("the stock programs run only in the sandbox: call stock.Main from TestMain")
	}
	dir, err := os.MkdirTemp("", "stock-")
	b.Must(err)
	s := &Stack{b: b, dir: dir, running: map[Container]*process.Process{}}
	t.Cleanup(s.stop)

	file := filepath.Join(dir, "values.yaml")
	b.Must(os.WriteFile(file, []byte(values), 0o600))
	b.Tool("helm", "install", "ebs", Source(b, Chart), "-n", metav1.NamespaceSystem, "--values", file, "--no-hooks",
		"--skip-schema-validation", "--set",
		"controller.replicaCount=0,controller.region="+ec2.Region+
			",sidecars.snapshotter.forceEnable=true,node.enableLinux=false,node.enableWindows=false")
	s.Deployment = &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "ebs-csi-controller"},
	}
	b.Get(s.Deployment)
	s.account, err = b.Cluster.ServiceAccount(t.Context(), metav1.NamespaceSystem,
		s.Deployment.Spec.Template.Spec.ServiceAccountName)
	b.Must(err)
	s.Start(Driver, "--metadata-sources=kubernetes")
	return s
}

// Start starts a container, with further flags. Where the bed has a proxy, the two that Moorage can replace go through
// it.
func (s *Stack) Start(name Container, flags ...string) {
	s.b.T().Helper()
	containers := s.Deployment.Spec.Template.Spec.Containers
	i := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == string(name) })
	socket := filepath.Join(s.dir, "csi.sock")
	variables := strings.NewReplacer("$(ADDRESS)", socket, "$(CSI_ENDPOINT)", "unix://"+socket)
	var args []string
	for _, arg := range containers[i].Args {
		args = append(args, variables.Replace(arg))
	}
	account := s.account
	if s.b.Proxy != nil && (name == Provisioner || name == Attacher) {
		account = s.b.Proxy.Route(account)
	}
	s.run(name, account, append(args, flags...))
}

func (s *Stack) run(name Container, account *rest.Config, args []string) {
	b := s.b
	b.T().Helper()
	program, err := tools.Stock(b.T().Context(), strings.Replace(string(name), string(Driver), "cmd", 1))
	b.Must(err)
	kubeconfig, err := b.Cluster.WriteKubeconfig(account)
	b.Must(err)
	cmd := exec.Command(program, append(args, "--kubeconfig="+kubeconfig)...)
	cmd.Env = append(b.Cloud.Env(), "HOME="+s.dir, "POD_NAMESPACE="+s.Deployment.Namespace,
		"AWS_EC2_ENDPOINT="+b.Cloud.(*ec2.Cloud).URL())
	s.running[name], err = process.Start(cmd, filepath.Join(s.dir, string(name)+".log"))
	b.Must(err)
}

// StartSnapshots installs the snapshot CRDs and a default class, and starts their controller and the snapshotter, both
// with these further flags.
func (s *Stack) StartSnapshots(flags ...string) {
	b := s.b
	b.T().Helper()
	dir, err := tools.StockSource(b.T().Context(), snapshotsModule)
	b.Must(err)
	b.Tool("kubectl", "create", "-k", filepath.Join(dir, "config", "crd"))
	class := snapshotObject("VolumeSnapshotClass", "", "default")
	class.SetAnnotations(map[string]string{"snapshot.storage.kubernetes.io/is-default-class": "true"})
	class.Object["driver"], class.Object["deletionPolicy"] = b.Cloud.Driver(), "Delete"
	b.Eventually("the snapshot kinds to be served", func() error { return b.Client.Create(b.T().Context(), class) })
	s.run("snapshot-controller", b.Cluster.Config,
		append([]string{"--kube-api-qps=100", "--kube-api-burst=100"}, flags...))
	s.Start(Snapshotter, flags...)
}

// Kill is kill -9.
func (s *Stack) Kill(names ...Container) {
	for _, name := range names {
		s.running[name].Kill()
		delete(s.running, name)
	}
}

// PID returns the process of a container.
func (s *Stack) PID(name Container) int { return s.running[name].PID() }

func (s *Stack) stop() {
	t := s.b.T()
	for name, p := range s.running {
		if p.Exited() {
			t.Errorf("%s ended by itself", name)
		}
		p.Kill()
		if t.Failed() {
			t.Logf("the end of the log of %s:\n%s", name, p.Tail(15))
		}
	}
}

// MatchingFlags returns the flags of moorage run that follow from the chart values which moorage doctor prints.
func (s *Stack) MatchingFlags() []string {
	b := s.b
	b.T().Helper()
	var checklist struct{ Values json.RawMessage }
	b.Must(json.Unmarshal([]byte(b.Command("doctor", "-o", "json").Stdout), &checklist))
	objects, err := chart.Objects(b.T().Context(), string(checklist.Values))
	b.Must(err)
	var own appsv1.Deployment
	i := slices.IndexFunc(objects, func(obj *unstructured.Unstructured) bool { return obj.GetKind() == "Deployment" })
	b.Must(runtime.DefaultUnstructuredConverter.FromUnstructured(objects[i].Object, &own))
	var flags, tags []string
	for _, arg := range own.Spec.Template.Spec.Containers[0].Args {
		if tag, is := strings.CutPrefix(arg, "--extra-tags="); is {
			tags = append(tags, tag)
		} else if matching.MatchString(arg) {
			flags = append(flags, arg)
		}
	}
	return append(flags, "--extra-tags="+strings.Join(tags, ","))
}

var matching = regexp.MustCompile(
	`^--[a-z-]*(cluster-id|lease-namespace|invalid-tag|create-metadata|fstype|name-prefix)=`)
