// Package connection finds the cluster with kubectl's flags, and Moorage's namespace in that cluster.
package connection

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"moorage.dev/moorage/cmd/moorage/cli/internal/buildinfo"
	"moorage.dev/moorage/cmd/moorage/cli/internal/locate"
	"moorage.dev/moorage/internal/cache"
)

// With no kubeconfig, kubectl tries localhost:8080. That is Moorage's own metrics port, so report an error instead.
func init() { clientcmd.ClusterDefaults.Server = "" }

// Flags are kubectl's flags, and --moorage-namespace.
type Flags struct {
	kubectl          *genericclioptions.ConfigFlags
	moorageNamespace string
}

// New returns flags that select the current context.
func New() *Flags {
	kubectl := genericclioptions.NewConfigFlags(true)
	kubectl.CacheDir = nil // Moorage keeps no cache on disk.
	return &Flags{kubectl: kubectl}
}

// ForKubeconfig returns flags that select the current context of a kubeconfig. An empty path means the default one.
func ForKubeconfig(path string) *Flags {
	f := New()
	f.kubectl.KubeConfig = &path
	return f
}

// commonFlags are the kubectl flags shown in each command's help. The rest are hidden, so that the
// command's own flags stand out.
var commonFlags = []string{"kubeconfig", "context", "cluster", "user", "as", "as-group", "request-timeout", "namespace"}

// AddKubectlFlags declares kubectl's flags.
func (f *Flags) AddKubectlFlags(flags *pflag.FlagSet) {
	f.kubectlFlags().VisitAll(func(flag *pflag.Flag) {
		flag.Hidden = !slices.Contains(commonFlags, flag.Name)
		flags.AddFlag(flag)
	})
}

// AddFlags declares kubectl's flags and --moorage-namespace.
func (f *Flags) AddFlags(flags *pflag.FlagSet) {
	f.AddKubectlFlags(flags)
	flags.StringVar(&f.moorageNamespace, "moorage-namespace", "",
		"the namespace that Moorage runs in (default: found in the cluster, or else "+locate.Default+")")
}

// KubectlUsage lists all of kubectl's flags.
func KubectlUsage() string { return New().kubectlFlags().FlagUsages() }

func (f *Flags) kubectlFlags() *pflag.FlagSet {
	flags := pflag.NewFlagSet("kubectl", pflag.ContinueOnError)
	f.kubectl.AddFlags(flags)
	return flags
}

// RESTConfig returns the settings for a client.
func (f *Flags) RESTConfig() (*rest.Config, error) {
	restConfig, err := f.kubectl.ToRESTConfig()
	if err != nil {
		return nil, kubeconfigError(err)
	}
	// Turn off client-side rate limiting. The number of workers limits the load, and the API server can still answer 429.
	restConfig.QPS = -1
	restConfig.UserAgent = "moorage/" + buildinfo.Version()
	return restConfig, nil
}

// NamespaceFlag returns the value of -n, or "".
func (f *Flags) NamespaceFlag() string { return *f.kubectl.Namespace }

// Namespace returns the value of -n, or else the context's namespace, or else "default".
func (f *Flags) Namespace() (string, error) {
	namespace, _, err := f.kubectl.ToRawKubeConfigLoader().Namespace()
	if err != nil {
		return "", kubeconfigError(err)
	}
	return namespace, nil
}

// Connect returns an API whose Cluster is empty until Read or CatchUp fills it. own is Moorage's namespace. If own is
// "", the Cluster holds no ConfigMaps.
func (f *Flags) Connect(own string) (*cache.API, error) {
	restConfig, err := f.RESTConfig()
	if err != nil {
		return nil, err
	}
	return cache.Connect(restConfig, own)
}

func kubeconfigError(err error) error {
	if clientcmd.IsEmptyConfig(err) {
		return errors.New("no cluster to talk to: pass --kubeconfig, set KUBECONFIG, or run in a pod")
	}
	return fmt.Errorf("reading the kubeconfig: %w", err)
}

// FindMoorage returns Moorage's namespace, for a command whose -n is the namespace of the user's objects.
func (f *Flags) FindMoorage(cmd *cobra.Command, purpose locate.Purpose) (string, error) {
	found, err := f.locateMoorage(cmd, locate.Request{Purpose: purpose})
	return found.Namespace, err
}

// FindMoorageWithHint is FindMoorage for a command that names no object, so that -n can only mean Moorage's namespace.
func (f *Flags) FindMoorageWithHint(cmd *cobra.Command, request locate.Request) (locate.Result, error) {
	request.Hint = f.NamespaceFlag()
	return f.locateMoorage(cmd, request)
}

func (f *Flags) locateMoorage(cmd *cobra.Command, request locate.Request) (locate.Result, error) {
	restConfig, err := f.RESTConfig()
	if err != nil {
		return locate.Result{}, err
	}
	request.Flag = f.moorageNamespace
	found, err := locate.Find(cmd.Context(), restConfig, request)
	if found.Warning != "" {
		cmd.PrintErrf("Warning: %s.\n", found.Warning)
	}
	return found, err
}
