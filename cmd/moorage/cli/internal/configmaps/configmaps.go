// Package configmaps reads and deletes Moorage's ConfigMaps without a cache, for moorage pause and resume.
package configmaps

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Get reads a ConfigMap in Moorage's namespace, own. It returns nil if the ConfigMap does not exist.
func Get(ctx context.Context, c client.Client, own, name string) (*corev1.ConfigMap, error) {
	stored := &corev1.ConfigMap{}
	if err := c.Get(ctx, client.ObjectKey{Namespace: own, Name: name}, stored); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return stored, nil
}

// Delete deletes exactly the version that was read, so that it cannot undo what another command has just stored.
func Delete(ctx context.Context, c client.Client, stored *corev1.ConfigMap) error {
	return client.IgnoreNotFound(
		c.Delete(ctx, stored, client.Preconditions{UID: &stored.UID, ResourceVersion: &stored.ResourceVersion}))
}

// RetryRaces retries a read and its write if another writer changed the object between the two.
func RetryRaces(readAndWrite func() error) error {
	return retry.OnError(wait.Backoff{Steps: 20, Duration: 20 * time.Millisecond, Jitter: 2}, func(err error) bool {
		return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err)
	}, readAndWrite)
}
