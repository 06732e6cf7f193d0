package locate

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	admissionclient "k8s.io/client-go/kubernetes/typed/admissionregistration/v1"
	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/records/intent"
	"moorage.dev/moorage/internal/records/published"
	"moorage.dev/moorage/internal/volume"
)

// chartBinding is the ClusterRoleBinding of Moorage's service account.
const chartBinding = "moorage"

// evidence is what the user may see of Moorage's namespace.
type evidence struct {
	// registered are named by cluster-wide objects, which no tenant can write.
	registered []string
	// used have objects that Moorage keeps in its namespace, or imitations of them.
	used []string
	// searchedAll says that used covers the whole cluster.
	searchedAll bool
}

// confirmed returns the registered namespaces that are in use.
func (e evidence) confirmed() []string {
	return slices.DeleteFunc(slices.Clone(e.registered), func(name string) bool { return !slices.Contains(e.used, name) })
}

func (e evidence) usedExcept(namespace string) []string {
	return slices.DeleteFunc(slices.Clone(e.used), func(name string) bool { return name == namespace })
}

func (e evidence) describeGap() string {
	if e.searchedAll {
		return ""
	}
	return ". You also need permission to list ConfigMaps there, " +
		"which the role moorage-operate gives (the chart's value operators)"
}

// trace selects objects that Moorage keeps in its namespace.
type trace struct {
	resource string
	selector metav1.ListOptions
}

// traces has the settings first. The others have finalizers, so they outlast the settings in a Terminating namespace.
var traces = []trace{
	{"configmaps", metav1.ListOptions{FieldSelector: "metadata.name=" + published.ConfigMapName}},
	{"persistentvolumeclaims", metav1.ListOptions{LabelSelector: volume.LabelDeletedFrom}},
	{"configmaps", metav1.ListOptions{LabelSelector: intent.Label}},
}

func gatherEvidence(ctx context.Context, cluster *rest.Config, r Request) (e evidence, err error) {
	e.registered, err = readRegistered(ctx, cluster)
	if err != nil {
		return e, err
	}
	objects, err := metadata.NewForConfig(cluster)
	if err != nil {
		return e, err
	}
	for _, namespace := range e.registered {
		used, complete, err := findTraces(ctx, objects, namespace, traces)
		if err != nil {
			return e, err
		}
		if len(used) > 0 || !complete { // What the user may not read does not count against a registered namespace.
			e.used = append(e.used, namespace)
		}
	}
	if len(e.used) > 0 {
		return e, nil
	}

	everywhere := traces
	if r.Purpose == Read {
		everywhere = traces[:1] // The cost of explain must not grow with the number of claims.
	}
	e.used, e.searchedAll, err = findTraces(ctx, objects, metav1.NamespaceAll, everywhere)
	if err != nil {
		return e, err
	}
	for _, namespace := range sortedNames(r.Flag, r.Hint, Default) {
		used, _, err := findTraces(ctx, objects, namespace, traces)
		if err != nil {
			return e, err
		}
		e.used = sortedNames(append(e.used, used...)...)
	}
	return e, nil
}

// readRegistered reads the chart's binding, and the webhook's configuration, which outlasts helm uninstall.
func readRegistered(ctx context.Context, cluster *rest.Config) ([]string, error) {
	rbac, rbacErr := rbacclient.NewForConfig(cluster)
	admission, admissionErr := admissionclient.NewForConfig(cluster)
	if err := cmp.Or(rbacErr, admissionErr); err != nil {
		return nil, err
	}
	binding, err := rbac.ClusterRoleBindings().Get(ctx, chartBinding, metav1.GetOptions{})
	if ignoreUnseen(err) != nil {
		return nil, err
	}
	hooks, err := admission.MutatingWebhookConfigurations().Get(ctx, config.WebhookConfiguration, metav1.GetOptions{})
	if ignoreUnseen(err) != nil {
		return nil, err
	}
	var names []string
	for _, subject := range binding.Subjects {
		if subject.Kind == rbacv1.ServiceAccountKind {
			names = append(names, subject.Namespace)
		}
	}
	for _, hook := range hooks.Webhooks {
		if service := hook.ClientConfig.Service; service != nil {
			names = append(names, service.Namespace)
		}
	}
	return sortedNames(names...), nil
}

// findTraces returns the namespaces that have any of the traces, and whether the user may look for all of them.
func findTraces(
	ctx context.Context, objects metadata.Interface, namespace string, wanted []trace,
) ([]string, bool, error) {
	var names []string
	complete := true
	for _, t := range wanted {
		list, err := objects.Resource(corev1.SchemeGroupVersion.WithResource(t.resource)).Namespace(namespace).
			List(ctx, t.selector)
		if apierrors.IsForbidden(err) {
			complete = false
			continue
		}
		if err != nil {
			return nil, false, err
		}
		for _, item := range list.Items {
			names = append(names, item.Namespace)
		}
		if len(names) > 0 && namespace != metav1.NamespaceAll {
			break
		}
	}
	return sortedNames(names...), complete, nil
}

func ignoreUnseen(err error) error {
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return nil
	}
	return err
}

// sortedNames leaves out repeats and "".
func sortedNames(names ...string) []string {
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" })
}
