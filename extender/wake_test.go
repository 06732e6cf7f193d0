package extender

import (
	"fmt"
	"slices"
	"testing"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	pt "moorage.dev/moorage/internal/placement/placementtest"
	"moorage.dev/moorage/internal/reason"
)

func (r *rig) wantWake(pod *corev1.Pod, live cache.Live, want engine.Verb) engine.Step {
	r.t.Helper()
	step := decideWake(r.gatherWake(cache.RefOf(pod), engine.Pass{Live: live}), r.clock)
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
		r.wantWake(pod, nil, engine.VerbWait)
		r.put(pt.Node("a3", pt.ZoneA, 2)...) // The scheduler did not offer this one, and sees it for itself.
		r.wantWake(pod, nil, engine.VerbWait)

		r.put(pt.CSINode("a1", 2))
		r.put(r.wantWake(pod, nil, engine.VerbPatch).New)
		r.wantWake(pod, nil, engine.VerbDone)
	}
	if left := r.waiting.all(); len(left) > 0 {
		t.Errorf("still waiting: %v", left)
	}
}

func TestAPodThatDoesNotExistIsForgotten(t *testing.T) {
	pod := pt.Pod("app", "data")
	r := newRig(t, crowded())
	r.waiting.addRefusal(pod, everyNode, r.clock)
	r.wantWake(pod, nil, engine.VerbRead)
	r.wantWake(pod, cache.Live{cache.RefOf(pod): ""}, engine.VerbDone)
	r.wantWake(pod, nil, engine.VerbDone)
}

func TestPodsRefusedBeforeARestartAreWoken(t *testing.T) {
	unschedulable := func(name, message string) *corev1.Pod {
		return pt.With(pt.Pod(name, "data"), func(p *corev1.Pod) {
			p.Status.Conditions = []corev1.PodCondition{
				{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: message},
			}
		})
	}
	ours := unschedulable("ours", "2 node(s) are full"+refusalSuffix+".")
	others := unschedulable("others", "3 Insufficient cpu.")
	r := newRig(t, pt.Objects{ours, others})
	r.wantWake(ours, nil, engine.VerbPatch)
	r.wantWake(others, nil, engine.VerbDone)
}

func TestPodsAreToldOfTheirZones(t *testing.T) {
	pinned := pt.With(pt.Pod("pinned", "data"),
		func(p *corev1.Pod) { p.Spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: pt.ZoneB} })
	for pod, want := range map[*corev1.Pod]reason.Code{
		pt.Pod("split", "data", "logs"):          reason.ZonesConflict,
		pinned:                                   reason.ZoneExcluded,
		pt.Pod("fine", "data"):                   reason.Settled,
		pt.PodOn("a1", "placed", "data", "logs"): reason.Settled,
	} {
		r := newRig(t, pt.Bound(pt.Volume("logs", pt.ZoneB)), pt.Objects{pod})
		step := decideZoneConflict(r.gatherZoneConflict(cache.RefOf(pod), engine.Pass{}), r.clock)
		if step.Why.Code != want || (len(step.Events) > 0) != want.Trouble {
			t.Errorf("%s: got %+v", pod.Name, step)
		}
	}
}

func TestOneNamespacesManyPodsDoNotDelayAnothers(t *testing.T) {
	quiet := cache.Ref{Namespace: "quiet", Name: "app"}
	waiting := map[cache.Ref]*waiter{quiet: {nodes: make([]unique.Handle[string], 1000)}}
	for i := range 500 {
		waiting[cache.Ref{Namespace: "busy", Name: fmt.Sprint(i)}] = waiting[quiet]
	}
	var pacer recheckPacer
	now := time.Now()
	if due, _ := pacer.duePods(waiting, now); len(due) != len(waiting) {
		t.Errorf("the first look covers %d pods", len(due))
	}
	pacer.changed = now.Add(minRecheckInterval)
	if due, _ := pacer.duePods(waiting, pacer.changed); !slices.Equal(due, []cache.Ref{quiet}) {
		t.Errorf("after a change, the next look covers %d pods", len(due))
	}
	if due, _ := pacer.duePods(waiting, now.Add(time.Minute)); len(due) != len(waiting) {
		t.Errorf("a minute later, the look covers %d pods", len(due))
	}
}
