// Package cluster runs a real Kubernetes control plane on loopback. Package tools supplies the programs, and package
// process ensures that none of them outlives its parent.
package cluster

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"moorage.dev/moorage/test/framework/process"
	"moorage.dev/moorage/test/tools"
)

// Options says what runs beside etcd and kube-apiserver. The zero value suits --mode=replace, with no scheduler.
type Options struct {
	Controllers Controllers
	// Scheduler starts kube-scheduler with its default configuration. See StartScheduler for any other.
	Scheduler bool
	// APIServerArgs are added to kube-apiserver's flags.
	APIServerArgs []string
}

// Cluster is a running control plane.
type Cluster struct {
	// Dir holds the logs, keys and data. Stop removes it.
	Dir string
	// Config has administrator credentials and no client-side rate limit. Kubeconfig is the path of a file with the same
	// credentials.
	Config     *rest.Config
	Kubeconfig string
	Clientset  *kubernetes.Clientset
	// EtcdURL is where etcd serves its clients.
	EtcdURL string

	credentials   *credentials
	probes        *http.Client
	apiServerArgs []string

	mu                 sync.Mutex
	processes          []*process.Process
	controllers        *process.Process
	controllersAddress string
	apiServer          *process.Process
	etcd               *process.Process
	etcdArgs           []string
}

// Start returns once the control plane is ready. The context applies only to the startup.
func Start(ctx context.Context, options Options) (*Cluster, error) {
	dir, err := os.MkdirTemp("", "moorage-cluster-")
	if err != nil {
		return nil, err
	}
	c := &Cluster{Dir: dir}
	if err := c.start(ctx, options); err != nil {
		c.Stop()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context, options Options) (err error) {
	c.credentials, err = newCredentials(c.Dir)
	if err != nil {
		return err
	}
	c.EtcdURL, err = c.startEtcd(ctx)
	if err != nil {
		return err
	}
	c.apiServerArgs = options.APIServerArgs
	if err := c.startAPIServer(ctx); err != nil {
		return err
	}
	if err := c.CreateNamespace(ctx, metav1.NamespaceDefault); err != nil {
		return err
	}
	if err := c.StartControllers(ctx, options.Controllers); err != nil {
		return err
	}
	if options.Scheduler {
		_, err = c.StartScheduler(ctx, nil)
	}
	return err
}

// Stop ends every process and removes Dir.
func (c *Cluster) Stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range slices.Backward(c.processes) {
		p.Kill()
	}
	_ = os.RemoveAll(c.Dir)
}

// CreateNamespace creates a namespace and its default service account, unless they exist. Pods can then be created in
// the namespace at once.
func (c *Cluster) CreateNamespace(ctx context.Context, name string) error {
	core := c.Clientset.CoreV1()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
	_, err := core.Namespaces().Create(ctx, namespace, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("creating namespace %q: %w", name, err)
	}
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}
	_, err = core.ServiceAccounts(name).Create(ctx, account, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("creating the default service account of namespace %q: %w", name, err)
	}
	return nil
}

func (c *Cluster) startAPIServer(ctx context.Context) error {
	address, err := process.FreeAddress()
	if err != nil {
		return err
	}
	c.Config = c.credentials.config("https://"+address, adminUser)
	c.Kubeconfig, err = c.WriteKubeconfig(c.Config)
	if err != nil {
		return err
	}
	c.probes, err = rest.HTTPClientFor(c.Config)
	if err != nil {
		return err
	}
	c.Clientset, err = kubernetes.NewForConfig(c.Config)
	if err != nil {
		return err
	}
	return c.serveAPI(ctx)
}

// RestartAPIServer kills kube-apiserver, starts it again on the same address, and returns once it is ready.
func (c *Cluster) RestartAPIServer(ctx context.Context) error {
	c.apiServer.Kill()
	return c.serveAPI(ctx)
}

// APIServerPID returns the process ID of the last kube-apiserver that was started.
func (c *Cluster) APIServerPID() int { return c.apiServer.PID() }

func (c *Cluster) serveAPI(ctx context.Context) (err error) {
	c.apiServer, err = c.serve(ctx, "kube-apiserver", strings.TrimPrefix(c.Config.Host, "https://"), "/readyz",
		append([]string{
			"--etcd-servers=" + c.EtcdURL,
			"--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--service-cluster-ip-range=198.51.100.0/24",
			"--token-auth-file=" + c.credentials.tokenFile, "--authorization-mode=RBAC",
			"--service-account-issuer=" + c.Config.Host,
			"--service-account-key-file=" + c.credentials.keyFile, "--service-account-signing-key-file=" + c.credentials.keyFile,
			// Only the node lifecycle controller, which is off by default, would lift this plugin's not-ready taint.
			"--disable-admission-plugins=TaintNodesByCondition",
			"--allow-privileged", "--enable-priority-and-fairness=false",
		}, c.apiServerArgs...))
	return err
}

// serve starts a Kubernetes program on an address, and waits until it answers at readyPath.
func (c *Cluster) serve(ctx context.Context, name, address, readyPath string, args []string) (*process.Process, error) {
	program, err := tools.Kubernetes(ctx, name)
	if err != nil {
		return nil, err
	}
	return c.serveProgram(ctx, program, address, readyPath, args)
}

func (c *Cluster) serveProgram(
	ctx context.Context, program, address, readyPath string, args []string,
) (*process.Process, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	p, err := c.run(program, append([]string{
		"--bind-address=" + host, "--secure-port=" + port,
		"--tls-cert-file=" + c.credentials.certFile, "--tls-private-key-file=" + c.credentials.keyFile,
	}, args...)...)
	if err != nil {
		return nil, err
	}
	return p, p.WaitReady(ctx, process.Answers(c.probes, "https://"+address+readyPath))
}

func (c *Cluster) run(program string, args ...string) (*process.Process, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	cmd := exec.Command(program, args...)
	cmd.Env = []string{"HOME=" + c.Dir} // Nothing is inherited, so no proxy or cloud setting applies.
	// Use more memory to save CPU on garbage collection. kube-controller-manager keeps its defaults, because the
	// benchmarks compare Moorage with it.
	if filepath.Base(program) != controllerManager {
		cmd.Env = append(cmd.Env, "GOGC=300")
	}
	p, err := process.Start(cmd, filepath.Join(c.Dir, fmt.Sprintf("%d-%s.log", len(c.processes), filepath.Base(program))))
	if err == nil {
		c.processes = append(c.processes, p)
	}
	return p, err
}
