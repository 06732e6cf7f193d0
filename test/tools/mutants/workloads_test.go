package mutants_test

import (
	"testing"
)

// simulatedOnWorkloads has the guards of undelete and move that the simulation tests. Each mutant must be caught
// within 3,000 workload histories.
var simulatedOnWorkloads = []mutant{
	{"rebind: names are freed before the reservation", "reconciler/rebind/next.go", "g.forEach(g.reserveTarget),", "",
		by{sim}},
	{"rebind: no barrier between replicas", "reconciler/rebind/operation/run.go",
		"case j.allWaitFor(rebind.AwaitsWorkload):",
		"case slices.ContainsFunc(j.tasks, func(t *task) bool { return t.waitsFor.Code == rebind.AwaitsWorkload }):",
		by{sim}},
	{"rebind: no finalizer before the deletion", "reconciler/rebind/hold.go",
		"{ controllerutil.AddFinalizer(claim, moving.Finalizer) })", "{})", by{sim}},
	// Two guards keep this order, so the mutant takes both out.
	{"rebind: the last snapshot before the pods stop", "reconciler/rebind/next.go", "g.stopPodsOnOtherData,",
		`g.forEach(func(m *member) engine.Step {
			if !m.copies() {
				return done
			}
			clear(g.users)
			return inOrder(g.awaitStage(Deliver, AwaitsWorkload), func() engine.Step { return g.copyVolume(m) })
		}), g.stopPodsOnOtherData,`, by{sim}},
	{"rebind: the policy is restored before the claim is protected", "reconciler/rebind/finish.go",
		"g.protect(m, claim)", "", by{sim}},
	{"rebind: a move does not wait for Ready", "reconciler/rebind/finish.go", "len(pods)-len(unready) >= max(",
		"len(pods) >= max(", by{sim}},
	{"rebind: a run that was taken over goes on", "reconciler/rebind/gather.go", "record.Run != g.Run", "false", by{sim}},
	{"rebind: no volume is set to Retain", "internal/volume/recycle.go",
		"pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain", "", by{sim}},
	{"rebind: an undo leaves its unused copy", "reconciler/rebind/next.go", "g.forEach(g.discardUnused),", "", by{sim}},
}

func TestWorkloadMutants(t *testing.T) {
	checker := newTypeChecker(t)
	for _, m := range simulatedOnWorkloads {
		t.Run(m.name, func(t *testing.T) {
			checker.check(t, m)
			if !*kill {
				return
			}
			args := []string{"-run", "TestWorkloadHistories", "-histories", "3000", "-tail", "0"}
			if found, caught := run(t, m.overlay(t), sim, args); !caught {
				t.Errorf("not caught by the workload histories:\n%s", found)
			}
		})
	}
}
