package recycle

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
)

func (v *tenancy) release(exitCode int, text string, flags ...string) {
	v.T().Helper()
	result := v.Command(append([]string{"release", "pv/" + v.pv.Name}, flags...)...)
	if result.ExitCode != exitCode || !strings.Contains(result.Stdout+result.Stderr, text) {
		v.T().Fatalf("moorage release %q gave %+v, want exit code %d and %q", flags, result, exitCode, text)
	}
}

func handBack(s stage) {
	v := s.occupy(s.share("share"))
	v.release(1, "not Released")
	v.leave()
	stranger, again := s.Claim("stranger", "1Gi", s.Namespace), s.Claim(v.claim.Name, "1Gi", s.Namespace)
	s.Create(stranger, again)
	v.expectRetained()

	v.release(0, "dry run", "--dry-run")
	v.expectRetained()

	v.release(0, s.Namespace+"/"+again.Name)
	if pv := s.WaitBound(again); pv.UID != v.pv.UID {
		s.T().Fatalf("the claim got volume %s", pv.Name)
	}
	v.expectData()
}

func handBackInUse(s stage) {
	v := s.occupy(s.share("share"))
	pod := v.startPod("user")
	v.leaveByForce()
	s.WaitVolume(v.pv, corev1.VolumeReleased)
	v.release(1, s.Namespace+"/user", "--to-any")
	v.expectRetained()

	s.Delete(pod)
	s.WaitGone(pod)
	v.release(0, "any claim", "--to-any")
	s.WaitVolume(v.pv, corev1.VolumeAvailable)
	anybody := s.Claim("anybody", "1Gi", s.Namespace)
	s.Create(anybody)
	s.WaitBound(anybody)
	v.expectData()
}

func handOver(s stage) {
	v := s.occupy(s.share("share"))
	v.leave()
	s.WaitVolume(v.pv, corev1.VolumeReleased)
	s.Create(s.Claim("large", "2Gi", s.Namespace))
	v.release(1, "too small", "--to", s.Namespace+"/large")

	v.release(0, "does not exist yet", "--to", "restored", "-n", s.Namespace)
	restored := s.Claim("restored", "1Gi", s.Namespace)
	s.Create(restored)
	s.WaitBound(restored)
	v.expectData()
}
