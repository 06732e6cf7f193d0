// Package recycle empties released volumes and makes them available again. A scrub uses an ordinary claim and pod, so
// Kubernetes handles the mount options, the attachment and the choice of node for every kind of volume.
package recycle

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

type recycler struct {
	duty.Env
	controller *engine.Controller[string, Snapshot]
	// lastPods holds, by PV name, the last scrub pod that was seen to stop. It is needed because an evicted pod is deleted
	// right after it reports that it has stopped. If an entry is lost, the recycler only has to ask an operator.
	lastPods sync.Map
	// heldByPod holds the names of the PVs to wake when a pod that mounts a directory ends.
	heldByPod sync.Map
}

// Run runs the recycle duty until ctx ends.
func Run(ctx context.Context, env duty.Env) {
	r := &recycler{Env: env}
	// A single worker sees its own writes, which makes --scrub-concurrency exact. The worker never blocks on a scrub.
	r.controller = engine.New(env.Env, engine.Spec[string, Snapshot]{
		Name: "recycle", Workers: 1, Gather: r.gather, Decide: Decide,
	})

	api := env.API
	api.Volumes.Each(ctx, func(pv *corev1.PersistentVolume) { r.wakeHeldBy(pv) })
	api.Attachments.Changes(ctx, func(va *storagev1.VolumeAttachment) { r.wakeHeldBy(va) })
	api.Nodes.Changes(ctx, func(node *corev1.Node) { r.wakeHeldBy(node) })
	api.Claims.Each(ctx, func(claim *corev1.PersistentVolumeClaim) { r.wakeFor(claim) })
	api.Pods.Each(ctx, r.podSeen)
	api.Pods.Subscribe(ctx, r.wakeHeldByMount)
	r.watchConcurrency(ctx)
	r.controller.Run(ctx)
}

func (r *recycler) gather(name string, pass engine.Pass) Snapshot {
	r.heldByPod.Store(name, true) // Store the name before reading the cache, so that no change is missed.
	s := Gather(r.API.Cluster, r.Settings, name, pass)
	if !slices.ContainsFunc(s.holders, func(h cache.Holder) bool { return h.Ref.Kind == cache.Pod }) {
		r.heldByPod.Delete(name)
	}
	if s.scrub.Name == "" {
		r.lastPods.Delete(name)
	} else if pod, seen := r.lastPods.Load(name); seen {
		s.lastPod = pod.(*corev1.Pod)
	}
	return s
}

func (r *recycler) podSeen(pod *corev1.Pod) {
	pv := r.API.Volumes.Get("", volumeOf(pod))
	if pv != nil && pv.Annotations[annPod] == string(pod.UID) && hasStopped(pod) {
		r.lastPods.Store(pv.Name, pod)
	}
	if name, stock := strings.CutPrefix(pod.Name, stockPodPrefix); stock && pod.Namespace == metav1.NamespaceDefault {
		r.controller.Wake(name)
	}
	r.wakeFor(pod)
}

func (r *recycler) wakeHeldByMount(old, pod *corev1.Pod) {
	if old == nil || !cache.MountsDirectories(old) {
		return
	}
	if pod == nil || pod.UID != old.UID || volume.Ended(pod) || pod.DeletionTimestamp != nil {
		for name := range r.heldByPod.Range {
			r.controller.Wake(name.(string))
		}
	}
}

func (r *recycler) wakeFor(obj cache.Object) {
	if name := volumeOf(obj); name != "" {
		r.controller.Wake(name)
	}
	r.wakeHeldBy(obj)
}

func (r *recycler) wakeHeldBy(obj cache.Object) {
	for _, pv := range r.API.VolumesHeldBy(obj) {
		r.wake(pv)
		r.wake(r.API.VolumesNear(pv)...)
	}
}

func (r *recycler) wake(volumes ...*corev1.PersistentVolume) {
	for _, pv := range volumes {
		if released(pv) && volume.BeingRecycled(pv) || annotated(pv) {
			r.controller.Wake(pv.Name)
		}
	}
}

// watchConcurrency wakes every waiting PV when a scrub frees its --scrub-concurrency slot, or when a change to the
// nodes may affect which nodes a hostPath PV matches.
func (r *recycler) watchConcurrency(ctx context.Context) {
	wakeAllIf := func(changed bool) {
		if changed {
			r.wake(r.API.Volumes.List()...)
		}
	}
	r.API.Pods.Subscribe(ctx, func(old, pod *corev1.Pod) {
		wakeAllIf(countsTowardsLimit(old) && !countsTowardsLimit(pod))
	})
	r.API.Claims.Subscribe(ctx, func(old, claim *corev1.PersistentVolumeClaim) {
		wakeAllIf(old != nil && isActive(old) && (claim == nil || !isActive(claim)))
	})
	r.API.Volumes.Subscribe(ctx, func(old, pv *corev1.PersistentVolume) {
		wakeAllIf(old != nil && pv != nil && old.Annotations[annError] == "" && pv.Annotations[annError] != "")
	})
	r.API.Nodes.Subscribe(ctx, func(old, node *corev1.Node) {
		wakeAllIf(old == nil || node == nil || !maps.Equal(old.Labels, node.Labels))
	})
}

func countsTowardsLimit(pod *corev1.Pod) bool {
	return pod != nil && isActive(pod) && !volume.Ended(pod) && !toldToStop(pod)
}

func isActive(obj cache.Object) bool { return volumeOf(obj) != "" && obj.GetDeletionTimestamp() == nil }
