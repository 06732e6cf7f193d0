package provision

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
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

func protected(claim *corev1.PersistentVolumeClaim) bool {
	return slices.Contains(claim.Finalizers, volume.CloneProtection)
}

// Clones finds the intents whose disk is being copied from another. A tenant can take a claim's finalizer off, so it is
// these that keep the source's disk.
func Clones(c *cache.Cluster) deletion.Clones {
	return func(id cloud.DiskID) (holders cache.Holders) {
		for _, stored := range c.ConfigMaps.List() {
			if !intent.Is(stored) || !strings.Contains(stored.Data[intent.Key], string(id)) { // It spares decoding the rest.
				continue
			}
			if in, err := intent.Decode(stored); err == nil && in.Plan.Disk.CloneOf == id &&
				(len(in.Calls) > 0 || in.WantedDisk() != nil) {
				holders = append(holders,
					cache.Holder{Ref: cache.RefOf(stored), Why: fmt.Sprintf("it is being copied for claim %q", in.Claim)})
			}
		}
		slices.SortFunc(holders, func(a, b cache.Holder) int { return cmp.Compare(a.Why, b.Why) })
		return holders
	}
}

// cloneSource is a claim with the finalizer, or none, and a clone that still needs it, or none.
type cloneSource struct{ claim, clone *corev1.PersistentVolumeClaim }

func gatherCloneSource(c *cache.Cluster, key types.NamespacedName) cloneSource {
	claim := c.Claims.Get(key.Namespace, key.Name)
	if claim == nil || !protected(claim) {
		return cloneSource{}
	}
	for _, clone := range c.ClaimsIn(key.Namespace) {
		if clone.Spec.VolumeName == "" && clone.DeletionTimestamp == nil && sourceOf(clone) == (source{fromClaim, key.Name}) {
			return cloneSource{claim, clone}
		}
	}
	return cloneSource{claim: claim}
}

func decideCloneSource(o cloneSource, _ time.Time) engine.Step {
	switch {
	case o.clone != nil && o.claim.DeletionTimestamp != nil:
		return engine.Wait(reason.DeletionWaits.Withf("claim %q is deleted once its clone %q is bound, or is deleted",
			o.claim.Name, o.clone.Name)).WithEvent(o.claim)
	case o.claim == nil || o.clone != nil:
		return engine.Done(reason.Settled.Withf("no finalizer is left over from a clone"))
	}
	return engine.Patch(o.claim, reason.FinalizerUpdated.Withf("no clone of claim %q is under way",
		intent.ClaimOf(o.claim)), func(claim *corev1.PersistentVolumeClaim) {
		controllerutil.RemoveFinalizer(claim, volume.CloneProtection)
	})
}

func releaseCloneSources(ctx context.Context, env duty.Env) {
	controller := engine.New(env.Env, engine.Spec[types.NamespacedName, cloneSource]{
		Name: "provision-clone-sources", Workers: 1, Decide: decideCloneSource,
		Gather: func(key types.NamespacedName, _ engine.Pass) cloneSource {
			return gatherCloneSource(env.API.Cluster, key)
		},
	})
	env.API.Claims.Each(ctx, func(claim *corev1.PersistentVolumeClaim) {
		if protected(claim) {
			controller.Wake(types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name})
		}
		if source := sourceOf(claim); source.kind == fromClaim {
			controller.Wake(types.NamespacedName{Namespace: claim.Namespace, Name: source.name})
		}
	})
	controller.Run(ctx)
}
