package diagnose

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/drift"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/savedclaim"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

func drifted(s *scene) {
	text, _ := drift.New(
		[]drift.Finding{{
			Kind: drift.Vanished, Disk: disk.CloudID(), Volume: s.pv.Name, Since: ago(3 * time.Hour).Time,
			Message: "the cloud no longer lists disk vol-0a1b2c3d",
			Fix:     "If the disk was deleted, restore a snapshot of it into a new claim",
		}},
		[]drift.Orphan{{Disk: "vol-0fff", Name: "pvc-1234", Zone: zoneB, SizeGiB: 100, Created: ago(72 * time.Hour).Time}},
	).Encode()
	s.add(&corev1.ConfigMap{ObjectMeta: meta(own, drift.ConfigMapName), Data: map[string]string{drift.Key: text}})
}

func toRecycle(s *scene) { s.unused(); s.released(corev1.PersistentVolumeReclaimRecycle) }

func toDelete(s *scene) { s.unused(); s.released(corev1.PersistentVolumeReclaimDelete) }

func retained(s *scene) { s.unused(); s.released(corev1.PersistentVolumeReclaimRetain) }

func (s *scene) probe() *corev1.PersistentVolume {
	probe := &corev1.PersistentVolume{ObjectMeta: meta("", volume.ProbeName)}
	probe.Status.Phase = corev1.VolumePending
	s.add(probe)
	return probe
}

const pvData, recyclerDecides, attacherFinalizer = "pv/pv-data", "pv: recycler's decision", "external-attacher/ebs"

