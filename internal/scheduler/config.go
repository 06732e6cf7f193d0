// Package scheduler writes the kube-scheduler configuration for each of the extender's two set-ups.
package scheduler

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"moorage.dev/moorage/internal/config"
)

// SecondName is the name of the second scheduler, and of the Lease that it holds in Moorage's namespace.
const SecondName = "moorage-scheduler"

// Setup says which scheduler calls the extender.
type Setup string

// The set-ups. A scheduler ignores bind errors from an ignorable extender, so the extender is either ignorable or binds
// pods, but never both.
const (
	// Default is the cluster's own scheduler. It keeps scheduling if the extender is down, and binds pods itself.
	Default Setup = "default"
	// Second is an extra scheduler for pods with disks. It requires the extender, and binds pods through the extender.
	Second Setup = "second"
)

// weight is high enough that the extender's preference for the node that has a disk outweighs load spreading.
const weight = 5

// Options are the flags of moorage scheduler-config.
type Options struct {
	Setup     Setup
	URL       string
	Namespace string
	Timeout   time.Duration
	// These are paths as the scheduler sees them.
	Kubeconfig, CAFile, CertFile, KeyFile string
}

// These types replace the upstream ones, which would also print every field that is left at its default.
type (
	configuration struct {
		APIVersion       string           `json:"apiVersion"`
		Kind             string           `json:"kind"`
		ClientConnection clientConnection `json:"clientConnection,omitzero"`
		LeaderElection   leaderElection   `json:"leaderElection,omitzero"`
		Profiles         []profile        `json:"profiles,omitempty"`
		// Below 100, the extender may get a sample of nodes that lacks the only suitable node.
		PercentageOfNodesToScore int        `json:"percentageOfNodesToScore"`
		Extenders                []extender `json:"extenders"`
	}
	clientConnection struct {
		Kubeconfig string `json:"kubeconfig"`
	}
	leaderElection struct {
		LeaderElect       bool   `json:"leaderElect"`
		ResourceNamespace string `json:"resourceNamespace"`
		ResourceName      string `json:"resourceName"`
	}
	profile struct {
		SchedulerName string `json:"schedulerName"`
	}
	extender struct {
		URLPrefix        string    `json:"urlPrefix"`
		FilterVerb       string    `json:"filterVerb"`
		PrioritizeVerb   string    `json:"prioritizeVerb"`
		PreemptVerb      string    `json:"preemptVerb"`
		BindVerb         string    `json:"bindVerb,omitempty"`
		Weight           int       `json:"weight"`
		NodeCacheCapable bool      `json:"nodeCacheCapable"`
		Ignorable        bool      `json:"ignorable"`
		HTTPTimeout      string    `json:"httpTimeout"`
		EnableHTTPS      bool      `json:"enableHTTPS,omitempty"`
		TLSConfig        tlsConfig `json:"tlsConfig,omitzero"`
	}
	tlsConfig struct {
		CAFile   string `json:"caFile,omitempty"`
		CertFile string `json:"certFile,omitempty"`
		KeyFile  string `json:"keyFile,omitempty"`
	}
)

// Config returns a KubeSchedulerConfiguration in YAML, or everything that is wrong with the options.
func Config(o Options) ([]byte, error) {
	o.Namespace = strings.TrimSpace(o.Namespace)
	address, err := parseURL(o.URL)
	if err := errors.Join(err, o.check(address)); err != nil {
		return nil, err
	}
	c := configuration{
		APIVersion: "kubescheduler.config.k8s.io/v1", Kind: "KubeSchedulerConfiguration",
		ClientConnection: clientConnection{o.Kubeconfig}, PercentageOfNodesToScore: 100,
		Extenders: []extender{{
			URLPrefix: address.String(), FilterVerb: "filter", PrioritizeVerb: "prioritize", PreemptVerb: "preempt",
			Weight: weight, NodeCacheCapable: true, Ignorable: true, HTTPTimeout: o.Timeout.String(),
			EnableHTTPS: address.Scheme == "https", TLSConfig: tlsConfig{o.CAFile, o.CertFile, o.KeyFile},
		}},
	}
	if o.Setup == Second {
		c.LeaderElection = leaderElection{LeaderElect: true, ResourceNamespace: o.Namespace, ResourceName: SecondName}
		c.Profiles = []profile{{SecondName}}
		c.Extenders[0].BindVerb, c.Extenders[0].Ignorable = "bind", false
	}
	return yaml.Marshal(c)
}

// parseURL parses --extender-url. It also accepts HOST:PORT, the form of --extender-bind-address.
func parseURL(text string) (*url.URL, error) {
	text = strings.TrimRight(strings.TrimSpace(text), "/")
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	address, err := url.Parse(text)
	if err != nil || address.Scheme != "http" && address.Scheme != "https" || address.Hostname() == "" ||
		address.User != nil || strings.ContainsAny(text, "?#") {
		// The URL is not quoted, in case it holds a password.
		return nil, errors.New("--extender-url is not of the form http[s]://HOST[:PORT], with no user, query or fragment")
	}
	return address, nil
}

func (o Options) check(address *url.URL) error {
	var problems []error
	if len(validation.IsDNS1123Label(o.Namespace)) > 0 {
		problems = append(problems, fmt.Errorf("--namespace: %q is not a namespace name", o.Namespace))
	}
	if o.Timeout <= 0 {
		problems = append(problems, fmt.Errorf("--timeout must be positive, not %s", o.Timeout))
	}
	if (o.CertFile == "") != (o.KeyFile == "") {
		problems = append(problems, errors.New("--cert-file and --key-file go together"))
	}
	if address == nil {
		return errors.Join(problems...)
	}
	switch secure, local := address.Scheme == "https", config.IsLoopback(address.Hostname()); {
	case !secure && !local:
		problems = append(problems,
			errors.New("--extender-url must be https: the extender speaks plain HTTP on loopback only"))
	case !secure && o.CAFile+o.CertFile != "":
		problems = append(problems, errors.New("--ca-file and --cert-file are for an https --extender-url"))
	case secure && o.CAFile == "":
		problems = append(problems,
			errors.New("--ca-file is required with https: without it the scheduler trusts any server"))
	case secure && !local && o.Setup == Second && o.CertFile == "":
		problems = append(problems,
			errors.New("--cert-file is required for a second scheduler off loopback: bind needs a client certificate"))
	}
	return errors.Join(problems...)
}
