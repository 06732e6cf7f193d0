package diagnose

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/savedclaim"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

func TestMovesAreExplained(t *testing.T) {
	owner := moving.Owner{Claim: savedclaim.Claim{Namespace: "shop", Name: "data"}}
	unfinished := func(kind moving.Kind, role moving.Role) func(*scene) {
		return func(s *scene) {
			moving.Record{Kind: kind, Role: role, ID: "id", From: owner, Began: *ago(0)}.Write(s.pv)
		}
	}
	leftBy := func(cause moving.Kind) func(*scene) {
		return func(s *scene) {
			s.unused()
			s.released(corev1.PersistentVolumeReclaimRetain)
			claim, successor := s.pair("successor", "vol-0e", zoneA)
			moving.Left{
				Owner: owner, Cause: cause, Successor: successor.Name, SuccessorClaim: claim.UID, LastClaim: s.claim.UID,
			}.Write(s.pv)
		}
	}
	pv, pod := diagnosis.Object{Kind: diagnosis.Volume, Name: "pv-data"},
		diagnosis.Object{Kind: diagnosis.Pod, Namespace: "shop", Name: "app"}
	for name, c := range map[string]struct {
		set         func(*scene)
		subject     diagnosis.Object
		says, omits string
	}{
		"an undelete":        {unfinished(moving.Undelete, moving.Gives), pv, `an undelete of claim "shop/data"`, "kept"},
		"a displaced volume": {unfinished(moving.Undelete, moving.Displaced), pv, "another volume", "has begun"},
		"an undone undelete": {unfinished(moving.Undo, moving.StaysDeleted), pv, "for the deleted claim again", "has begun"},
		"left by a move":     {leftBy(moving.Move), pv, "moorage move pvc/data -n shop --undo", "before an undo"},
		"left by an undo":    {leftBy(moving.Undo), pv, "before an undo", "--undo"},
		"two claims in the wrong zone": {func(s *scene) {
			s.unused()
			s.pair("logs", "vol-0e", zoneA)
			s.newPod("app", "", "data", "logs").Spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: zoneB}
		}, pod, "moorage move pvc/data pvc/logs -n shop --to-zone us-east-1b\n", "&&"},
	} {
		s := newScene()
		c.set(s)
		report, err := s.world(t).Explain(c.subject)
		text := report.Text(terminal.Style{Width: 1000})
		if err != nil || !strings.Contains(text, c.says) || strings.Contains(text, c.omits) {
			t.Errorf("%s: want %q and not %q, got (%v):\n%s", name, c.says, c.omits, err, text)
		}
	}
}

func TestNoMoveIsOfferedThatWouldBeRefused(t *testing.T) {
	for name, c := range map[string]struct {
		set     func(*scene)
		offered bool
	}{
		"nothing is in the way": {func(*scene) {}, true},
		"the class excludes the zone": {func(s *scene) {
			s.class.AllowedTopologies = []corev1.TopologySelectorTerm{{
				MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{
					{Key: corev1.LabelTopologyZone, Values: []string{zoneA}},
				},
			}}
		}, false},
		"an in-tree volume": {func(s *scene) {
			s.pv.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{
				AWSElasticBlockStore: &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: disk.Handle},
			}
		}, false},
	} {
		s := newScene()
		pod := s.stranded()
		c.set(s)
		report, err := s.world(t).Explain(diagnosis.ObjectOf(diagnosis.Pod, pod))
		if err != nil || strings.Contains(report.Verdict.Action, "moorage move") != c.offered {
			t.Errorf("%s: %+v, %v", name, report.Verdict, err)
		}
	}
}
