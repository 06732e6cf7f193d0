package extender

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	pt "moorage.dev/moorage/internal/placement/placementtest"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/reconcile"
	"moorage.dev/moorage/internal/state"
)

func (r *rig) wantWake(pod *corev1.Pod, live state.Live, want reconcile.Verb) reconcile.Step {
	r.t.Helper()
	step := decideWake(r.gatherWake(state.RefOf(pod), reconcile.Pass{Live: live}), r.clock)
	if step.Verb != want {
		r.t.Fatalf("got %s (%s), want %s", step, step.Why.Message, want)
	}
	return step
}

// crowded fills a1's one slot with a disk that is detaching, and leaves a2 none.
func crowded() pt.Objects {
	return pt.Objects{pt.CSINode("a1", 1), pt.CSINode("a2", 0), pt.Deleted(pt.Attached("x", "a1"))}
}

func TestARefusedPodIsWokenOncePerRefusal(t *testing.T) {
	pod := pt.Pod("app", "data")
	r := newRig(t, pt.Objects{pod})
	for range 2 {
		r.clock = r.clock.Add(time.Second)
		r.put(crowded()...)
		r.wantPassing(pod)
		r.wantWake(pod, nil, reconcile.VerbWait)
		r.put(pt.Node("a3", pt.ZoneA, 2)...) // The scheduler did not offer this one, and sees it for itself.
		r.wantWake(pod, nil, reconcile.VerbWait)

		r.put(pt.CSINode("a1", 2))
		r.put(r.wantWake(pod, nil, reconcile.VerbPatch).New)
		r.wantWake(pod, nil, reconcile.VerbDone)
	}
	if left := r.waiting.all(); len(left) > 0 {
		t.Errorf("still waiting: %v", left)
	}
}

func TestAPodThatDoesNotExistIsForgotten(t *testing.T) {
	pod := pt.Pod("app", "data")
	r := newRig(t, crowded())
	r.wantPassing(pod)
	r.wantWake(pod, nil, reconcile.VerbRead)
	r.wantWake(pod, state.Live{state.RefOf(pod): ""}, reconcile.VerbDone)
	r.wantWake(pod, nil, reconcile.VerbDone)
}

func TestPodsRefusedBeforeARestartAreWoken(t *testing.T) {
	unschedulable := func(name, message string) *corev1.Pod {
		return pt.With(pt.Pod(name, "data"), func(p *corev1.Pod) {
			p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: message}}
		})
	}
	ours, others := unschedulable("ours", "2 node(s) are full"+signature+"."), unschedulable("others", "3 Insufficient cpu.")
	r := newRig(t, pt.Objects{ours, others})
	r.wantWake(ours, nil, reconcile.VerbPatch)
	r.wantWake(others, nil, reconcile.VerbDone)
}

func TestPodsAreToldOfTheirZones(t *testing.T) {
	pinned := pt.With(pt.Pod("pinned", "data"), func(p *corev1.Pod) { p.Spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: pt.ZoneB} })
	for pod, want := range map[*corev1.Pod]reason.Code{
		pt.Pod("split", "data", "logs"):          reason.ZonesConflict,
		pinned:                                   reason.ZoneExcluded,
		pt.Pod("fine", "data"):                   reason.Settled,
		pt.PodOn("a1", "placed", "data", "logs"): reason.Settled,
	} {
		r := newRig(t, pt.Bound(pt.Volume("logs", pt.ZoneB)), pt.Objects{pod})
		step := decideZoneConflict(r.gatherZoneConflict(state.RefOf(pod), reconcile.Pass{}), r.clock)
		if step.Why.Code != want || (len(step.Events) > 0) != want.Trouble {
			t.Errorf("%s: got %+v", pod.Name, step)
		}
	}
}
