// Package query loads the facts for the commands that only read: from a cluster or a bundle, once or repeatedly.
package query

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/cmd/moorage/cli/internal/connection"
	"moorage.dev/moorage/cmd/moorage/cli/internal/locate"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

// Source says where the facts come from.
type Source struct {
	*connection.Flags
	bundle        string
	allNamespaces bool
	// own is Moorage's namespace, once it has been found.
	own string
}

// NewSource returns a Source that reads the current context.
func NewSource() *Source { return &Source{Flags: connection.New()} }

// AddBundleFlag declares --bundle.
func (s *Source) AddBundleFlag(flags *pflag.FlagSet) {
	flags.StringVar(&s.bundle, "bundle", "", "read this archive of moorage bundle, and no cluster")
}

// AddAllNamespacesFlag declares -A.
func (s *Source) AddAllNamespacesFlag(flags *pflag.FlagSet) {
	flags.BoolVarP(&s.allNamespaces, "all-namespaces", "A", false, "look at the whole cluster")
}

// Scope returns the namespace to look at, or "" for all. Reading a bundle needs no kubeconfig.
func (s *Source) Scope() (string, error) {
	switch {
	case s.allNamespaces:
		return "", nil
	case s.bundle != "":
		return cmp.Or(s.NamespaceFlag(), metav1.NamespaceDefault), nil
	default:
		return s.Namespace()
	}
}

// Load returns the facts about the subjects, or about the whole Scope if there are no subjects. It also returns the
// Scope, and sets it as the namespace of each namespaced subject that has none.
func (s *Source) Load(
	cmd *cobra.Command, subjects ...diagnosis.Object,
) (known *facts.Facts, namespace string, err error) {
	namespace, err = s.Scope()
	if err != nil {
		return nil, "", err
	}
	for i := range subjects {
		if subjects[i].Kind.Namespaced() {
			subjects[i].Namespace = cmp.Or(subjects[i].Namespace, namespace)
		}
	}
	if s.bundle != "" {
		known, err = s.loadBundle(namespace, subjects)
	} else {
		known, err = s.loadCluster(cmd, namespace, subjects)
	}
	return known, namespace, err
}

func (s *Source) loadBundle(namespace string, subjects []diagnosis.Object) (*facts.Facts, error) {
	known, err := facts.ReadBundle(s.bundle)
	needsNamespace := namespace != "" && (len(subjects) == 0 || subjects[0].Kind.Namespaced())
	if err == nil && needsNamespace && !known.Sees(namespace) {
		return nil, fmt.Errorf("%s has nothing of namespace %q: name one of %q with -n", s.bundle, namespace, known.Only)
	}
	return known, err
}

func (s *Source) loadCluster(cmd *cobra.Command, namespace string, subjects []diagnosis.Object) (*facts.Facts, error) {
	if s.own == "" { // With --watch, look up Moorage's namespace only once.
		own, err := s.FindMoorage(cmd, locate.Read)
		if err != nil {
			return nil, err
		}
		s.own = own
	}
	api, err := s.Connect(s.own)
	if err != nil {
		return nil, err
	}
	known, err := facts.Load(cmd.Context(), api, s.own, namespace, subjects...)
	if err != nil {
		return nil, err
	}
	restConfig, err := s.RESTConfig()
	if err != nil {
		return nil, err
	}
	known.Kubelets, err = facts.NewKubelets(cmd.Context(), api.Client, restConfig)
	return known, err
}