var volumeCases = []testCase{
	{"a volume in use", pvData, "pv: bound", isFine, func(*scene) {}},
	{"a free volume", "pv/pv-free", "pv: available", isIdle, func(s *scene) { s.freeVolume("free", "5Gi") }},
	{"the probe", "pv/" + volume.ProbeName, "pv: Moorage's probe", isIdle, func(s *scene) { s.probe() }},
	{"stock's binder still runs", "pv/" + volume.ProbeName, "pv: Moorage's probe", stuck, func(s *scene) {
		s.warn(s.probe(), reason.StockActive.Name, "kube-controller-manager still binds volumes")
	}},
	{"drift", "pod/db-0", "pv: drift", stuck, drifted},
	{"a move is copying", pvData, "pv: in an unfinished move", waits, (*scene).beginMove},
	{"a damaged record of a move", pvData, "pv: in an unfinished move", stuck, func(s *scene) {
		s.pv.Annotations[moving.AnnMove] = "{"
	}},
	{"a pause holds a deletion", pvData, "pv: paused", waits, func(s *scene) {
		toDelete(s)
		s.pause()
		s.warn(s.pv, reason.Paused.Name, "Moorage is paused, and does not delete the disk")
	}},
	{"a damaged holding claim", "pv/pv-old", "pv: kept for a deleted claim", stuck, func(s *scene) {
		held, _ := s.keep("gone", "old")
		held.Annotations = nil
	}},

	{"stock's recycler does not finish", pvData, "pv: stock recycles", stuck, func(s *scene) {
		toRecycle(s)
		s.settings = nil
	}},
	{"stock's recycler has failed", pvData, "pv: stock recycles", stuck, func(s *scene) {
		toRecycle(s)
		s.settings, s.pv.Status.Phase, s.pv.Status.Message = nil, corev1.VolumeFailed, "No recycler plugin found"
	}},
	{"the duty recycle is off", pvData, "pv: nobody recycles", stuck, func(s *scene) {
		toRecycle(s)
		s.settings.Duties = []config.Duty{config.Undelete}
	}},
	{"a claim waits for a recycling that nobody does", "pvc/data", recyclerDecides, stuck, func(s *scene) {
		toRecycle(s)
		s.newClaim("data")
		clear(s.leases)
	}},
	{"a pod still uses the volume", pvData, recyclerDecides, stuck, func(s *scene) {
		s.released(corev1.PersistentVolumeReclaimRecycle)
	}},
	{"a scrub failed", pvData, recyclerDecides, stuck, func(s *scene) {
		toRecycle(s)
		s.pv.Annotations = map[string]string{
			volume.Prefix + "recycle-failures": "3",
			volume.Prefix + "recycle-error":    `cannot remove "/volume/.snapshot": read-only file system`,
			volume.Prefix + "recycle-after":    now.Add(time.Minute).Format(time.RFC3339),
		}
	}},
	{"a hostPath with no node", pvData, recyclerDecides, stuck, func(s *scene) {
		toRecycle(s)
		s.pv.Labels = nil
		s.pv.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{
			HostPath: &corev1.HostPathVolumeSource{Path: "/srv/data"},
		}
	}},
	{"a pod keeps a volume from deletion", pvData, "pv: still used", stuck, func(s *scene) {
		s.released(corev1.PersistentVolumeReclaimDelete)
	}},
	{"an exported volume, beside stock", pvData, "pv: deletion pending", stuck, func(s *scene) {
		exportedAndApplied(s)
		s.settings.Mode, s.settings.Duties = config.Beside, append(s.settings.Duties, config.Provision)
		s.pv.Status.Phase, s.pv.Status.LastPhaseTransitionTime = corev1.VolumeReleased, ago(time.Hour)
		s.hold("kube-system", "ebs-csi-aws-com", "moorage-0")
	}},
	{"no deleter", pvData, "pv: nobody can delete it", stuck, func(s *scene) {
		toDelete(s)
		s.pv.Status.Phase, s.pv.Status.Message = corev1.VolumeFailed, "no deletable volume plugin matched"
	}},
	{"the deletion fails", pvData, "pv: deletion fails", stuck, func(s *scene) {
		toDelete(s)
		s.warn(s.pv, reason.VolumeFailedDelete.Name, "error 42")
	}},
	{"no provisioner deletes it", pvData, "pv: deletion pending", stuck, toDelete},

	{"a bound volume was deleted", pvData, "pv: deleted while bound", stuck, func(s *scene) {
		s.eraseOnDeletion()
		markDeleted(s.pv, "kubernetes.io/pv-protection")
	}},
	{"an attacher's finalizer", pvData, "pv: attacher's finalizer left", stuck, func(s *scene) {
		retained(s)
		markDeleted(s.pv, attacherFinalizer)
	}},
	{"an attacher's finalizer, and an attachment", pvData, "pv: kept by a finalizer", stuck, func(s *scene) {
		retained(s)
		markDeleted(s.pv, attacherFinalizer)
		s.add(s.va)
		s.va.DeletionTimestamp = ago(time.Second)
	}},
	{"left by a move", pvData, "pv: left by a move", isIdle, func(s *scene) {
		retained(s)
		claim, successor := s.pair("successor", "vol-0e", zoneA)
		moving.Left{
			Owner: moving.Owner{Claim: savedclaim.Claim{Namespace: "shop", Name: "data"}}, Cause: moving.Move,
			Successor: successor.Name, SuccessorClaim: claim.UID, LastClaim: s.claim.UID,
		}.Write(s.pv)
	}},
	{"a Released volume", pvData, "pv: retained", isIdle, retained},
	{"a Released volume whose claim has another", pvData, "pv: retained", isIdle, func(s *scene) {
		retained(s)
		claim, pv := s.pair("empty", "vol-0e", zoneA)
		claim.Name, pv.Spec.ClaimRef.Name = "data", "data"
	}},
	{"the claim cannot be read", "pv/pv-old", "pv: claim unknown", isFine, func(s *scene) {
		s.keep("gone", "old")
		s.hide(facts.NeedDeletedClaims)
	}},
	{"the binder does not release it", pvData, "pv: binder's decision", stuck, func(s *scene) {
		s.unused()
		s.remove(s.claim)
	}},
}
