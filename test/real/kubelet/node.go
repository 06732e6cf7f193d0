package kubelet

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/process"
	"moorage.dev/moorage/test/real/sandbox"
	"moorage.dev/moorage/test/tools"
)

//go:embed node.sh
var nodeScript string

type node struct {
	name, instance string
	process        *process.Process
}

type settings struct {
	name  string
	index int
	// A period of 0 leaves the kubelet's defaults.
	statusTick, period time.Duration
	// client is the file with the API server's client certificate.
	client   string
	isSigned bool
}

func startNode(b *bed.Bed, h *hypervisor, s settings) *node {
	t, name := b.T(), s.name
	t.Helper()
	if !sandbox.Inside() {
		t.Fatalf("real kubelets run only in the sandbox: call kubelet.Main from TestMain")
	}
	kubelet, err := tools.Kubernetes(t.Context(), "kubelet")
	b.Must(err)
	// It is removed from outside the sandbox, where none of the node's mounts can be seen.
	dir, err := os.MkdirTemp("", name+"-")
	b.Must(err)

	// The address is from a range for documentation, and exists in the sandbox alone. The kubelet refuses 127/8.
	address, serving := fmt.Sprint("192.0.2.", 10+s.index), ""
	if s.isSigned {
		authority, err := b.Cluster.Certificate()
		b.Must(err)
		serving, err = writeServingCertificate(name, address, authority)
		b.Must(err)
	}

	n := &node{name: name, instance: b.Cloud.AddInstance(bed.ZoneA)}
	cmd := exec.Command("unshare", "--mount", "--pid", "--uts", "--fork", "--kill-child", "--mount-proc", "bash", "-c",
		nodeScript, name)
	// The kubelet is an administrator. On a busy machine the Node authorizer learns of a new pod after the kubelet does,
	// and the pod then gets a FailedMount that no storage controller caused.
	cmd.Env = []string{
		sandbox.Mark, "PATH=/usr/sbin:/usr/bin:/sbin:/bin", "HOME=" + dir, "DIR=" + dir,
		"NODE=" + name, "INDEX=" + strconv.Itoa(s.index), "INSTANCE=" + n.instance, "ZONE=" + bed.ZoneA,
		"STATUS_TICK=" + s.statusTick.String(), "PERIOD=" + s.period.String(),
		"ADDRESS=" + address, "SERVING_CERTIFICATE=" + serving, "CLIENT_CERTIFICATE=" + s.client,
		"KUBELET=" + kubelet, "KUBECONFIG=" + b.Cluster.Kubeconfig, "HYPERVISOR=" + h.url, "PAUSE_IMAGE=" + BusyboxImage,
		"FILES=" + os.Getenv(filesVariable), "CGROUP=" + os.Getenv(cgroupVariable), "STOCK=" + h.stockPrograms,
	}
	n.process, err = process.Start(cmd, filepath.Join(dir, "kubelet.log"))
	b.Must(err)
	t.Cleanup(func() {
		if n.process.Exited() {
			t.Errorf("%s ended by itself:\n%s", name, n.process.Tail(20))
		}
		n.process.Kill()
		if t.Failed() {
			sandbox.PrintLogs(filepath.Join(dir, "kubelet.log"), "Mount")
			sandbox.PrintLogs(filepath.Join(dir, "plugin.log"), "")
			sandbox.PrintLogs(filepath.Join(dir, "log/pods/*/*/*.log"), "")
		}
	})
	return n
}

func (n *node) waitReady(b *bed.Bed) {
	b.T().Helper()
	b.Must(n.process.WaitReady(b.T().Context(), func(ctx context.Context) error {
		object, nodeErr := b.Clientset.CoreV1().Nodes().Get(ctx, n.name, metav1.GetOptions{})
		plugins, pluginsErr := b.Clientset.StorageV1().CSINodes().Get(ctx, n.name, metav1.GetOptions{})
		if err := errors.Join(nodeErr, pluginsErr); err != nil {
			return err
		}
		ready := func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		}
		if !slices.ContainsFunc(object.Status.Conditions, ready) || len(plugins.Spec.Drivers) == 0 {
			return fmt.Errorf("%s has the conditions %v and the drivers %v",
				n.name, object.Status.Conditions, plugins.Spec.Drivers)
		}
		return nil
	}))
}

// hasMounted asks the kernel, not the kubelet.
func (n *node) hasMounted(disk string) bool {
	table, _ := os.ReadFile(fmt.Sprintf("/proc/%d/mounts", n.process.PID()))
	return strings.Contains(string(table), fmt.Sprintf("/%x/globalmount ", sha256.Sum256([]byte(disk))))
}
