//go:build real

package corpus_test

import (
	"fmt"
	"maps"
	"path/filepath"
	"regexp"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/test/stock"
)

func countsOf(status diagnosis.Status) map[string]float64 {
	counts := map[string]float64{}
	for _, problem := range status.Stuck {
		counts[problem.Reason]++
	}
	return counts
}

// wholeCluster holds a bundle and the metric to status, with every state there at once.
func wholeCluster(s stage) {
	s.slowly("a bundle to tell what the cluster does", func() error {
		var live, offline diagnosis.Status
		path := filepath.Join(s.t.TempDir(), "bundle.zip")
		s.Command("bundle", "-A", path)
		s.run(&live, "status", "-A", patience)
		if result := s.run(&offline, "status", "-A", patience, "--bundle", path,
			"--kubeconfig=/nowhere"); !maps.Equal(countsOf(live), countsOf(offline)) {
			return fmt.Errorf("it has %v for %v %s", countsOf(offline), countsOf(live), result.Stderr)
		}
		return nil
	})
	if !s.moorage {
		return
	}
	s.slowly("the metric to count what status calls stuck", func() error {
		var status diagnosis.Status
		s.run(&status, "status", "-A", patience)
		counted := map[string]float64{}
		for reason := range countsOf(status) {
			counted[reason], _ = s.Moorage.Metric("moorage_stuck", fmt.Sprintf("reason=%q", reason))
		}
		if all, _ := s.Moorage.Metric("moorage_stuck"); !maps.Equal(counted, countsOf(status)) ||
			int(all) != len(status.Stuck) {
			return fmt.Errorf("it has %v of %v in all, for %v", counted, all, countsOf(status))
		}
		return nil
	})
}

// nobodyHasTheDuty follows a rollback to values without the duty, or the end of the stock sidecar.
func nobodyHasTheDuty(s stage, stack *stock.Stack) {
	if s.moorage {
		s.Must(s.Moorage.Stop())
		s.Must(s.Moorage.Start("--duties=bind,recycle,attach"))
		s.Until("the metric", func() bool {
			count, _ := s.Moorage.Metric("moorage_stuck", `reason="NobodyHasDuty"`)
			return count == 1
		})
	} else {
		stack.Kill(stock.Provisioner)
		held := &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "ebs-csi-aws-com"},
		}
		s.Update(held, func() { held.Spec.LeaseDurationSeconds = new(int32(1)) }) // It need not take its time to run out.
	}
	s.check("pvc/"+s.claim("data", s.class(), selected(s.node)).Name,
		state{verdict: diagnosis.Stuck, reason: "NobodyHasDuty", says: "the duty provision"})
	if said := s.Command("status").Stdout; !regexp.MustCompile(`Duty provision: +nobody`).MatchString(said) {
		s.t.Errorf("status says:\n%s", said)
	}
	if result := s.Command("doctor"); result.ExitCode != 2 ||
		!result.Says("nobody has the duty provision") {
		s.t.Errorf("doctor says: %+v", result)
	}
}
