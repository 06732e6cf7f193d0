// Package provision creates a disk and a PV for each claim that asks for one.
//
// A claim's intent is a ConfigMap that tracks every requested disk until a PV names the disk or the disk is gone (P7).
// Start reading at decide.go.
package provision

import (
	"context"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/reconciler/duty"
)

// There are many workers because each mostly waits for a cloud call or for the cloud's rate limit.
const workers = 32

// Run is the half of the provision duty that creates disks. Package deletion is the other half.
var Run = duty.Together(provisionClaims, releaseCloneSources)

func provisionClaims(ctx context.Context, env duty.Env) {
	cluster, known := clusterIdentity(ctx, env)
	if known {
		set := setup{Run: env.Settings, traits: env.Cloud.Traits(), cluster: cluster, term: string(uuid.NewUUID())}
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
