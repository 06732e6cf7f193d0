package cluster

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"moorage.dev/moorage/test/framework/process"
	"moorage.dev/moorage/test/tools"
)

// Controllers says what kube-controller-manager does, beyond workloads, garbage collection and the protection
// finalizers.
type Controllers struct {
	// Binder and AttachDetach turn the stock storage controllers on.
	Binder, AttachDetach bool
	// Only turns off all controllers that this struct does not name, so that only the named ones use CPU and memory.
	Only bool
	// All runs every other controller that is on by default.
	All bool
	// Unthrottled lifts the limit of 20 requests a second for each controller.
	Unthrottled bool
	// More names further controllers, such as "node-lifecycle-controller" or "resourcequota-controller".
	More []string
	// Args are added to the flags.
	Args []string
	// Program is another name for the executable. It simulates a distribution that has built kube-controller-manager into
	// its own binary.
	Program string
}

// Stock has both stock storage controllers on, as in an unchanged cluster.
func Stock() Controllers { return Controllers{Binder: true, AttachDetach: true} }

const controllerManager = "kube-controller-manager"

var baseControllers = []string{
	"serviceaccount-controller", "namespace-controller", "garbage-collector-controller",
	"pod-garbage-collector-controller",
	"deployment-controller", "replicaset-controller", "statefulset-controller", "job-controller",
	"persistentvolume-protection-controller", "persistentvolumeclaim-protection-controller", "ephemeral-volume-controller",
}

// StartControllers starts kube-controller-manager. It first stops the running kube-controller-manager, if any.
func (c *Cluster) StartControllers(ctx context.Context, controllers Controllers) error {
	c.StopControllers()
	names := slices.Clone(controllers.More)
	if !controllers.Only {
		names = append(names, baseControllers...)
	}
	if controllers.All {
		names = append(names, "*")
	}
	for name, on := range map[string]bool{
		"persistentvolume-binder-controller":        controllers.Binder,
		"persistentvolume-attach-detach-controller": controllers.AttachDetach,
	} {
		if !on {
			name = "-" + name
		}
		names = append(names, name)
	}
	kubeconfig, err := c.WriteKubeconfig(c.credentials.config(c.Config.Host, controllersUser))
	if err != nil {
		return err
	}
	args := []string{
		"--kubeconfig=" + kubeconfig, "--leader-elect=false", "--controllers=" + strings.Join(names, ","),
		"--flex-volume-plugin-dir=" + filepath.Join(c.Dir, "flexvolume"),
	}
	if controllers.Unthrottled {
		args = append(args, "--kube-api-qps=10000", "--kube-api-burst=10000")
	}
	address, err := process.FreeAddress()
	if err != nil {
		return err
	}
	program, err := tools.Kubernetes(ctx, controllerManager)
	if err == nil && controllers.Program != "" {
		link := filepath.Join(c.Dir, controllers.Program)
		program, err = link, os.Symlink(program, link)
	}
	if err != nil {
		return err
	}
	p, err := c.serveProgram(ctx, program, address, "/healthz", append(args, controllers.Args...))
	c.mu.Lock()
	defer c.mu.Unlock()
	c.controllers, c.controllersAddress = p, address
	return err
}

// ControllersMetrics returns kube-controller-manager's /metrics page. Controllers.Args must allow anyone to read it.
func (c *Cluster) ControllersMetrics(ctx context.Context) (string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return process.Get(ctx, c.probes, "https://"+c.controllersAddress+"/metrics")
}

// ControllersPID returns the process ID of the last kube-controller-manager that was started.
func (c *Cluster) ControllersPID() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.controllers.PID()
}

// StopControllers ends kube-controller-manager, if it runs.
func (c *Cluster) StopControllers() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.controllers != nil {
		c.controllers.Kill()
	}
}

// StartScheduler starts one more kube-scheduler. config is a KubeSchedulerConfiguration in YAML or JSON, or nil for the
// default. Its kubeconfig and leader election are overridden.
func (c *Cluster) StartScheduler(ctx context.Context, config []byte) (*process.Process, error) {
	settings := map[string]any{"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
	if len(config) > 0 {
		if err := yaml.Unmarshal(config, &settings); err != nil {
			return nil, fmt.Errorf("reading the scheduler's configuration: %w", err)
		}
	}
	kubeconfig, err := c.WriteKubeconfig(c.credentials.config(c.Config.Host, schedulerUser))
	if err != nil {
		return nil, err
	}
	if err := unstructured.SetNestedField(settings, kubeconfig, "clientConnection", "kubeconfig"); err != nil {
		return nil, err
	}
	config, err = yaml.Marshal(settings)
	if err != nil {
		return nil, err
	}
	path, err := c.writeFile("scheduler-*.yaml", config)
	if err != nil {
		return nil, err
	}
	address, err := process.FreeAddress()
	if err != nil {
		return nil, err
	}
	return c.serve(ctx, "kube-scheduler", address, "/readyz", []string{"--config=" + path, "--leader-elect=false"})
}
