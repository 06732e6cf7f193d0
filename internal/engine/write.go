package engine

import (
	"context"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cache"
)

// writeObject sends a step that is an API write, and records the result in the cache and in live.
func writeObject(ctx context.Context, api *cache.API, step Step, live cache.Live) error {
	if step.Verb == VerbDelete || step.Verb == VerbForceDelete || step.Verb == VerbEvict {
		if err := deleteObject(ctx, api.Client, step); err != nil {
			return err
		}
		return api.Read(ctx, live, cache.RefOf(step.Old))
	}

	result := step.New.DeepCopyObject().(cache.Object)
	if err := createOrPatch(ctx, api.Client, step, result); err != nil {
		return err
	}
	if result.GetDeletionTimestamp() != nil && len(result.GetFinalizers()) == 0 {
		// Removing the last finalizer deletes the object, but the response still shows the object.
		return api.Read(ctx, live, cache.RefOf(result))
	}
	live[cache.RefOf(result)] = result.GetUID()
	api.StoreWriteResult(result)
	return nil
}

func deleteObject(ctx context.Context, c client.Client, step Step) error {
	obj, uid := step.Old.DeepCopyObject().(cache.Object), new(step.Old.GetUID())
	switch step.Verb {
	case VerbEvict:
		options := &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: uid}}
		return c.SubResource("eviction").Create(ctx, obj, &policyv1.Eviction{DeleteOptions: options})
	case VerbForceDelete:
		return c.Delete(ctx, obj, client.Preconditions{UID: uid}, client.GracePeriodSeconds(0))
	default:
		return c.Delete(ctx, obj, client.Preconditions{UID: uid, ResourceVersion: new(obj.GetResourceVersion())})
	}
}

func createOrPatch(ctx context.Context, c client.Client, step Step, result cache.Object) error {
	if step.Verb == VerbCreate {
		return c.Create(ctx, result)
	}
	data, err := MergePatch(step.Old, step.New)
	if err != nil {
		return err
	}
	patch := client.RawPatch(types.MergePatchType, data)
	if step.mergesLists {
		patch = client.RawPatch(types.StrategicMergePatchType, data)
	}
	if step.Verb == VerbPatchStatus {
		return c.Status().Patch(ctx, result, patch)
	}
	return c.Patch(ctx, result, patch)
}

// outdated reports whether a write failed because the object was changed, created or deleted since the decision.
func outdated(step Step, err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) ||
		apierrors.IsNotFound(err) && step.Verb != VerbCreate
}

// IsRefusal reports whether the API server rejected a write as forbidden or invalid.
func IsRefusal(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
}
