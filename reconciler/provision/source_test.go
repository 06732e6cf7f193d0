package provision

import (
	"context"
	"strings"
	"testing"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// restoring has the world's claim restore a snapshot that has just been looked up.
func (w *world) restoring() *lookupResult {
	w.claim.Spec.DataSource = &corev1.TypedLocalObjectReference{
		APIGroup: new(snapshotv1.GroupName), Kind: "VolumeSnapshot", Name: "nightly",
	}
	w.put(w.claim)
	found := &lookupResult{content: &snapshotv1.VolumeSnapshotContent{}}
	found.snapshot = &snapshotv1.VolumeSnapshot{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", UID: "s1", Finalizers: []string{restoringFinalizer}},
	}
	found.snapshot.Status = &snapshotv1.VolumeSnapshotStatus{
		ReadyToUse: new(true), RestoreSize: new(resource.MustParse("2Gi")),
	}
	found.content.Spec.Driver = string(w.set.traits.Driver)
	found.content.Spec.VolumeSnapshotRef = corev1.ObjectReference{Namespace: "shop", UID: "s1"}
	found.content.Status = &snapshotv1.VolumeSnapshotContentStatus{SnapshotHandle: new("snap-1")}
	return found
}

func (w *world) remember(found *lookupResult) {
	answered := answeredLookUp{lookupRequest{namespace: "shop", snapshot: "nightly"}, *found}
	_ = w.record(w.claim).Send(w.t.Context(), engine.Clients{}, engine.Query(answered, reason.Reason{}))
}

type answeredLookUp struct {
	lookupRequest
	found lookupResult
}

func (a answeredLookUp) Send(context.Context, engine.Clients) (lookupResult, error) {
	return a.found, nil
}

func TestSnapshotsThatAreNotRestored(t *testing.T) {
	for want, spoil := range map[string]func(*lookupResult){
		"does not exist": func(l *lookupResult) { l.snapshot = nil },
		"is being deleted": func(l *lookupResult) {
			l.snapshot.DeletionTimestamp, l.snapshot.Finalizers = &metav1.Time{}, nil
		},
		"is not ready": func(l *lookupResult) { l.content.Status.SnapshotHandle = nil },
		"has failed: no room": func(l *lookupResult) {
			l.snapshot.Status.ReadyToUse = new(false)
			l.snapshot.Status.Error = &snapshotv1.VolumeSnapshotError{Message: new("no room")}
		},
		"bound to another snapshot": func(l *lookupResult) { l.content.Spec.VolumeSnapshotRef.UID = "s2" },
		"belongs to driver":         func(l *lookupResult) { l.content.Spec.Driver = string(cloud.Cinder) },
		"holds 3Gi":                 func(l *lookupResult) { l.snapshot.Status.RestoreSize = new(resource.MustParse("3Gi")) },
		"volumeMode Block": func(l *lookupResult) {
			l.content.Spec.SourceVolumeMode = new(corev1.PersistentVolumeBlock)
		},
	} {
		t.Run(want, func(t *testing.T) {
			w := newWorld(t, cloud.EBS)
			found := w.restoring()
			spoil(found)
			w.remember(found)
			if step := decide(w.snapshot(w.claim), w.now); step.Verb != engine.VerbWait || step.Until.IsZero() ||
				!strings.Contains(step.Why.Message, want) {
				t.Errorf("got %s: %s", step, step.Why.Message)
			}
		})
	}
}

func TestARestoreNeverAdoptsAnEmptyDisk(t *testing.T) {
	onBothClouds(t, func(w *world) {
		w.remember(w.restoring())
		empty := w.addDisk(func(*cloud.Disk) {})
		w.runUntil(func() bool { return w.pv() != nil })
		if disk := w.disks[cloud.DiskID(w.pv().Spec.CSI.VolumeHandle)]; disk.ID == empty || disk.Source != "snap-1" {
			w.t.Errorf("the claim got %+v", disk)
		}
	})
}

func TestP10StocksCloningFinalizerStaysUntilTheCloneIsBound(t *testing.T) {
	w := newWorld(t, cloud.EBS)
	clone := w.newClaim("copy")
	w.claim.Finalizers = []string{volume.CloneProtection}
	clone.Spec.DataSource = &corev1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: "data"}
	for _, volumeName := range []string{"", "pvc-1"} {
		clone.Spec.VolumeName = volumeName
		w.put(w.claim, clone)
		if step := decideCloneSource(gatherCloneSource(w.Cluster, types.NamespacedName{Namespace: "shop", Name: "data"}),
			w.now); step.Ends() != (volumeName == "") {
			t.Errorf("with volumeName %q the step is %s", volumeName, step)
		}
	}
}

func TestTheSourceOfACloneOutlivesTheCopy(t *testing.T) {
	w := newWorld(t, cloud.EBS)
	w.expectDelivered()
	original, pv := w.claim, w.pv()
	original.Spec.VolumeName, original.Status.Phase = pv.Name, corev1.ClaimBound
	w.claim = w.newClaim("copy")
	w.claim.Spec.DataSource = &corev1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: original.Name}
	w.put(original, w.claim)
	clones := func() cache.Holders { return Clones(w.Cluster)(volume.DiskOf(pv).CloudID()) }

	w.runUntil(func() bool { return w.made > 1 })
	if source := w.Claims.Get("shop", original.Name); !hasCloneFinalizer(source) || len(clones()) != 1 {
		t.Errorf("during the copy its source has the finalizers %q, and its disk the holders %q", source.Finalizers, clones())
	}
	w.settle(w.claim)
	if w.pv() == nil || len(clones()) > 0 {
		t.Errorf("after it the clone has the volume %v, and the source's disk the holders %q", w.pv(), clones())
	}
}
