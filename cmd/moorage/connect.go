package main

import (
	"errors"
	"fmt"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"moorage.dev/moorage/internal/state"
)

// connection finds the cluster as kubectl does. Its zero value uses the current context.
type connection struct {
	kubeconfig string
	overrides  clientcmd.ConfigOverrides
}

func (c *connection) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&c.kubeconfig, "kubeconfig", "", "path of a kubeconfig (default: KUBECONFIG, or ~/.kube/config)")
	flags.StringVar(&c.overrides.CurrentContext, "context", "", "the kubeconfig's context to use")
	flags.StringVar(&c.overrides.Context.Cluster, "cluster", "", "the kubeconfig's cluster to use")
	flags.StringVar(&c.overrides.Context.AuthInfo, "user", "", "the kubeconfig's user to use")
	flags.StringVar(&c.overrides.AuthInfo.Impersonate, "as", "", "the user to impersonate")
	flags.StringArrayVar(&c.overrides.AuthInfo.ImpersonateGroups, "as-group", nil, "a group to impersonate; repeatable")
	flags.StringVar(&c.overrides.Timeout, "request-timeout", "", "how long to wait for one request, such as 30s (default: for ever)")
	flags.StringVarP(&c.overrides.Context.Namespace, "namespace", "n", "", "the namespace of what is named (default: the context's)")
}

func (c *connection) loader() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = c.kubeconfig
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &c.overrides)
}

func (c *connection) restConfig() (*rest.Config, error) {
	restConfig, err := c.loader().ClientConfig()
	if err != nil {
		return nil, kubeconfigError(err)
	}
	// The number of workers bounds the load, and the API server's own 429s set the pace.
	restConfig.QPS = -1
	restConfig.UserAgent = "moorage/" + version()
	return restConfig, nil
}

// namespace is that of -n, else the context's, else "default".
func (c *connection) namespace() (string, error) {
	namespace, _, err := c.loader().Namespace()
	if err != nil {
		return "", kubeconfigError(err)
	}
	return namespace, nil
}

// api returns an API whose Cluster is empty until Read or CatchUp fills it.
func (c *connection) api() (*state.API, error) {
	restConfig, err := c.restConfig()
	if err != nil {
		return nil, err
	}
	return state.Connect(restConfig, "")
}

func kubeconfigError(err error) error {
	if clientcmd.IsEmptyConfig(err) {
		return errors.New("no cluster to talk to: pass --kubeconfig, set KUBECONFIG, or run in a pod")
	}
	return fmt.Errorf("reading the kubeconfig: %w", err)
}
