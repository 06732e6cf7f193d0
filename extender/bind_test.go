package extender

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"moorage.dev/moorage/internal/cloud"
	pt "moorage.dev/moorage/internal/placement/placementtest"
)

func TestABurstNeverOverfillsANode(t *testing.T) {
	r := newRig(t)
	var burst sync.WaitGroup
	for i := range 20 {
		pod := pt.Pod(fmt.Sprint("p", i), fmt.Sprint("d", i))
		r.put(append(pt.Bound(pt.Volume(fmt.Sprint("d", i))), pod)...)
		burst.Go(func() { r.bindTo("a1", pod) })
	}
	burst.Wait()
	if len(r.bound) != 2 {
		t.Errorf("a node with two slots got %v", r.bound)
	}
	r.wantPassing(pt.Pod("app", "data"), "a2")
}

func TestABurstNeverSplitsSharers(t *testing.T) {
	r := newRig(t)
	var burst sync.WaitGroup
	for i := range 20 {
		pod := pt.Pod(fmt.Sprint("p", i), "data")
		r.put(pod)
		burst.Go(func() { r.bindTo(everyNode[i%2], pod) })
	}
	burst.Wait()
	if nodes := slices.Compact(slices.Sorted(maps.Values(r.bound))); len(nodes) != 1 || len(r.bound) != 10 {
		t.Errorf("got %v", r.bound)
	}
}

func TestReservationEnds(t *testing.T) {
	first, second := pt.Pod("first", "data"), pt.Pod("second", "data")
	for name, test := range map[string]struct {
		bindErr error
		then    func(*rig)
		held    bool
	}{
		"not with time, once bound": {then: func(r *rig) { r.clock = r.clock.Add(2 * unclearBindingTTL) }, held: true},
		"with the pod":              {then: func(r *rig) { r.cluster.Pods.Forget(first) }},
		"with the pod's name": {
			then: func(r *rig) { r.put(pt.With(pt.Pod("first"), func(p *corev1.Pod) { p.UID = "next" })) },
		},
		"when the cache takes over": {then: func(r *rig) { r.put(pt.Deleted(pt.PodOn("a1", "first", "data"))) }},
		"on a refusal":              {bindErr: apierrors.NewForbidden(corev1.Resource("pods"), "first", errors.New("no"))},
		"not on a time-out":         {bindErr: context.DeadlineExceeded, held: true},
		"not on a 500":              {bindErr: apierrors.NewInternalError(errors.New("etcd")), held: true},
		"a while after a time-out": {
			bindErr: context.DeadlineExceeded, then: func(r *rig) { r.clock = r.clock.Add(unclearBindingTTL) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, pt.Objects{first, second})
			r.bindErr = test.bindErr
			if refusal := r.bindTo("a1", first); (refusal != "") != (test.bindErr != nil) {
				t.Fatalf("the first bind says %q", refusal)
			}
			r.bindErr = nil
			if test.then != nil {
				test.then(r)
			}
			if refusal := r.bindTo("a2", second); strings.Contains(refusal, `pod "first" holds it`) != test.held {
				t.Errorf("the second bind says %q", refusal)
			}
		})
	}
}

func TestBindLooksBeyondTheCache(t *testing.T) {
	pod, placed := pt.Pod("app", "data"), pt.PodOn("a1", "app", "data")
	for name, test := range map[string]struct {
		cached, unseen pt.Objects
		bindErr        error
		says           string
	}{
		"a new pod":   {unseen: pt.Objects{pod}},
		"no such pod": {says: "no longer exists"},
		"a successor": {
			cached: pt.Objects{pt.With(pod.DeepCopy(), func(p *corev1.Pod) { p.UID = "next" })}, says: "no longer exists",
		},
		"a repeat":            {cached: pt.Objects{placed}, bindErr: errors.New("not to be sent")},
		"bound elsewhere":     {cached: pt.Objects{pt.PodOn("a2", "app", "data")}, says: `on node "a2" already`},
		"a reply that's lost": {cached: pt.Objects{pod}, unseen: pt.Objects{placed}, bindErr: context.DeadlineExceeded},
		"a claim just bound": {
			cached: pt.Objects{pod, pt.Class("c", cloud.EBS), pt.Claim("data", "c")},
			unseen: pt.Bound(pt.Volume("data", pt.ZoneB)), says: pt.ZoneB,
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, test.cached)
			r.unseen, r.bindErr = test.unseen, test.bindErr
			if refusal := r.bindTo("a1", pod); (refusal == "") != (test.says == "") || !strings.Contains(refusal, test.says) {
				t.Errorf("got %q, want %q", refusal, test.says)
			}
		})
	}
}
