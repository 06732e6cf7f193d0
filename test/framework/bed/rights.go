package bed

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/chart"
)

// rights are those of Moorage's service account.
type rights struct {
	kubeconfig string
	mu         sync.Mutex
	// values are the chart's, as last applied.
	values string
}

// grant gives Moorage's service account what the Helm chart would for these flags, and no more, so that a missing rule
// fails a test. The chart runs the extender apart; here one process has both roles. A further replica changes nothing
// that has been granted.
func (r *rig) grant(flags map[string]string, first bool) error {
	r.rights.mu.Lock()
	defer r.rights.mu.Unlock()
	components := cmp.Or(flags["components"], "extender")
	values := fmt.Sprintf(
		"{mode: %s, duties: [%s], cloud: %s, clusterID: test, credentials: {envSecret: cloud}, recycle: {namespace: %q}, "+
			"sidecarLeaseNamespace: %q, attacherLeaseNamespace: %q, secondScheduler: {enabled: %t, image: none}}",
		flags["mode"], cmp.Or(flags["duties"], "bind,recycle"), cmp.Or(flags["cloud"], "none"), flags["scrub-namespace"],
		cmp.Or(flags["sidecar-lease-namespace"], "kube-system"), flags["attacher-lease-namespace"],
		strings.Contains(components, "extender") || flags["second-scheduler"] != "")
	if flags["kubeconfig"] != r.rights.kubeconfig || values == r.rights.values || !first && r.rights.values != "" {
		return nil
	}
	ctx := r.root.Context()
	objects, err := chart.Objects(ctx, values)
	if err != nil {
		return err
	}
	for _, obj := range objects {
		role, bound, _ := unstructured.NestedString(obj.Object, "roleRef", "name")
		forKubelets := obj.GetName() == "moorage-stats"
		if !strings.Contains(obj.GetKind(), "Role") && !forKubelets || bound && role != obj.GetName() ||
			obj.GetName() == "moorage-scheduler" {
			continue
		}
		if bound && !forKubelets {
			obj.Object["subjects"] = []any{
				map[string]any{"kind": "ServiceAccount", "name": "moorage", "namespace": SystemNamespace},
			}
		}
		if err := r.Client.Apply(ctx, client.ApplyConfigurationFromUnstructured(obj), client.FieldOwner("test")); err != nil {
			return err
		}
	}
	r.rights.values = values
	return nil
}

// Operator returns the config of a user who has the chart's role moorage-operate, and no more.
func (b *Bed) Operator() *rest.Config {
	b.t.Helper()
	config, err := b.Cluster.ServiceAccount(b.t.Context(), b.Namespace, "operator")
	b.Must(err)
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: b.Namespace, Name: "operator"}}
	name := b.Name("operator")
	for _, binding := range []client.Object{
		&rbacv1.ClusterRoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: name}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: operatorRole},
			Subjects: subjects,
		},
		&rbacv1.RoleBinding{
			ObjectMeta: metav1.ObjectMeta{Namespace: SystemNamespace, Name: name},
			RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: operatorRole}, Subjects: subjects,
		},
	} {
		b.Must(client.IgnoreAlreadyExists(b.Client.Create(b.t.Context(), binding)))
	}
	operator, err := client.New(config, client.Options{})
	b.Must(err)
	b.Eventually("the operator's rights to take effect", func() error {
		return errors.Join(operator.List(b.t.Context(), &storagev1.CSIDriverList{}),
			operator.List(b.t.Context(), &corev1.ConfigMapList{}, client.InNamespace(SystemNamespace), client.Limit(1)))
	})
	return config
}

const operatorRole = "moorage-operate"

// Kubeconfig returns the flag with which a command uses a config.
func (b *Bed) Kubeconfig(config *rest.Config) string {
	b.t.Helper()
	path, err := b.Cluster.WriteKubeconfig(config)
	b.Must(err)
	return "--kubeconfig=" + path
}
