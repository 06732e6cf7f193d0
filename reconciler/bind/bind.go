// Package bind pairs claims with volumes. In replace mode it is the cluster's binder; in beside mode it wakes stock's.
//
// A key is a claim's name, which also owns every volume whose claimRef has that name, or a volume without a claimRef.
// A claim's worker touches a free volume only once that volume's own worker is done, so no two workers write one
// object.
package bind

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

const (
	workers = 32
	// missDelay gathers a burst of new volumes into one change of the waiting claims' events.
	missDelay = time.Second
)

// Run binds until ctx ends.
func Run(ctx context.Context, env duty.Env) {
	binder := New(env.API.Cluster, env.Settings.Mode, env.Settings.ZoneMap)
	controller := engine.New(env.Env, engine.Spec[cache.Ref, Snapshot]{
		Name: "bind", Workers: workers, Tenant: cache.Ref.Tenant, Gather: binder.Gather, Decide: Decide,
	})
	binder.Watch(ctx, controller.Wake)
	var waking sync.WaitGroup
	defer waking.Wait()
	waking.Go(func() { wakeScheduler(ctx, env.Env) })
	controller.Run(ctx)
}

// Watch wakes each key now, and again whenever something that it is decided on changes.
func (b *Binder) Watch(ctx context.Context, wake func(cache.Ref)) {
	c := b.cluster
	reconsider := func(namespace, name string) {
		b.matcher.considerClaim(namespace, name)
		wake(claimKey(namespace, name))
	}
	b.matcher.notify(wake, debounced(missDelay, func(class string) {
		for _, claim := range c.UnboundClaims(class) {
			wake(cache.RefOf(claim))
		}
	}))
	// Claims that share a pod share a zone, so what happens to one bears on the others. Their workers match them again:
	// done here, that would hold up the watch for every tenant.
	reconsiderWithSiblings := func(namespace, name string, hasVolume bool) {
		reconsider(namespace, name)
		others := siblings(c, namespace, name)
		if !hasVolume && len(others) > mostPlannedSiblings {
			return // Among so many, only a volume's zone counts.
		}
		for _, sibling := range others {
			if claim := c.Claims.Get(namespace, sibling); claim != nil && claim.Spec.VolumeName == "" {
				wake(claimKey(namespace, sibling))
			}
		}
	}

	// After a restart, these would otherwise queue behind a look at every bound claim.
	for _, claim := range oldestFirst(slices.DeleteFunc(c.Claims.List(), completed)) {
		wake(cache.RefOf(claim))
	}
	// Subscribing before the matcher is loaded loses no change, and it ignores them until then.
	c.Volumes.Each(ctx, func(pv *corev1.PersistentVolume) {
		b.matcher.considerVolume(pv.Name)
		if ref := pv.Spec.ClaimRef; ref != nil {
			reconsiderWithSiblings(ref.Namespace, ref.Name, true)
		} else {
			wake(cache.RefOf(pv))
		}
		for _, claim := range c.ClaimsNaming(pv.Name) {
			reconsider(claim.Namespace, claim.Name)
		}
	})
	c.Claims.Each(ctx, func(claim *corev1.PersistentVolumeClaim) {
		reconsiderWithSiblings(claim.Namespace, claim.Name, claim.Spec.VolumeName != "")
		if name := claim.Spec.VolumeName; name != "" {
			b.matcher.considerVolume(name)
			for _, other := range c.ClaimsNaming(name) {
				wake(cache.RefOf(other))
			}
		}
	})
	reconsiderClaimsOf := func(pod *corev1.Pod) {
		for _, name := range volume.ClaimNames(pod) {
			if c.Claims.Get(pod.Namespace, name) != nil {
				wake(claimKey(pod.Namespace, name))
			}
		}
	}
	c.Pods.Changes(ctx, reconsiderClaimsOf)
	c.Classes.Each(ctx, func(class *storagev1.StorageClass) {
		for _, claim := range oldestFirst(append(c.UnboundClaims(class.Name), c.UnboundClaims("")...)) {
			reconsider(claim.Namespace, claim.Name)
		}
	})
	c.Nodes.Subscribe(ctx, func(old, current *corev1.Node) {
		if current != nil && (old == nil || !maps.Equal(old.Labels, current.Labels)) {
			for _, pod := range c.PodsOn(current.Name) {
				reconsiderClaimsOf(pod)
			}
		}
	})
	b.matcher.load()
}

func claimKey(namespace, name string) cache.Ref {
	return cache.Ref{Kind: cache.Claim, Namespace: namespace, Name: name}
}

// debounced returns a function that calls f once, after delay, for all calls with one argument in that time.
func debounced(delay time.Duration, f func(string)) func(string) {
	var pending sync.Map
	return func(arg string) {
		if _, already := pending.LoadOrStore(arg, true); !already {
			time.AfterFunc(delay, func() {
				pending.Delete(arg)
				f(arg)
			})
		}
	}
}
