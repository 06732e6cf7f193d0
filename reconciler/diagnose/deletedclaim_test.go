package diagnose

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/savedclaim"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

func (s *scene) eraseOnDeletion() {
	s.pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
}

func (s *scene) beginMove() {
	owner := moving.Owner{Claim: savedclaim.Claim{Namespace: "shop", Name: "data"}}
	moving.Record{Kind: moving.Move, Role: moving.Gives, ID: "4f2a", From: owner, Began: *ago(time.Hour)}.Write(s.pv)
}

func (s *scene) ephemeralPod() *corev1.Pod {
	pod := s.newPod("app", "", "scratch")
	makeEphemeral(pod)
	return pod
}

func keptByFinishedPod(s *scene) {
	s.unused()
	s.newPod("job", "n1", "data").Status.Phase = corev1.PodSucceeded
	markDeleted(s.claim, volume.ClaimProtection)
}

func keptByFailedSnapshot(s *scene) {
	s.unused()
	markDeleted(s.claim, volume.SnapshotProtection)
	fail(s.begunSnapshot(), "error 42")
}

func deletedInUse(s *scene) {
	ownBy(s.pod, "StatefulSet", "db")
	markDeleted(s.claim, volume.ClaimProtection)
}

const (
	holdingClaim    = "pvc/" + own + "/deleted-uid-old"
	replacesDeleted = "pvc: replaces a deleted claim"
	annDismissed    = volume.Prefix + "earlier-data-dismissed"
)

