package sim_test

import (
	"slices"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cloud"
)

const (
	bySnapshotter    = "snapshot controller"
	sourceProtection = "snapshot.storage.kubernetes.io/pvc-as-source-protection"
	boundProtection  = "snapshot.storage.kubernetes.io/volumesnapshot-bound-protection"
)

// snapshotter is the stock snapshot controller and its sidecar. Moorage's own provisioner restores the snapshots.
type snapshotter struct {
	w      *world
	policy snapshotv1.DeletionPolicy
	// readyAt has the snapshots that were cut.
	readyAt map[types.UID]time.Time
}

func newSnapshotter(w *world) *snapshotter {
	policy := pick(w, snapshotv1.VolumeSnapshotContentDelete, snapshotv1.VolumeSnapshotContentDelete,
		snapshotv1.VolumeSnapshotContentRetain)
	return &snapshotter{w: w, policy: policy, readyAt: map[types.UID]time.Time{}}
}

func (s *snapshotter) class() snapshotv1.VolumeSnapshotClass {
	return snapshotv1.VolumeSnapshotClass{
		ObjectMeta: metav1.ObjectMeta{Name: "snapshots"}, Driver: string(s.w.cloud.driver), DeletionPolicy: s.policy,
		Parameters: map[string]string{"force-create": "true"},
	}
}

func (s *snapshotter) act() bool {
	return slices.ContainsFunc(all[*snapshotv1.VolumeSnapshot](s.w), s.sync)
}

func contentName(snapshot *snapshotv1.VolumeSnapshot) string {
	return "snapcontent-" + string(snapshot.UID)
}

func (s *snapshotter) sync(snapshot *snapshotv1.VolumeSnapshot) bool {
	w := s.w
	source := one[*corev1.PersistentVolumeClaim](w, snapshot.Namespace, *snapshot.Spec.Source.PersistentVolumeClaimName)
	switch readyAt, cut := s.readyAt[snapshot.UID]; {
	case deleting(snapshot):
		return s.release(snapshot, source)
	case !cut:
		return s.cut(snapshot, source)
	case *snapshot.Status.ReadyToUse || time.Now().Before(readyAt):
		return false
	}
	edit(w, bySnapshotter, snapshot, func(snapshot *snapshotv1.VolumeSnapshot) { snapshot.Status.ReadyToUse = new(true) })
	if source != nil {
		w.strip(bySnapshotter, source, sourceProtection)
	}
	return true
}

func (s *snapshotter) cut(snapshot *snapshotv1.VolumeSnapshot, source *corev1.PersistentVolumeClaim) bool {
	w, pv := s.w, s.w.boundTo(source)
	if pv == nil || deleting(source) {
		if snapshot.Status != nil {
			return false
		}
		edit(w, bySnapshotter, snapshot, func(snapshot *snapshotv1.VolumeSnapshot) {
			snapshot.Status = &snapshotv1.VolumeSnapshotStatus{
				ReadyToUse: new(false), Error: &snapshotv1.VolumeSnapshotError{Message: new("the claim cannot be used")},
			}
		})
		return true
	}
	if !slices.Contains(source.Finalizers, sourceProtection) {
		edit(w, bySnapshotter, source,
			func(claim *corev1.PersistentVolumeClaim) {
				claim.Finalizers = append(claim.Finalizers, sourceProtection)
			})
	}
	name, takes := contentName(snapshot), w.upTo(time.Second)
	w.cloud.snapshots[cloud.SnapshotID(name)] = w.storageOf(pv).copied()
	w.add(bySnapshotter, &snapshotv1.VolumeSnapshotContent{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: snapshotv1.VolumeSnapshotContentSpec{
			Driver: string(w.cloud.driver), DeletionPolicy: s.policy,
			VolumeSnapshotRef: corev1.ObjectReference{Namespace: snapshot.Namespace, Name: snapshot.Name, UID: snapshot.UID},
		},
		Status: &snapshotv1.VolumeSnapshotContentStatus{SnapshotHandle: &name},
	})
	edit(w, bySnapshotter, snapshot, func(snapshot *snapshotv1.VolumeSnapshot) {
		snapshot.Finalizers = append(snapshot.Finalizers, boundProtection)
		snapshot.Status = &snapshotv1.VolumeSnapshotStatus{ReadyToUse: new(false), BoundVolumeSnapshotContentName: &name}
	})
	s.readyAt[snapshot.UID] = time.Now().Add(takes)
	w.after(takes, w.wakeActors)
	return true
}

// release lets a deleted snapshot go, unless a claim is still being restored from it. It frees the source first.
func (s *snapshotter) release(snapshot *snapshotv1.VolumeSnapshot, source *corev1.PersistentVolumeClaim) bool {
	w := s.w
	if slices.ContainsFunc(w.claims(), func(claim *corev1.PersistentVolumeClaim) bool {
		return claim.Status.Phase == corev1.ClaimPending && claim.Spec.DataSource != nil &&
			claim.Spec.DataSource.Name == snapshot.Name
	}) {
		return false
	}
	content := one[*snapshotv1.VolumeSnapshotContent](w, "", contentName(snapshot))
	if content != nil && content.Spec.DeletionPolicy == snapshotv1.VolumeSnapshotContentDelete {
		delete(w.cloud.snapshots, cloud.SnapshotID(content.Name))
		w.remove(bySnapshotter, content)
	}
	if source != nil {
		w.strip(bySnapshotter, source, sourceProtection)
	}
	return w.strip(bySnapshotter, snapshot, boundProtection)
}
