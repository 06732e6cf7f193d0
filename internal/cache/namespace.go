package cache

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// EnsureNamespace creates Moorage's namespace for a first run from outside the cluster. When Moorage runs in a pod, the
// namespace exists, but Moorage may lack permission to read it. So every read error except "not found" is ignored.
func (a *API) EnsureNamespace(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
	getErr := a.Client.Get(ctx, client.ObjectKeyFromObject(namespace), namespace)
	if !apierrors.IsNotFound(getErr) {
		return nil
	}
	if err := client.IgnoreAlreadyExists(a.Client.Create(ctx, namespace)); err != nil {
		return fmt.Errorf("--namespace: %q does not exist, and could not be created: %w", name, err)
	}
	return nil
}
