package diagnose

import (
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cloud"
)

// snapshot adds VolumeSnapshot nightly, which no controller has seen.
func (s *scene) snapshot(claim string) *snapshotv1.VolumeSnapshot {
	snapshot := &snapshotv1.VolumeSnapshot{ObjectMeta: meta("shop", "nightly"), Status: &snapshotv1.VolumeSnapshotStatus{}}
	snapshot.Spec.Source.PersistentVolumeClaimName = &claim
	s.snapshots = append(s.snapshots, snapshot)
	return snapshot
}

func (s *scene) begunSnapshot() *snapshotv1.VolumeSnapshot {
	snapshot := s.snapshot("data")
	snapshot.Spec.VolumeSnapshotClassName, snapshot.Status.BoundVolumeSnapshotContentName = new("ebs"), new("content-1")
	return snapshot
}

func fail(snapshot *snapshotv1.VolumeSnapshot, message string) *snapshotv1.VolumeSnapshot {
	snapshot.Status.Error = &snapshotv1.VolumeSnapshotError{Message: &message}
	return snapshot
}

const nightly, noUsableClass = "volumesnapshot/nightly", "volumesnapshot: no usable class"

var snapshotCases = []testCase{
	{"a ready snapshot", nightly, "volumesnapshot: ready", isFine, func(s *scene) {
		s.begunSnapshot().Status.ReadyToUse = new(true)
	}},
	{"a restore keeps a snapshot", nightly, "volumesnapshot: kept for a restore", stuck, func(s *scene) {
		markDeleted(s.begunSnapshot(), "snapshot.storage.kubernetes.io/volumesnapshot-as-source-protection")
		s.restoredFrom("nightly")
	}},
	{"a snapshot's finalizer", nightly, "volumesnapshot: kept by a finalizer", stuck, func(s *scene) {
		markDeleted(s.begunSnapshot(), "snapshot.storage.kubernetes.io/volumesnapshot-bound-protection")
	}},
	{"a snapshot of an in-tree volume", nightly, "volumesnapshot: volume is not CSI", stuck, func(s *scene) {
		s.snapshot("data")
		s.pv.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{
			AWSElasticBlockStore: &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: disk.Handle},
		}
	}},
	{"a snapshot of a missing claim", nightly, "volumesnapshot: claim is missing", stuck, func(s *scene) {
		s.snapshot("dta")
	}},
	{"a snapshot of a claim without a pod", nightly, "volumesnapshot: claim has no volume", stuck, func(s *scene) {
		s.delayBinding()
		s.snapshot(s.newClaim("new").Name)
	}},
	{"a snapshot of a deleted claim", nightly, "volumesnapshot: claim is deleted", stuck, func(s *scene) {
		deletedInUse(s)
		s.snapshot("data")
	}},
	{"a mistyped VolumeSnapshotClass", nightly, noUsableClass, stuck, func(s *scene) {
		fail(s.snapshot("data"), "Failed to get snapshot class").Spec.VolumeSnapshotClassName = new("esb")
	}},
	{"a snapshot without a class, and two classes", nightly, noUsableClass, stuck, func(s *scene) {
		fail(s.snapshot("data"), "cannot find default snapshot class")
		s.snapshotClasses = append(s.snapshotClasses,
			snapshotv1.VolumeSnapshotClass{ObjectMeta: meta("", "archive"), Driver: string(cloud.EBS)})
	}},
	{"no VolumeSnapshotClass", nightly, noUsableClass, stuck, func(s *scene) {
		fail(s.snapshot("data"), "cannot find default snapshot class")
		s.snapshotClasses = nil
	}},
	{"the snapshotter fails", nightly, "volumesnapshot: fails", stuck, func(s *scene) {
		fail(s.begunSnapshot(), "error 42")
	}},
	{"a large disk is being copied", nightly, "volumesnapshot: copying", waits, func(s *scene) {
		s.begunSnapshot().Status.CreationTime = ago(time.Hour)
	}},
	{"no snapshotter", nightly, "volumesnapshot: snapshotter silent", stuck, func(s *scene) { s.begunSnapshot() }},
	{"no snapshot controller", nightly, "volumesnapshot: controller silent", stuck, func(s *scene) {
		s.snapshot("data").Status = nil
	}},
}
