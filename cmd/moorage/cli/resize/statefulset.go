package resize

import (
	"context"
	"fmt"
	"maps"
	"reflect"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/growth"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/rebind"
)

// annotateSet stores the template's size on the StatefulSet. That is outside the pod template, so no pod restarts.
func (r *resizer) annotateSet(ctx context.Context, options ...client.PatchOption) error {
	return r.changeSet(ctx, options, func(set *appsv1.StatefulSet) error {
		sizes, err := growth.TemplateSizesOf(set)
		if err == nil && sizes[r.template] != r.size {
			sizes[r.template] = r.size
			metav1.SetMetaDataAnnotation(&set.ObjectMeta, growth.AnnSize, sizes.String())
		}
		return err
	})
}

// giveUpAnnotation lets a later server-side apply change the annotation without a conflict.
func (r *resizer) giveUpAnnotation(ctx context.Context) error {
	return r.changeSet(ctx, nil, func(set *appsv1.StatefulSet) error {
		growth.GiveUpSizes(set)
		return nil
	})
}

// changeSet does not use the engine, because the cache drops a StatefulSet's managedFields.
func (r *resizer) changeSet(
	ctx context.Context, options []client.PatchOption, change func(*appsv1.StatefulSet) error,
) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		set, err := r.readSet(ctx)
		if err != nil {
			return err
		}
		changed := set.DeepCopy()
		if err := change(changed); err != nil || reflect.DeepEqual(set, changed) {
			return err
		}
		patch := client.MergeFromWithOptions(set, client.MergeFromWithOptimisticLock{})
		return r.api.Client.Patch(ctx, changed, patch, options...)
	})
}

// describeNewReplicas creates a new replica's claim as a dry run, as the StatefulSet would, and says what size it got.
// A webhook's registration would not show that it is down, or that the namespace is exempt.
func (r *resizer) describeNewReplicas(ctx context.Context, set *appsv1.StatefulSet) string {
	const unusedOrdinal = 999_999_999
	name := volume.ReplicaClaimName(r.template, set.Name, unusedOrdinal)
	template, _ := rebind.TemplateOf(set, name)
	claim := &corev1.PersistentVolumeClaim{Spec: *template.Spec.DeepCopy(), ObjectMeta: metav1.ObjectMeta{
		Namespace: set.Namespace, Name: name, Labels: labels.Merge(template.Labels, set.Spec.Selector.MatchLabels),
		Annotations: maps.Clone(template.Annotations),
	}}
	var err error
	if claim.Spec.Resources.Requests.Storage().Value() < r.size {
		err = r.api.Client.Create(ctx, claim, client.DryRunAll, client.FieldOwner(growth.ControllerManager))
	}
	starts := claim.Spec.Resources.Requests.Storage()
	switch {
	case err != nil:
		return fmt.Sprintf("Warning: the API server did not accept a dry run of a new replica's claim: %v", err)
	case starts.Value() >= r.size && !r.dryRun:
		return fmt.Sprintf("New replicas of StatefulSet %q start at %s.", set.Name, starts)
	case starts.Value() >= r.size:
		return ""
	case !metav1.HasAnnotation(claim.ObjectMeta, volume.AnnClassReason):
		return fmt.Sprintf("Warning: new replicas still start at %s, because no Moorage webhook is registered and "+
			"answering for namespace %q. Without the webhook, run this command again after each scale-up.",
			starts, set.Namespace)
	case r.dryRun:
		return "" // The webhook has no annotation to apply yet.
	default:
		return fmt.Sprintf("Warning: new replicas still start at %s. The webhook keeps the template's size if the "+
			"claim may be meant for an existing volume, or if it cannot read the StatefulSet. "+
			"Run this command again after each scale-up.", starts)
	}
}
