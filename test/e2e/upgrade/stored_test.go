package upgrade_test

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/test/framework/bed"
)

// stored is what the last release has written: a holding claim, a move's record, the history and a pause.
type stored struct {
	*bed.Bed
	old                 build
	kept, moved, purged *corev1.PersistentVolume
}

func storeRecords(b *bed.Bed, old build) *stored {
	s, class := &stored{Bed: b, old: old}, b.Class("kept")
	b.Create(class)
	provision := func(name string) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
		claim := b.Claim(name, "1Gi", class.Name)
		b.Create(claim)
		pv := b.WaitBound(claim)
		b.WaitFor(claim, "undelete's finalizer",
			func() bool { return strings.Contains(strings.Join(claim.Finalizers, " "), "undelete") })
		return claim, pv
	}
	var kept, purged *corev1.PersistentVolumeClaim
	kept, s.kept = provision("kept")
	purged, s.purged = provision("purged")
	_, s.moved = provision("moved")
	b.Delete(kept, purged)
	b.WaitGone(kept, purged)

	s.runOld("move", "pvc/moved", "-n", b.Namespace, "--to", b.Namespace+"/renamed")
	s.runOld("purge", "pvc/purged", "-n", b.Namespace)
	b.Until("the history to have the disk's deletion", func() bool {
		return strings.Contains(s.runOld("history"), s.purged.Spec.CSI.VolumeHandle)
	})
	return s
}

func (s *stored) runOld(args ...string) string {
	s.T().Helper()
	result := s.CommandOf(s.old.binary, args...)
	if result.ExitCode != 0 {
		s.T().Fatalf("the last release's moorage %q: %+v", args, result)
	}
	return result.Stdout
}

// pause comes last, because it would hold back the work that is to be left half done.
func (s *stored) pause() { s.runOld("pause", "--for", "2h") }

// open uses each record with this build.
func (s *stored) open() {
	s.Expect(0, []string{"history"}, s.purged.Spec.CSI.VolumeHandle)
	if status := s.Command("status", "-A"); !strings.Contains(strings.ToLower(status.Stdout), "paused") {
		s.T().Errorf("status does not show the pause: %+v", status)
	}
	s.Expect(0, []string{"resume"})

	s.Expect(0, []string{"undelete", "pvc/kept", "-n", s.Namespace})
	s.Expect(0, []string{"move", "pvc/renamed", "-n", s.Namespace, "--undo"})
	for name, want := range map[string]*corev1.PersistentVolume{"kept": s.kept, "moved": s.moved} {
		if got := s.WaitBound(s.Claim(name, "1Gi", "")); got.Name != want.Name {
			s.T().Errorf("claim %q has volume %q, want %q", name, got.Name, want.Name)
		}
	}
}
