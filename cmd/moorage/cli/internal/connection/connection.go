// Package connection finds the cluster with kubectl's flags, and Moorage's namespace in that cluster.
package connection

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"moorage.dev/moorage/cmd/moorage/cli/internal/buildinfo"
	"moorage.dev/moorage/cmd/moorage/cli/internal/locate"
	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/terminal"
)

// Flags are kubectl's flags, and --moorage-namespace.
type Flags struct {
	kubeconfig       string
	overrides        clientcmd.ConfigOverrides
	moorageNamespace string
}

// New returns flags that select the current context.
func New() *Flags { return &Flags{} }

// ForKubeconfig returns flags that select the current context of a kubeconfig. An empty path means the default one.
func ForKubeconfig(path string) *Flags { return &Flags{kubeconfig: path} }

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
	flags.StringVar(&f.kubeconfig, clientcmd.RecommendedConfigPathFlag, "",
		"Path to the kubeconfig file (default: KUBECONFIG, or ~/.kube/config)")
	names := clientcmd.RecommendedConfigOverrideFlags("")
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	clientcmd.BindOverrideFlags(&f.overrides, flags, names)
	return flags
}

func (f *Flags) newLoader() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.kubeconfig
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &f.overrides)
}

// RESTConfig returns the settings for a client.
func (f *Flags) RESTConfig() (*rest.Config, error) {
	restConfig, err := f.newLoader().ClientConfig()
	if err != nil {
		return nil, kubeconfigError(err)
	}
	// Turn off client-side rate limiting. The number of workers limits the load, and the API server can still answer 429.
	restConfig.QPS = -1
	restConfig.UserAgent = "moorage/" + buildinfo.Version()
	return restConfig, nil
}

// NamespaceFlag returns the value of -n, or "".
func (f *Flags) NamespaceFlag() string { return f.overrides.Context.Namespace }

// Namespace returns the value of -n, or else the context's namespace, or else "default".
func (f *Flags) Namespace() (string, error) {
	namespace, _, err := f.newLoader().Namespace()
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
		cmd.PrintErrf("Warning: %s.\n", terminal.Printable(found.Warning))
	}
	return found, err
}
