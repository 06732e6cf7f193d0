// Package grow reads how full each claim is, publishes that, and raises the request of a claim that needs more room.
// The driver's resizer and the kubelet then enlarge the volume.
package grow

import (
	"cmp"
	"context"
	"crypto/tls"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/growth"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

const workers = 8

// Run returns the duty. trust says which kubelet certificates are accepted.
func Run(trust *tls.Config) duty.Run {
	return func(ctx context.Context, env duty.Env) {
		api, seen, began := env.API, newReadings(), time.Now()
		controller := engine.New(env.Env, engine.Spec[types.NamespacedName, snapshot]{
			Name: "grow", Workers: workers, Decide: decide, AfterStep: countGrowth,
			Tenant: func(key types.NamespacedName) string { return key.Namespace },
			Gather: func(key types.NamespacedName, pass engine.Pass) snapshot {
				return gather(api.Cluster, seen, began, key, pass, time.Now())
			},
		})
		r := &readers{
			cluster: api.Cluster, readings: seen, wake: controller.Wake,
			nodes: map[string]*nodeState{}, kept: sets.New[string](),
			kubelets: newKubelets(ctx, api.Client, env.Settings.Namespace, trust),
			every:    cmp.Or(env.Settings.Timers.KubeletEvery, readEvery),
		}
		defer r.wait()
		follow(ctx, r)
		exported.Store(r)
		defer exported.Store(nil)
		// By then every kubelet has been heard, so a claim without a reading has a stale record.
		defer time.AfterFunc(staleAfter, func() { r.wakeClaims(api.Claims.List()) }).Stop()

		var reporting sync.WaitGroup
		defer reporting.Wait()
		reporter := env.Events.NewReporter()
		reporting.Go(func() {
			wait.UntilWithContext(ctx, func(context.Context) {
				for _, key := range seen.expire(time.Now()) {
					controller.Wake(key)
				}
				_, warnings := r.report()
				reporter.Report(append(warnings, malformedClasses(api.Cluster)...)...)
			}, r.every)
		})
		controller.Run(ctx)
	}
}

func follow(ctx context.Context, r *readers) {
	c := r.cluster
	c.Nodes.Each(ctx, func(node *corev1.Node) { r.start(ctx, node.Name) })
	c.Claims.Each(ctx, func(claim *corev1.PersistentVolumeClaim) { r.wake(client.ObjectKeyFromObject(claim)) })
	c.Volumes.Changes(ctx, func(pv *corev1.PersistentVolume) { r.wakeClaims(c.ClaimsNaming(pv.Name)) })
	c.Classes.Changes(ctx, func(class *storagev1.StorageClass) {
		for _, claim := range c.Claims.List() {
			if volume.ClassOf(claim) == class.Name {
				r.wake(client.ObjectKeyFromObject(claim))
			}
		}
	})
	c.Pods.Subscribe(ctx, func(old, current *corev1.Pod) {
		if old != nil && (current == nil || current.UID != old.UID) {
			for _, name := range volume.ClaimNames(old) {
				r.readings.release(types.NamespacedName{Namespace: old.Namespace, Name: name}, old.Spec.NodeName)
			}
		}
	})
}

func (r *readers) wakeClaims(claims []*corev1.PersistentVolumeClaim) {
	for _, claim := range claims {
		r.wake(client.ObjectKeyFromObject(claim))
	}
}

// malformedClasses warns on the class itself. A warning on each of its claims would be a flood.
func malformedClasses(c *cache.Cluster) (warnings []engine.Event) {
	for _, class := range c.Classes.List() {
		if _, err := growth.Parse(class.Annotations); err != nil {
			why := WhyMisconfigured(&growth.Malformed{OnClass: true, Name: class.Name, Err: err})
			warnings = append(warnings, engine.Event{On: class, Why: why})
		}
	}
	return warnings
}
