package provision

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/intent"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/deletion"
	"moorage.dev/moorage/reconciler/duty"
)

func hasCloneFinalizer(claim *corev1.PersistentVolumeClaim) bool {
	return slices.Contains(claim.Finalizers, volume.CloneProtection)
}

// Clones returns a function that finds the intents that are cloning a disk. These intents are what keeps the source
// disk from being deleted, because a tenant can remove the finalizer from the source claim.
func Clones(c *cache.Cluster) deletion.Clones {
	return func(id cloud.DiskID) (holders cache.Holders) {
		for _, stored := range c.IntentsCloning(id) {
			if in, err := intent.Decode(stored); err == nil && (len(in.Calls) > 0 || in.WantedDisk() != nil) {
				why := fmt.Sprintf("the disk is being copied for claim %q", in.Claim)
				holders = append(holders, cache.Holder{Ref: cache.RefOf(stored), Why: why})
			}
		}
		slices.SortFunc(holders, func(a, b cache.Holder) int { return cmp.Compare(a.Why, b.Why) })
		return holders
	}
}

// cloneSource holds a claim that has the clone finalizer, and a clone that still needs that claim. Either may be nil.
type cloneSource struct{ claim, clone *corev1.PersistentVolumeClaim }

func gatherCloneSource(c *cache.Cluster, key types.NamespacedName) cloneSource {
	claim := c.Claims.Get(key.Namespace, key.Name)
	if claim == nil || !hasCloneFinalizer(claim) {
		return cloneSource{}
	}
	for _, clone := range c.ClaimsWithSource(key.Namespace, key.Name) {
		if clone.DeletionTimestamp == nil && sourceOf(clone) == (source{fromClaim, key.Name}) {
			return cloneSource{claim, clone}
		}
	}
	return cloneSource{claim: claim}
}

func decideCloneSource(o cloneSource, _ time.Time) engine.Step {
	switch {
	case o.clone != nil && o.claim.DeletionTimestamp != nil:
		return engine.Wait(reason.DeletionWaits.Withf(
			"claim %q was deleted, but stays Terminating until its clone %q is bound or deleted",
			o.claim.Name, o.clone.Name)).WithEvent(o.claim)
	case o.claim == nil || o.clone != nil:
		return engine.Done(reason.Settled.Withf("no finalizer is left over from a clone"))
	}
	why := reason.FinalizerUpdated.Withf("no clone of claim %q is under way", intent.ClaimOf(o.claim))
	return engine.Patch(o.claim, why, func(claim *corev1.PersistentVolumeClaim) {
		controllerutil.RemoveFinalizer(claim, volume.CloneProtection)
	})
}

// releaseCloneSources removes the clone finalizer from each claim that is no longer being cloned.
func releaseCloneSources(ctx context.Context, env duty.Env) {
	controller := engine.New(env.Env, engine.Spec[types.NamespacedName, cloneSource]{
		Name: "provision-clone-sources", Workers: 1, Decide: decideCloneSource,
		Gather: func(key types.NamespacedName, _ engine.Pass) cloneSource {
			return gatherCloneSource(env.API.Cluster, key)
		},
	})
	env.API.Claims.Each(ctx, func(claim *corev1.PersistentVolumeClaim) {
		if hasCloneFinalizer(claim) {
			controller.Wake(types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name})
		}
		if source := sourceOf(claim); source.kind == fromClaim {
			controller.Wake(types.NamespacedName{Namespace: claim.Namespace, Name: source.name})
		}
	})
	controller.Run(ctx)
}
