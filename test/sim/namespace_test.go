package sim_test

import (
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"moorage.dev/moorage/internal/cache"
)

// namespaceFinalizer is in the metadata here, and not in the spec.
const namespaceFinalizer = "kubernetes"

func newNamespace(name string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

// admitToNamespace refuses a new object in a namespace that is gone or going. Only workload histories have Namespaces.
func (w *world) admitToNamespace(obj cache.Object) error {
	name := obj.GetNamespace()
	switch namespace := one[*corev1.Namespace](w, "", name); {
	case w.workload == nil || name == "":
		return nil
	case namespace == nil:
		return notFound(cache.Ref{Name: name})
	case deleting(namespace):
		return apierrors.NewForbidden(schema.GroupResource{}, obj.GetName(), errors.New("its namespace is being terminated"))
	default:
		return nil
	}
}

func (w *world) objectsIn(namespace string) []cache.Object {
	objects := w.api.objects
	return filter(slices.Concat(objects[cache.StatefulSet], objects[cache.Pod], objects[cache.Claim],
		objects[cache.Snapshot]), func(obj cache.Object) bool { return obj.GetNamespace() == namespace })
}

// finishNamespace lets the tenants' namespace go once it is deleted and empty.
func (w *world) finishNamespace() bool {
	namespace := one[*corev1.Namespace](w, "", tenants)
	return namespace != nil && deleting(namespace) && len(w.objectsIn(tenants)) == 0 &&
		w.strip("namespace controller", namespace, namespaceFinalizer)
}
