//go:build real

package stock_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/chart"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/process"
	"moorage.dev/moorage/test/stock"
	"moorage.dev/moorage/test/tools"
)

// TestTakingOverFromTheDriversChart follows the manual, on a driver that is set up in every unusual way.
func TestTakingOverFromTheDriversChart(t *testing.T) {
	t.Parallel()
	b := bed.Start(t, threeZones(bed.Options{Beside: true, NoScheduler: true}))
	b.Must(b.Cluster.CreateNamespace(t.Context(), "locks"))
	stack := stock.Install(b, setUps["tuned"]+"  attacher: {additionalArgs: [--leader-election-namespace=locks]}\n")
	loose := b.DelayedClass("loose")
	loose.Parameters = params{"encrypted": "True"}
	b.Create(loose)

	said := b.Command("doctor", "--cloud=aws", "--cluster-id=prod", cloudDuties).Stdout
	for _, want := range []string{
		"Set --default-fstype=xfs", "Set --volume-name-prefix=disk", "Set --attacher-lease-namespace=locks",
		"the stock driver reads it as false",
		"defaultFSType: xfs", "volumeNamePrefix: disk", "attacherLeaseNamespace: locks", "team: storage",
	} {
		if !bed.Says(said, want) {
			t.Errorf("doctor does not say %q:\n%s", want, said)
		}
	}
	startMoorage(b, stack)
	b.Until("Moorage to hold the attacher's Lease", func() bool {
		leases, err := b.Clientset.CoordinationV1().Leases("locks").List(t.Context(), metav1.ListOptions{})
		return err == nil && len(leases.Items) == 1
	})
	if said := b.Command("doctor").Stdout; bed.Says(said, "Set --") {
		t.Errorf("with the values that it printed, doctor says:\n%s", said)
	}
	removeSidecars(t, b, stack.Deployment)
}

func removeSidecars(t *testing.T, b *bed.Bed, controller *appsv1.Deployment) {
	root, err := tools.Root()
	b.Must(err)
	helm, err := tools.Helm(t.Context())
	b.Must(err)
	kubectl, err := tools.Kubernetes(t.Context(), "kubectl")
	b.Must(err)
	upgrade := []string{
		"upgrade", "ebs", stock.Source(b, stock.Chart), "-n", controller.Namespace, "--reuse-values", "--no-hooks",
		"--skip-schema-validation", "--force-conflicts",
	}
	ways := map[string]func(){
		"kubectl": func() {
			for _, name := range []string{"provisioner", "attacher"} {
				b.Tool("kubectl", "-n", controller.Namespace, "patch", "deployment", controller.Name, "--patch-file",
					"manifests/patches/remove-csi-"+name+".yaml")
			}
		},
		"Kustomize": func() {
			dir := t.TempDir()
			b.Must(os.CopyFS(dir, os.DirFS(filepath.Join(root, "manifests/patches/kustomize"))))
			b.Must(os.WriteFile(filepath.Join(dir, "driver.yaml"),
				[]byte(b.Tool("helm", "get", "manifest", "ebs", "-n", controller.Namespace)), 0o600))
			b.Must(os.WriteFile(filepath.Join(dir, "kustomization.yaml"),
				[]byte("resources: [driver.yaml]\ncomponents: [remove-csi-provisioner, remove-csi-attacher]\n"), 0o600))
			b.Tool("kubectl", "replace", "-k", dir)
		},
		"a post-renderer": func() {
			b.Tool("helm", "plugin", "install", "manifests/patches")
			cmd := exec.CommandContext(t.Context(), helm, append(upgrade, "--post-renderer", "remove-csi-sidecars")...)
			cmd.Env = []string{
				"HOME=" + b.Cluster.Dir, "KUBECONFIG=" + b.Cluster.Kubeconfig, "PATH=" + filepath.Dir(kubectl) + ":/usr/bin:/bin",
			}
			if output, err := cmd.CombinedOutput(); err != nil {
				t.Fatalf("%v: %s", err, output)
			}
		},
	}
	containers := func() (names []string) {
		b.Get(controller)
		for _, container := range controller.Spec.Template.Spec.Containers {
			names = append(names, container.Name)
		}
		return names
	}
	all := containers()
	want := slices.DeleteFunc(slices.Clone(all),
		func(name string) bool { return name == string(stock.Provisioner) || name == string(stock.Attacher) })
	for way, remove := range ways {
		if before := containers(); len(before) != len(want)+2 {
			t.Fatalf("before %s the containers are %q", way, before)
		}
		remove()
		if !slices.Equal(containers(), want) {
			t.Errorf("with %s the containers are %q, want %q", way, containers(), want)
		}
		b.Delete(controller)
		b.WaitGone(controller)
		b.Tool("helm", upgrade...)
	}
}

// TestThroughTheChartsService has the API server find the webhook by the endpoints of the chart's pod. The test gives
// that pod an address of the sandbox, where Moorage listens.
func TestThroughTheChartsService(t *testing.T) {
	t.Parallel()
	const address = "192.0.2.50"
	b := bed.Start(t, bed.Options{
		NoMoorage: true, NoExtender: true,
		Controllers:   &cluster.Controllers{More: []string{"endpoints-controller", "endpointslice-controller"}},
		APIServerArgs: []string{"--enable-aggregator-routing", "--enable-priority-and-fairness=true"},
		Flags:         []string{"--webhook-url=", "--webhook-bind-address=" + address + ":9443", "--leader-elect=true"},
	})
	b.Must(process.Run(exec.Command("ip", "address", "add", address+"/32", "dev", "lo")))
	objects, err := chart.Objects(t.Context(), "{mode: replace, replicas: 1}")
	b.Must(err)
	for _, object := range objects {
		if slices.Contains([]string{"Service", "Deployment", "FlowSchema"}, object.GetKind()) {
			b.Create(object)
		}
	}
	b.Must(b.Moorage.Start())
	seen := func() bool {
		claim := b.Claim("data", "1Gi", "missing")
		b.Must(b.Client.Create(t.Context(), claim, client.DryRunAll))
		return claim.Annotations["moorage.dev/class-reason"] != ""
	}
	var pods corev1.PodList
	b.Until("the chart's pod", func() bool {
		b.Must(b.Client.List(t.Context(), &pods, client.InNamespace(bed.SystemNamespace)))
		return len(pods.Items) == 1
	})
	pod := &pods.Items[0]
	b.WaitRunning(pod)
	if seen() {
		t.Fatal("the webhook is reached before its Service has an endpoint, so this would prove nothing")
	}
	b.UpdateStatus(pod, func() { pod.Status.PodIP, pod.Status.PodIPs = address, []corev1.PodIP{{IP: address}} })
	b.Until("the webhook to see a claim", seen)

	for schema, level := range map[string]string{
		"moorage": "workload-high", "moorage-leader-election": "leader-election",
	} {
		dispatched := regexp.MustCompile(`dispatched_requests_total\{flow_schema="` + schema + `",priority_level="` +
			level + `"\} [1-9]`)
		b.Until("requests at the priority "+level,
			func() bool { return dispatched.MatchString(b.Tool("kubectl", "get", "--raw", "/metrics")) })
	}
}
