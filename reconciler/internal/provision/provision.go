// Package provision makes a disk and a PV for each claim that asks for one, and deletes the disks of released volumes.
//
// A claim's intent, a ConfigMap, answers for every disk that was asked for until a PV names it or it is gone (P7).
// decide.go is the way in for claims, and reclaim.go for volumes.
package provision

import (
	"context"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/reconcile"
	"moorage.dev/moorage/reconciler/internal/duty"
)

// Workers spend most of their time in one cloud call, or in the queue of its rate limit.
const (
	claimWorkers  = 32
	volumeWorkers = 16
)

// Run does the provision duty.
var Run = duty.Together(provisionClaims, deleteVolumes, releaseCloneSources)

func provisionClaims(ctx context.Context, env duty.Env) {
	if cluster, known := clusterIdentity(ctx, env); known {
		set := setup{Run: env.Settings, driver: env.Cloud.Driver(), cluster: cluster, term: string(uuid.NewUUID())}
		newProvisioner(env, set).run(ctx)
	}
}

// clusterIdentity returns the UID of kube-system, which no backup tool restores. It reports false if ctx ended first.
func clusterIdentity(ctx context.Context, env duty.Env) (types.UID, bool) {
	var system corev1.Namespace
	err := wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		err := env.API.Client.Get(ctx, client.ObjectKey{Name: metav1.NamespaceSystem}, &system)
		if err != nil && ctx.Err() == nil {
			logr.FromContextOrDiscard(ctx).Error(err, "cannot provision without the UID of namespace kube-system")
		}
		return err == nil, nil
	})
	return system.UID, err == nil
}

// arm has the poller wake a key whose step waits for readings.
func arm(env duty.Env, step reconcile.Step, wake func()) {
	disks, _ := step.Action.(awaited)
	for id, after := range disks {
		env.Poller.Disks.Wake(id, after, wake)
	}
}

// table is a controller's memory. Only the worker that has a key touches its value.
type table[K comparable, V any] struct{ values sync.Map }

func (t *table[K, V]) get(key K) V {
	value, _ := t.values.Load(key)
	typed, _ := value.(V)
	return typed
}

func (t *table[K, V]) set(key K, value V) { t.values.Store(key, value) }
func (t *table[K, V]) forget(key K)       { t.values.Delete(key) }
