package extender

import (
	"context"
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cache"
)

// anonymizeIfMadeUp removes the name and UID of a request's pod, unless the API server has that pod. Any process on the
// host's loopback interface can send a request, but only a caller that can read a pod knows its UID. A pod without a
// name never blocks other pods and is never woken, and its refusals do not name other pods.
func (e *extender) anonymizeIfMadeUp(ctx context.Context, pod *corev1.Pod) {
	uses := e.cluster.Uses(pod)
	if len(uses) == 0 || e.isStored(pod, uses) {
		return
	}
	if pod.Name != "" && pod.UID != "" {
		ctx, cancel := context.WithTimeout(ctx, readTimeout)
		defer cancel()
		// The scheduler may have seen the pod before the cache did.
		if err := e.server.readLive(ctx, cache.RefOf(pod)); err != nil {
			logr.FromContextOrDiscard(ctx).Error(err, "could not check that the pod exists", "pod", cache.RefOf(pod).String())
		}
	}
	if !e.isStored(pod, uses) {
		pod.Name, pod.GenerateName, pod.UID = "", "", ""
	}
}

// isStored reports whether the cache has this pod, with the same volumes.
func (e *extender) isStored(pod *corev1.Pod, uses []cache.Use) bool {
	stored := e.cluster.Pods.Get(pod.Namespace, pod.Name)
	return stored != nil && stored.UID == pod.UID &&
		slices.EqualFunc(uses, e.cluster.Uses(stored), func(a, b cache.Use) bool {
			return a.ClaimName == b.ClaimName && (a.ClaimName != "" || a.Disk == b.Disk)
		})
}
