package uninstall

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud/providers"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/usage"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/fence"
)

// removeFailoverTaints removes the taints that failover added, which would otherwise keep their nodes out of service
// forever. Taints that an operator added stay.
func (j *job) removeFailoverTaints(ctx context.Context) {
	patchAll(ctx, j, "taint", "the out-of-service taint of nodes", j.api.Nodes, func(node *corev1.Node) {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, volume.IsFailoverTaint)
	})
}

// removeAnnotations removes the annotations that would mislead a Moorage that is installed later. Annotations of the
// stock controllers and of users stay.
func (j *job) removeAnnotations(ctx context.Context) {
	var slots []string
	for _, traits := range providers.All {
		slots = append(slots, volume.AnnSlots(traits.Driver))
	}
	removeAnnotationKeys(ctx, j, "nodes", j.api.Nodes, append(slots, fence.AnnIntent)...)
	patchAll(ctx, j, "marks", "what Moorage noted on volumes", j.api.Volumes, removeVolumeAnnotations)
	removeAnnotationKeys(ctx, j, "VolumeAttachments", j.api.Attachments, volume.AnnDetaching, volume.AnnNodeGoneSince,
		volume.AnnNodeUID, volume.AnnHandle, volume.AnnLostMounts)
}

// removeVolumeAnnotations leaves the saved claim of a PV that is not Bound, because moorage undelete still needs it.
func removeVolumeAnnotations(pv *corev1.PersistentVolume) {
	delete(pv.Annotations, volume.AnnZone)
	delete(pv.Annotations, volume.AnnCallsInDoubt)
	delete(pv.Annotations, usage.AnnUsage)
	if pv.Status.Phase == corev1.VolumeBound {
		delete(pv.Annotations, moving.AnnLastClaim)
	}
}

func removeAnnotationKeys[T cache.Pointer](
	ctx context.Context, j *job, kind string, store *cache.Store[T], keys ...string,
) {
	patchAll(ctx, j, "marks", "what Moorage noted on "+kind, store, func(obj T) {
		for _, key := range keys {
			delete(obj.GetAnnotations(), key)
		}
	})
}

// patchAll applies change to each object in a store of cluster-scoped objects, and reports the objects that it changes.
func patchAll[T cache.Pointer](ctx context.Context, j *job, topic, what string, store *cache.Store[T], change func(T)) {
	var (
		none     T
		names    []string
		failures []error
	)
	for _, listed := range store.List() {
		decide := func(engine.Pass) engine.Step {
			if obj := store.Get("", listed.GetName()); obj != none {
				step := engine.Patch(obj, reason.Settled.Withf("removing %s", what), change)
				if !equality.Semantic.DeepEqual(step.Old, step.New) {
					return step
				}
			}
			return engine.Done(reason.Reason{})
		}
		if !decide(engine.Pass{}).Ends() {
			_, err := j.runSteps(ctx, decide)
			names, failures = append(names, listed.GetName()), append(failures, err)
		}
	}
	failures = slices.DeleteFunc(failures, func(err error) bool { return err == nil })
	if len(names) > 0 {
		j.reportResult(topic, fmt.Sprintf("%s (%s)", what, terminal.AbbreviateList(names)), "removed",
			errors.Join(failures[:min(len(failures), 1)]...))
	}
}
