// Package undelete keeps a deleted claim's volume for a while, by handing it to a holding claim in Moorage's namespace.
package undelete

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

const workers = 8

var (
	keptVolumes = promauto.With(metrics.Registry).NewGauge(prometheus.GaugeOpts{
		Name: "moorage_undelete_kept_volumes",
		Help: "Holding claims, each of which keeps the volume of a deleted claim.",
	})
	keptBytes = promauto.With(metrics.Registry).NewGauge(prometheus.GaugeOpts{
		Name: "moorage_undelete_kept_bytes",
		Help: "The size of the volumes that are kept for deleted claims.",
	})
	endedWindows = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "moorage_undelete_windows_ended_total",
		Help: "Deleted claims whose volume is no longer kept, by cause: time, or limit for one that went early.",
	}, []string{"cause"})
)

// Run runs the undelete duty until ctx ends. If the duty is not enabled, Run removes the finalizers and lets the open
// windows run to their end.
func Run(ctx context.Context, env duty.Env) {
	api, own, on := env.API, env.Settings.Namespace, env.Settings.Does(config.Undelete)
	ended := map[reason.Code]prometheus.Counter{
		reason.WindowEnded: endedWindows.WithLabelValues("time"), reason.KeptTooMany: endedWindows.WithLabelValues("limit"),
	}
	var controller *engine.Controller[key, snapshot]
	controller = engine.New(env.Env, engine.Spec[key, snapshot]{
		Tenant: func(k key) string { return k.namespace },
		Name:   "undelete", Workers: workers, Decide: decide,
		Gather: func(k key, pass engine.Pass) snapshot {
			return gather(api.Cluster, env.Settings, policy{on, on}, k, pass)
		},
		AfterStep: func(k key, step engine.Step) {
			if counter := ended[step.Why.Code]; counter != nil {
				counter.Inc()
			}
			if step.Verb == engine.VerbWait && step.Why.Code == reason.DataKept {
				for _, extra := range surplus(api.Cluster, env.Settings, k.namespace) {
					if other := keyOf(own, extra); other != k {
						controller.Wake(other)
					}
				}
			}
		},
	})
	wake := func(claim *corev1.PersistentVolumeClaim) {
		if claim != nil && (on && claim.Spec.VolumeName != "" || hasFinalizer(claim) || holding.Is(own, claim)) {
			controller.Wake(keyOf(own, claim))
		}
	}
	kept := &holdingClaims{own: own, byName: map[types.NamespacedName]map[key]int64{}}
	defer keptVolumes.Set(0)
	defer keptBytes.Set(0)
	api.Claims.Each(ctx, func(claim *corev1.PersistentVolumeClaim) {
		wake(claim)
		sameName := kept.recordChange(api.Cluster, claim)
		for _, earlier := range sameName {
			controller.Wake(earlier)
		}
	})
	api.Volumes.Changes(ctx, func(pv *corev1.PersistentVolume) {
		for _, claim := range api.ClaimsNaming(pv.Name) {
			wake(claim)
		}
	})
	api.Classes.Changes(ctx, func(*storagev1.StorageClass) {
		for _, claim := range api.Claims.List() {
			wake(claim)
		}
	})
	api.Pods.Subscribe(ctx, func(old, current *corev1.Pod) {
		if old != nil && (current == nil || volume.Ended(current) || current.UID != old.UID) {
			for _, name := range volume.ClaimNames(old) {
				wake(api.Claims.Get(old.Namespace, name))
			}
		}
	})
	var saving sync.WaitGroup
	defer saving.Wait()
	if on {
		saving.Go(func() { saveLastClaims(ctx, env) })
	}
	controller.Run(ctx)
}

// holdingClaims tracks the size of each holding claim in the cache, indexed by the deleted claim's name.
type holdingClaims struct {
	own    string
	mu     sync.Mutex
	byName map[types.NamespacedName]map[key]int64
}

// recordChange updates the index and the metrics for a holding claim that has changed. For any other claim, it returns
// the keys of the deleted claims that had the same name.
func (h *holdingClaims) recordChange(c *cache.Cluster, claim *corev1.PersistentVolumeClaim) []key {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !holding.Is(h.own, claim) {
		return slices.Collect(maps.Keys(h.byName[client.ObjectKeyFromObject(claim)]))
	}
	k := keyOf(h.own, claim)
	name := types.NamespacedName{Namespace: k.namespace, Name: k.name}
	switch size, known := h.byName[name][k]; {
	case known == (c.Claims.Get(h.own, claim.Name) != nil):
	case known:
		delete(h.byName[name], k)
		if len(h.byName[name]) == 0 {
			delete(h.byName, name)
		}
		keptVolumes.Dec()
		keptBytes.Sub(float64(size))
	default:
		if h.byName[name] == nil {
			h.byName[name] = map[key]int64{}
		}
		h.byName[name][k] = claim.Spec.Resources.Requests.Storage().Value()
		keptVolumes.Inc()
		keptBytes.Add(float64(h.byName[name][k]))
	}
	return nil
}

// ManagedClaims returns the claims that have the finalizer, and the holding claims.
func ManagedClaims(c *cache.Cluster, own string) []*corev1.PersistentVolumeClaim {
	return slices.DeleteFunc(c.Claims.List(),
		func(claim *corev1.PersistentVolumeClaim) bool { return !hasFinalizer(claim) && !holding.Is(own, claim) })
}

// Withdraw returns the next step of moorage uninstall for a claim that ManagedClaims returned. A claim that was deleted
// in the meantime is still kept.
func Withdraw(
	c *cache.Cluster, settings *config.Run, claim *corev1.PersistentVolumeClaim, pass engine.Pass, now time.Time,
) engine.Step {
	s := gather(c, settings, policy{keepsDeleted: true}, keyOf(settings.Namespace, claim), pass)
	switch step := decide(s, now); {
	case step.Harm != "" || step.Verb == engine.VerbDelete && volume.Paired(s.deleted.Holding, s.pv):
		// Uninstalling never ends a window.
		return engine.Done(step.Why)
	case step.Verb == engine.VerbWait && hasFinalizer(s.claim) && step.Why.Code != reason.Moving:
		return engine.Wait(s.whyFinalizerStays(step.Why))
	default:
		return step
	}
}

// whyFinalizerStays tells the operator of moorage uninstall what to do about a deleted claim that waits.
func (s snapshot) whyFinalizerStays(waitsFor reason.Reason) reason.Reason {
	const again = "and run moorage uninstall again. The claim's data is then kept"
	switch waitsFor.Code {
	case reason.Settled:
		return reason.ClaimInUse.Withf("claim %q is deleted but still in use, so it keeps its finalizer %s",
			s.key, holding.Finalizer).WithFix("Stop the pods that use the claim, wait for its snapshots and clones, " + again)
	case reason.Binding:
		return reason.Binding.Withf("claim %q was deleted before it was Bound, so it keeps its finalizer %s",
			s.key, holding.Finalizer).
			WithFix("Check that kube-controller-manager runs its volume binder, wait until the claim is Bound, " + again)
	default:
		return waitsFor.Withf("claim %q keeps its finalizer %s: %s", s.key, holding.Finalizer, waitsFor.Cause()).
			WithFix("Wait a moment, " + again)
	}
}
