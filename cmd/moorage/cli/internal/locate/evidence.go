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

// evidence is what the user's permissions reveal about which namespace is Moorage's.
type evidence struct {
	// registered lists the namespaces that are named by cluster-wide objects, which no tenant can write.
	registered []string
	// used lists the namespaces that contain objects like those that Moorage keeps. A tenant can imitate such objects.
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

func (e evidence) describeMissingPermission() string {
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

// traces lists the settings ConfigMap first. The other objects have finalizers, so they remain in a Terminating
// namespace after the settings are gone.
var traces = []trace{
	{"configmaps", metav1.ListOptions{FieldSelector: "metadata.name=" + published.ConfigMapName}},
	{"persistentvolumeclaims", metav1.ListOptions{LabelSelector: volume.LabelDeletedFrom}},
	{"configmaps", metav1.ListOptions{LabelSelector: intent.Label}},
}

func gatherEvidence(ctx context.Context, cluster *rest.Config, r Request) (e evidence, err error) {
	e.registered, err = readRegisteredNamespaces(ctx, cluster)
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
		if len(used) > 0 || !complete { // A registered namespace that the user cannot read is assumed to be in use.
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

// readRegisteredNamespaces returns the namespaces that the chart's ClusterRoleBinding and the webhook configuration
// name. The webhook configuration remains after helm uninstall.
func readRegisteredNamespaces(ctx context.Context, cluster *rest.Config) ([]string, error) {
	rbac, rbacErr := rbacclient.NewForConfig(cluster)
	admission, admissionErr := admissionclient.NewForConfig(cluster)
	if err := cmp.Or(rbacErr, admissionErr); err != nil {
		return nil, err
	}
	binding, err := rbac.ClusterRoleBindings().Get(ctx, chartBinding, metav1.GetOptions{})
	if ignoreNotFoundOrForbidden(err) != nil {
		return nil, err
	}
	hooks, err := admission.MutatingWebhookConfigurations().Get(ctx, config.WebhookConfiguration, metav1.GetOptions{})
	if ignoreNotFoundOrForbidden(err) != nil {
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

// findTraces returns the namespaces that have any of the wanted objects. The bool is false if a list was forbidden.
func findTraces(
	ctx context.Context, objects metadata.Interface, namespace string, wanted []trace,
) ([]string, bool, error) {
	var names []string
	complete := true
	for _, t := range wanted {
		resource := corev1.SchemeGroupVersion.WithResource(t.resource)
		list, err := objects.Resource(resource).Namespace(namespace).List(ctx, t.selector)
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

func ignoreNotFoundOrForbidden(err error) error {
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return nil
	}
	return err
}

// sortedNames sorts the names, and removes duplicates and "".
func sortedNames(names ...string) []string {
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" })
}
