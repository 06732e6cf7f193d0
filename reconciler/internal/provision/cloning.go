package provision

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/reconcile"
	"moorage.dev/moorage/internal/state"
	"moorage.dev/moorage/reconciler/internal/duty"
)

// cloningFinalizer is what the stock provisioner puts on a claim while it clones it. Moorage sets none, but must take
// off those that it inherits, or the claim could never be deleted (P10).
const cloningFinalizer = "provisioner.storage.kubernetes.io/cloning-protection"

// cloneSource is a claim with that finalizer, or none.
type cloneSource struct {
	claim       *corev1.PersistentVolumeClaim
	beingCloned bool
}

func gatherCloneSource(c *state.Cluster, key types.NamespacedName) cloneSource {
	claim := c.Claims.Get(key.Namespace, key.Name)
	if claim == nil || !slices.Contains(claim.Finalizers, cloningFinalizer) {
		return cloneSource{}
	}
	return cloneSource{claim: claim, beingCloned: slices.ContainsFunc(c.ClaimsIn(key.Namespace), func(clone *corev1.PersistentVolumeClaim) bool {
		return clone.Spec.VolumeName == "" && clone.DeletionTimestamp == nil && sourceOf(clone) == source{fromClaim, key.Name}
	})}
}

func decideCloneSource(o cloneSource, _ time.Time) reconcile.Step {
	if o.claim == nil || o.beingCloned {
		return reconcile.Done(reason.Settled.Withf("no finalizer is left over from a clone"))
	}
	return reconcile.Patch(o.claim, reason.FinalizerUpdated.Withf("no clone of claim %q is under way", keyOf(o.claim)), func(claim *corev1.PersistentVolumeClaim) {
		controllerutil.RemoveFinalizer(claim, cloningFinalizer)
	})
}

func releaseCloneSources(ctx context.Context, env duty.Env) {
	controller := reconcile.New(env.Env, reconcile.Spec[types.NamespacedName, cloneSource]{
		Name: "provision-originals", Workers: 1, Decide: decideCloneSource,
		Gather: func(key types.NamespacedName, _ reconcile.Pass) cloneSource {
			return gatherCloneSource(env.API.Cluster, key)
		},
	})
	env.API.Claims.Each(ctx, func(claim *corev1.PersistentVolumeClaim) {
		if slices.Contains(claim.Finalizers, cloningFinalizer) {
			controller.Wake(types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name})
		}
		if source := sourceOf(claim); source.kind == fromClaim {
			controller.Wake(types.NamespacedName{Namespace: claim.Namespace, Name: source.name})
		}
	})
	controller.Run(ctx)
}
