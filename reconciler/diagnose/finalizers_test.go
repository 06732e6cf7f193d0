package diagnose

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

func TestAClaimThatMooragesFinalizerKeeps(t *testing.T) {
	const (
		retain = `kubectl patch pv/pv-data --type=merge -p '{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}' && `
		remove = `kubectl patch pvc/data -n shop -p '{"metadata":{"uid":"uid-data",` +
			`"$deleteFromPrimitiveList/finalizers":["moorage.dev/undelete"]}}'`
	)
	justNow := func(s *scene) { s.claim.DeletionTimestamp = ago(time.Second) }
	for name, c := range map[string]struct {
		set              func(*scene)
		limited          bool
		state            diagnosis.State
		says             string
		next, lastResort string
	}{
		"Moorage is at work": {set: justNow, state: waits, says: "has not yet passed the volume"},
		"Moorage is not installed": {
			set: func(s *scene) { justNow(s); s.settings = nil }, state: stuck, says: "not installed",
			next: retain + remove, lastResort: remove,
		},
		"only its settings were restored": {
			set: func(s *scene) { clear(s.leases) }, state: stuck, says: "not running",
			next: retain + remove, lastResort: remove,
		},
		"the duty is off": {
			set: func(s *scene) { s.settings.Duties = nil }, state: stuck, says: "without the duty undelete",
			next: retain + remove, lastResort: remove,
		},
		"a quota refuses the holding claim": {
			set: func(s *scene) { s.warn(s.claim, "WriteRefused", "exceeded quota") }, state: stuck, says: "exceeded quota",
			next: retain + remove, lastResort: remove,
		},
		"the volume is retained": {
			set: func(s *scene) { volume.Retain(s.pv) }, state: stuck, says: "has the policy Retain", next: remove,
		},
		"the volume is another claim's": {
			set: func(s *scene) {
				other, otherVolume := s.pair("other", "vol-0e", zoneA)
				s.remove(otherVolume)
				other.Spec.VolumeName = s.pv.Name
				volume.PointAt(s.pv, other)
			}, state: stuck, says: "has no volume", next: remove,
		},
		"the volume cannot be read": {
			set: func(s *scene) { s.remove(s.pv) }, limited: true, state: stuck, says: "cluster administrator",
			lastResort: remove,
		},
	} {
		s := newScene()
		s.unused()
		s.settings.Duties = []config.Duty{config.Undelete}
		s.pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
		s.claim.DeletionTimestamp, s.claim.Finalizers = ago(time.Hour), []string{holding.Finalizer}
		c.set(s)
		w := s.world(t)
		w.Limited = c.limited
		if f := w.check.Claim(s.claim, diagnosis.Finding{}); f.State != c.state ||
			!strings.Contains(f.Cause+f.CloudError+f.Action, c.says) ||
			!strings.Contains(f.Cause, holding.Finalizer) || f.Next != c.next || f.LastResort != c.lastResort {
			t.Errorf("%s: %+v", name, f)
		}
	}
}

// Removing the finalizer of a move that is under way frees the claim's name for an empty claim.
func TestAnUnfinishedMoveIsFinishedFirst(t *testing.T) {
	s := newScene()
	s.unused()
	s.claim.DeletionTimestamp, s.claim.Finalizers = ago(time.Hour), []string{moving.Finalizer}
	record := moving.Record{Kind: moving.Move, ID: "1", Began: *ago(time.Hour)}
	record.From.Claim.Namespace, record.From.Claim.Name = s.claim.Namespace, s.claim.Name
	record.Write(s.pv)
	if f := s.world(t).check.Claim(s.claim, diagnosis.Finding{}); f.Next != record.Command() ||
		!strings.Contains(f.LastResort, moving.Finalizer) || !strings.Contains(f.Risk, "empty claim") {
		t.Errorf("%+v", f)
	}
}
