package admit

import (
	"context"
	"maps"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/webhook/internal/rule"
)

// sizeReplicaClaim adds the size that a claim's StatefulSet asks for to a change. It adds nothing if a read fails.
func (h *handler) sizeReplicaClaim(
	ctx context.Context, claim *corev1.PersistentVolumeClaim, change *rule.Change, deadline time.Time,
) {
	candidates := rule.StatefulSetNames(claim)
	if len(candidates) == 0 {
		return
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	if change.Class != "" {
		claim = claim.DeepCopy()
		claim.Spec.StorageClassName = &change.Class
	}
	var sized rule.Change
	set, err := h.findStatefulSet(ctx, claim, candidates)
	if set != nil {
		err = h.decideWithLiveReads(ctx, func() []cache.Ref {
			sized = h.Rules.SizeReplicaClaim(claim, set)
			return sized.Proof
		})
	}
	if err != nil {
		h.Log.Error(err, "admitted at its template's size, because a read failed", "object", cache.RefOf(claim).String())
		return
	}
	change.Request = sized.Request
	maps.Copy(change.Annotations, sized.Annotations)
}

// findStatefulSet reads live. A new StatefulSet creates its first claim before a watch would have shown its annotation.
func (h *handler) findStatefulSet(
	ctx context.Context, claim *corev1.PersistentVolumeClaim, candidates []string,
) (*appsv1.StatefulSet, error) {
	if err := h.readers.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer h.readers.Release(1)
	for _, name := range candidates {
		switch set, err := h.ReadStatefulSet(ctx, types.NamespacedName{Namespace: claim.Namespace, Name: name}); {
		case apierrors.IsNotFound(err):
		case err != nil:
			return nil, err
		case rule.TemplateNameOf(claim, set) != "":
			return set, nil
		}
	}
	return nil, nil
}
