package extender

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	"moorage.dev/moorage/internal/cache"
	pt "moorage.dev/moorage/internal/placement/placementtest"
)

// madeUp posts a filter request for a pod that the API server does not have in this form.
func (r *rig) madeUp(pod *corev1.Pod, nodes ...string) string {
	return r.post(verbFilter, encode(r.t, extenderv1.ExtenderArgs{Pod: pod, NodeNames: &nodes})).Body.String()
}

func TestAMadeUpPodLearnsNoPodsName(t *testing.T) {
	r := newRig(t, tenant("a1", "x"), pt.Objects{pt.PodOn("a2", "payroll-db", "data")})
	if reply := r.madeUp(pt.Pod("guess", "data"), everyNode...); strings.Contains(reply, "payroll-db") {
		t.Errorf("the reply is %s", reply)
	}
	if why := r.wantPassing(pt.Pod("real", "data"), "a2").FailedAndUnresolvableNodes["a1"]; !strings.Contains(why,
		"payroll-db") {
		t.Errorf("a real pod is told %q", why)
	}
}

func TestAMadeUpPodHoldsNoOtherBack(t *testing.T) {
	r := newRig(t, pt.Objects{pt.Pod("diskless")})
	r.madeUp(pt.Pod("guess", "data"), everyNode...)
	r.madeUp(pt.Pod("diskless", "data"), everyNode...)
	r.wantPassing(pt.Pod("real", "data"), "a1", "a2")
}

func TestAMadeUpPodDoesNotEndAnothersWait(t *testing.T) {
	r, pod := newRig(t), pt.Pod("app", "data")
	r.put(pod)
	r.madeUp(pod, "b1")
	before := r.waiting.get(cache.RefOf(pod))

	guess := pt.Pod("app", "data")
	guess.UID = "guessed"
	r.madeUp(guess, "b1")
	victims := map[string]*extenderv1.MetaVictims{"b1": {}}
	r.post(verbPreempt, encode(t, extenderv1.ExtenderPreemptionArgs{Pod: guess, NodeNameToMetaVictims: victims}))
	if after := r.waiting.get(cache.RefOf(pod)); before == nil || after != before {
		t.Errorf("the pod's wait %+v became %+v", before, after)
	}
}
