package safeguard

import (
	"context"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/pause"
	"moorage.dev/moorage/reconciler/duty"
)

func TestARestoreHoldsOnlyTheStepsThatErase(t *testing.T) {
	stored := pause.NewAfterRestore("own", time.Now())
	stored.UID, stored.ResourceVersion = "pause", "1"
	stored.CreationTimestamp = metav1.NewTime(time.Now().Add(-time.Minute))
	for name, test := range map[string]struct {
		cluster *cache.Cluster
		live    cache.Live
		restore error
	}{
		"once the pause is stored": {cache.New(stored), cache.Live{cache.RefOf(stored): stored.UID}, nil},
		"before that":              {cache.New(), cache.Live{cache.RefOf(stored): ""}, errRestored},
	} {
		g := &gate{cluster: test.cluster, namespace: "own", held: newHeldSteps()}
		g.checkRestore = func(context.Context) error { return test.restore }
		for harm, goesOn := range map[engine.Harm]bool{
			duty.DeletesDisk: false, duty.StartsScrub: false, duty.DropsDiskRecord: false, duty.EndsUndeleteWindow: false,
			duty.ForcesDetach: true, duty.DeletesPod: true, duty.StopsMachine: true,
		} {
			step := engine.Delete(&corev1.Pod{}, reason.Reason{}).Destructive(harm)
			got, err := g.Admit(t.Context(), engine.Proposal{Step: step, Live: test.live})
			if (err == nil && got.Verb == step.Verb) != goesOn {
				t.Errorf("%s, %s becomes %q with the error %v", name, harm, got, err)
			}
		}
	}
}
