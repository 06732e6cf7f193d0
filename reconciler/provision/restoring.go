package provision

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/reconciler/duty"
)

// restoringFinalizer is on a VolumeSnapshot that is being restored, so that the restore can continue if the snapshot is
// deleted. The stock provisioner uses the same name, so either can remove the finalizer that the other added (P10).
const restoringFinalizer = "provisioner.storage.kubernetes.io/volumesnapshot-as-source-protection"

func hasRestoringFinalizer(v *snapshotv1.VolumeSnapshot) bool {
	return slices.Contains(v.Finalizers, restoringFinalizer)
}

// setProtection adds or removes the finalizer on one resourceVersion of a VolumeSnapshot. Its result is true if the
// snapshot has changed or been deleted since that version.
type setProtection struct {
	snapshot *snapshotv1.VolumeSnapshot
	on       bool
}

func (r setProtection) String() string {
	return fmt.Sprintf("set the protection of VolumeSnapshot %s/%s@%s to %t",
		r.snapshot.Namespace, r.snapshot.Name, r.snapshot.ResourceVersion, r.on)
}

func (r setProtection) Send(ctx context.Context, c engine.Clients) (outdated bool, err error) {
	old := r.snapshot
	changed := old.DeepCopy()
	changed.Finalizers = slices.DeleteFunc(changed.Finalizers,
		func(name string) bool { return name == restoringFinalizer })
	if r.on {
		changed.Finalizers = append(changed.Finalizers, restoringFinalizer)
	}
	err = c.API.Patch(ctx, changed, client.MergeFromWithOptions(old, client.MergeFromWithOptimisticLock{}))
	switch {
	case apierrors.IsConflict(err), apierrors.IsNotFound(err):
		return true, nil
	case apierrors.IsForbidden(err) && r.on:
		// Like the stock provisioner, restore without the finalizer if there is no permission to add it.
		return false, nil
	default:
		return false, err
	}
}

// protectSnapshot adds the finalizer to a VolumeSnapshot that is to be restored. It returns nil once the restore can go
// ahead.
func (s snapshot) protectSnapshot(snap *snapshotv1.VolumeSnapshot) *engine.Step {
	request := setProtection{snap, true}
	why := reason.FinalizerUpdated.Withf("VolumeSnapshot %q must outlive its restore to claim %q", snap.Name, s.key)
	switch last := engine.Last(s.calls, request); {
	case hasRestoringFinalizer(snap):
		return nil
	case last.Count == 0 || last.Err != nil:
		return new(engine.Call(request, why))
	case last.Value:
		return new(engine.Query(s.neededLookup(), why))
	default:
		return nil
	}
}

// restoredBy returns the snapshot that a claim still has to restore, or "".
func restoredBy(claim *corev1.PersistentVolumeClaim) string {
	source := sourceOf(claim)
	if source.kind == fromSnapshot && claim.Spec.VolumeName == "" && claim.DeletionTimestamp == nil {
		return source.name
	}
	return ""
}

// readSnapshot reads a VolumeSnapshot. Its result is nil if the snapshot does not exist.
type readSnapshot types.NamespacedName

func (r readSnapshot) String() string {
	return "read VolumeSnapshot " + types.NamespacedName(r).String()
}

func (r readSnapshot) Send(ctx context.Context, c engine.Clients) (*snapshotv1.VolumeSnapshot, error) {
	found, err := getObject[snapshotv1.VolumeSnapshot](ctx, c.API, r.Namespace, r.Name)
	if meta.IsNoMatchError(err) {
		return nil, nil
	}
	return found, err
}

// restoreSource is a snapshot that may have the finalizer.
type restoreSource struct {
	key readSnapshot
	// needed is true if some claim still has to restore the snapshot.
	needed bool
	calls  *engine.Record
}

func decideRestoreSource(s restoreSource, _ time.Time) engine.Step {
	done := engine.Done(reason.Settled.Withf("no finalizer is left over from a restore"))
	why := reason.FinalizerUpdated.Withf("no restore of VolumeSnapshot %s/%s is under way", s.key.Namespace, s.key.Name)
	read := engine.Last(s.calls, s.key)
	switch {
	case s.needed:
		return done
	case read.Count == 0 || read.Err != nil:
		return engine.Query(s.key, why)
	case read.Value == nil || !hasRestoringFinalizer(read.Value):
		return done
	}
	request := setProtection{read.Value, false}
	switch last := engine.Last(s.calls, request); {
	case last.Count == 0 || last.Err != nil:
		return engine.Call(request, why)
	case last.Value:
		return engine.Query(s.key, why)
	default:
		return done
	}
}

// ReleaseSnapshots is the part of the provision duty that removes restoringFinalizer, whichever provisioner added it.
func ReleaseSnapshots(ctx context.Context, env duty.Env) {
	controller := engine.New(env.Env, engine.Spec[readSnapshot, restoreSource]{
		Name: "provision-snapshots", Workers: 2, Decide: decideRestoreSource,
		Gather: func(key readSnapshot, pass engine.Pass) restoreSource {
			restores := func(claim *corev1.PersistentVolumeClaim) bool { return restoredBy(claim) == key.Name }
			needed := slices.ContainsFunc(env.API.ClaimsWithSource(key.Namespace, key.Name), restores)
			return restoreSource{key: key, needed: needed, calls: pass.Record}
		},
	})
	env.API.Claims.Subscribe(ctx, func(old, current *corev1.PersistentVolumeClaim) {
		if name := restoredBy(old); name != "" && name != restoredBy(current) {
			controller.Wake(readSnapshot{Namespace: old.Namespace, Name: name})
		}
	})
	var listing sync.WaitGroup
	defer listing.Wait()
	listing.Go(func() {
		for _, inherited := range listSnapshots(ctx, env.API.Client) {
			if slices.Contains(inherited.Finalizers, restoringFinalizer) {
				controller.Wake(readSnapshot(client.ObjectKeyFromObject(&inherited)))
			}
		}
	})
	controller.Run(ctx)
}

// listSnapshots retries until it has listed all VolumeSnapshots, or ctx ends. Without the snapshot CRDs there are none.
func listSnapshots(ctx context.Context, c client.Reader) []metav1.PartialObjectMetadata {
	var all metav1.PartialObjectMetadataList
	all.SetGroupVersionKind(snapshotv1.SchemeGroupVersion.WithKind("VolumeSnapshotList"))
	_ = wait.PollUntilContextCancel(ctx, 30*time.Second, true, func(ctx context.Context) (bool, error) {
		err := c.List(ctx, &all)
		listed := err == nil || meta.IsNoMatchError(err) || apierrors.IsNotFound(err)
		if !listed && ctx.Err() == nil {
			logr.FromContextOrDiscard(ctx).Error(err, "cannot look for finalizers that are left on VolumeSnapshots")
		}
		return listed, nil
	})
	return all.Items
}