var deletedClaimCases = []testCase{
	{"a pod's claim is retained", "pod/next", "absent pvc: deleted and retained", stuck, func(s *scene) {
		s.unused()
		s.released(corev1.PersistentVolumeReclaimRetain)
		s.newPod("next", "", "data")
	}},
	{"deleted in use, and retained", "pvc/data", "pvc: deleted while in use", stuck, deletedInUse},
	{"deleted in use, with the policy Delete", "pvc/data", "pvc: deleted while in use", stuck, func(s *scene) {
		deletedInUse(s)
		s.eraseOnDeletion()
	}},
	{"deleted in use, with undelete", "pvc/data", "pvc: deleted while in use", stuck, func(s *scene) {
		deletedInUse(s)
		s.eraseOnDeletion()
		s.settings.Duties, s.claim.Finalizers = config.Duties, append(s.claim.Finalizers, holding.Finalizer)
	}},
	{"deleted under a bare pod, for a restricted user", "pvc/data", "pvc: deleted while in use", stuck, func(s *scene) {
		markDeleted(s.claim, volume.ClaimProtection)
		s.hide(facts.NeedStorage)
	}},
	{"a finished pod keeps a claim", "pvc/data", "pvc: kept by a finished pod", stuck, keptByFinishedPod},
	{"a finished pod keeps a claim whose data would be erased", "pvc/data", "pvc: kept by a finished pod", stuck,
		func(s *scene) { keptByFinishedPod(s); s.eraseOnDeletion() }},
	{"its pod is stopping", "pvc/data", "pvc: kept by a stopping pod", waits, func(s *scene) {
		deletedInUse(s)
		s.runContainer()
		s.pod.DeletionTimestamp = ago(time.Second)
	}},
	{"Moorage's finalizer, without Moorage", "pvc/data", "pvc: kept by Moorage", stuck, func(s *scene) {
		s.unused()
		s.eraseOnDeletion()
		s.settings = nil
		markDeleted(s.claim, holding.Finalizer)
	}},
	{"a failed snapshot keeps a claim", "pvc/data", "pvc: kept for a snapshot", stuck, keptByFailedSnapshot},
	{"a failed snapshot keeps a claim with the policy Delete", "pvc/data", "pvc: kept for a snapshot", stuck,
		func(s *scene) { keptByFailedSnapshot(s); s.eraseOnDeletion() }},
	{"a snapshot's finalizer is left", "pvc/data", "pvc: kept for a snapshot", stuck, func(s *scene) {
		s.unused()
		markDeleted(s.claim, volume.SnapshotProtection)
	}},
	{"a clone keeps a claim", "pvc/data", "pvc: kept for a clone", stuck, func(s *scene) {
		s.unused()
		s.clonedFrom("data")
		markDeleted(s.claim, volume.CloneProtection)
		s.claim.DeletionTimestamp = ago(2 * time.Hour)
	}},
	{"a backup tool's finalizer", "pvc/data", "pvc: kept by a finalizer", stuck, func(s *scene) {
		s.unused()
		markDeleted(s.claim, "backup.velero.io/protect")
	}},
	{"a move stopped at the claim's deletion", "pvc/data", "pvc: in an unfinished move", stuck, func(s *scene) {
		s.unused()
		s.beginMove()
		markDeleted(s.claim, moving.Finalizer)
	}},

	{"a holding claim", holdingClaim, "pvc: holding claim", isIdle, func(s *scene) { s.keep("gone", "old") }},
	{"a window that has ended", holdingClaim, "pv: kept for a deleted claim", stuck, func(s *scene) {
		held, _ := s.keep("gone", "old")
		held.CreationTimestamp = *ago(25 * time.Hour)
	}},
	{"a deleted holding claim, without Moorage", holdingClaim, "pv: kept for a deleted claim", stuck, func(s *scene) {
		held, _ := s.keep("gone", "old")
		s.settings, held.DeletionTimestamp = nil, ago(time.Hour)
	}},
	{"a holding claim has lost its volume", holdingClaim, "pvc: holding claim without a volume", stuck, func(s *scene) {
		_, pv := s.keep("gone", "old")
		s.remove(pv)
	}},
	{"a new claim replaces a deleted one", "pod/db-0", replacesDeleted, stuck, func(s *scene) {
		s.statefulSet(1)
		s.keep("data", "old")
	}},
	{"a new claim replaces a deleted one, under a bare pod", "pod/db-0", replacesDeleted, stuck, func(s *scene) {
		s.keep("data", "old")
	}},
	{"the earlier data is dismissed", "pvc/data", "pvc: bound", isFine, func(s *scene) {
		s.keep("data", "old")
		s.claim.Annotations[annDismissed] = "pv-other, pv-old"
	}},
	{"only one of two volumes is dismissed", "pod/db-0", replacesDeleted, stuck, func(s *scene) {
		s.deployment()
		ownBy(s.pod, "ReplicaSet", "web-1")
		s.keep("data", "old")
		held, _ := s.keep("data", "older")
		held.CreationTimestamp, s.claim.Annotations[annDismissed] = *ago(3 * time.Hour), "pv-older"
	}},
	{"a claim that is already restored", "pvc/data", "pvc: bound", isFine, func(s *scene) {
		_, empty := s.keep("data", "empty")
		empty.CreationTimestamp, s.pv.CreationTimestamp = *ago(3 * time.Hour), *ago(30 * 24 * time.Hour)
	}},

	{"a move stopped between two claims", "pvc/data", "absent pvc: in an unfinished move", stuck, func(s *scene) {
		s.unused()
		s.released(corev1.PersistentVolumeReclaimRetain)
		s.beginMove()
	}},
	{"an ephemeral claim's name is taken", "pod/app", "absent pvc: ephemeral name taken", stuck, func(s *scene) {
		s.ephemeralPod()
		s.pair("app-scratch", "vol-0e", zoneA)
	}},
	{"a quota refuses an ephemeral claim", "pod/app", "absent pvc: ephemeral claim refused (quota)", stuck,
		func(s *scene) { s.warn(s.ephemeralPod(), "FailedBinding", "exceeded quota: storage") }},
	{"no ephemeral claim", "pod/app", "absent pvc: ephemeral claim not created", stuck, func(s *scene) {
		s.ephemeralPod()
	}},
	{"a deleted claim", "pvc/gone", "absent pvc: deleted and kept", isIdle, func(s *scene) { s.keep("gone", "old") }},
	{"a pod names a deleted claim", "pod/app", "absent pvc: deleted and kept", stuck, func(s *scene) {
		s.keep("gone", "old")
		s.newPod("app", "", "gone")
	}},
	{"a pod before its claim, with a hostile name", "pod/early", "absent pvc: missing", stuck, func(s *scene) {
		s.newPod("early", "", "x\x1b[2J; rm")
	}},
}
