package attacher_test

import (
	"fmt"
	"path/filepath"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func (s *stage) waitAttachDuty(want float64) {
	s.t.Helper()
	s.Until(fmt.Sprint("the duty's metric to be ", want), func() bool {
		active, err := s.Moorage.Metric("moorage_duty_active", `duty="attach"`)
		return err == nil && active == want
	})
}

// leaseElsewhere has a stock attacher hold its Lease in another namespace than Moorage was told, as on OpenShift.
func leaseElsewhere(s *stage) {
	node, first, second := s.node("n"), s.disk("first"), s.disk("second")
	rival := s.lease()
	rival.Namespace = s.Namespace
	renew := func(at time.Time) {
		rival.Spec = coordinationv1.LeaseSpec{
			HolderIdentity: new(stockHolder), LeaseDurationSeconds: new(int32(3600)), RenewTime: new(metav1.NewMicroTime(at)),
		}
	}
	staysUntouched := func(d disk) {
		va := s.attachment(d, node)
		s.Consistently("Moorage to leave the attachment to stock", 2*time.Second, func() error {
			s.Get(va)
			if len(va.Finalizers) > 0 {
				return fmt.Errorf("it has the finalizers %q", va.Finalizers)
			}
			return nil
		})
	}

	// One that has run out holds nothing back.
	renew(time.Now().Add(-24 * time.Hour))
	s.Create(rival)
	s.running("before", node, s.disk("before"))

	s.Update(rival, func() { renew(time.Now()) })
	s.waitAttachDuty(0)
	pod := s.pod("first", node, first)
	staysUntouched(first)
	says := []string{
		fmt.Sprintf("in namespace %q", s.Namespace), "sidecarLeaseNamespace=" + s.Namespace, "ignoreOtherSidecarLeases",
	}
	bundle := filepath.Join(s.t.TempDir(), "bundle.zip")
	s.Command("bundle", bundle, "-A")
	for _, command := range [][]string{
		{"doctor"}, {"status", "-A"}, {"explain", "pod/first", "-n", s.Namespace}, {"status", "-A", "--bundle", bundle},
	} {
		s.Expect(s.Command(command...).ExitCode, command, says...)
	}
	s.Must(s.Moorage.Restart("--stuck-after=1s"))
	s.WaitEvent(pod, "Lease is held in another namespace", "moorage doctor")
	staysUntouched(first)
	s.Update(rival, func() { rival.Spec.HolderIdentity = new("") })
	s.WaitRunning(pod)

	// An operator who knows that the Lease is a tenant's can overrule it.
	s.Update(rival, func() { renew(time.Now()) })
	s.waitAttachDuty(0)
	s.Must(s.Moorage.Restart("--ignore-other-sidecar-leases"))
	s.running("second", node, second)
	s.Delete(rival)
}
