package provision

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"moorage.dev/moorage/internal/guard"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/state"
	"moorage.dev/moorage/reconciler/internal/duty"
)

// cloningFinalizer is what the stock provisioner puts on a claim while it clones it. Moorage sets none, but must take
// off those that it inherits, or the claim could never be deleted (P10).
const cloningFinalizer = "provisioner.storage.kubernetes.io/cloning-protection"

// original is a claim with that finalizer, or none.
type original struct {
	claim       *corev1.PersistentVolumeClaim
	beingCloned bool
}

func gatherOriginal(c *state.Cluster, key types.NamespacedName) original {
	claim := c.Claims.Get(key.Namespace, key.Name)
	if claim == nil || !slices.Contains(claim.Finalizers, cloningFinalizer) {
		return original{}
	}
	return original{claim: claim, beingCloned: slices.ContainsFunc(c.ClaimsIn(key.Namespace), func(clone *corev1.PersistentVolumeClaim) bool {
		return clone.Spec.VolumeName == "" && clone.DeletionTimestamp == nil && sourceOf(clone) == source{fromClaim, key.Name}
	})}
}

func decideOriginal(o original, _ time.Time) guard.Step {
	if o.claim == nil || o.beingCloned {
		return guard.Done(reason.Settled.Sayf("no finalizer is left over from a clone"))
	}
	return guard.Patch(o.claim, reason.FinalizerUpdated.Sayf("no clone of claim %q is under way", keyOf(o.claim)), func(claim *corev1.PersistentVolumeClaim) {
		controllerutil.RemoveFinalizer(claim, cloningFinalizer)
	})
}

func releaseOriginals(ctx context.Context, env duty.Env) {
	controller := guard.New(env.Env, guard.Spec[types.NamespacedName, original]{
		Name: "provision-originals", Workers: 1, Decide: decideOriginal,
		Gather: func(key types.NamespacedName, _ guard.Pass) original { return gatherOriginal(env.API.Cluster, key) },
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
