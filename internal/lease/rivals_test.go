package lease

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/trigger"
)

func heldIn(namespace, holder string, age time.Duration) *coordinationv1.Lease {
	return &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "attacher"},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity: &holder, LeaseDurationSeconds: new(int32(15)),
			RenewTime: new(metav1.NewMicroTime(time.Now().Add(-age))),
		},
	}
}

func newRivalWatch(versions ...*coordinationv1.Lease) *rivalWatch {
	w := &rivalWatch{ownNamespace: "own", changed: trigger.New(), byNamespace: map[string]observedLease{}}
	for _, version := range versions {
		w.recordLease(version)
	}
	return w
}

func TestWhichLeaseIsARival(t *testing.T) {
	for name, c := range map[string]struct {
		lease *coordinationv1.Lease
		want  bool
	}{
		"live":                  {heldIn("other", "stock", 0), true},
		"of another Moorage":    {heldIn("other", IdentityPrefix+"1", 0), true},
		"in the same namespace": {heldIn("own", "stock", 0), false},
		"given up":              {heldIn("other", "", 0), false},
		"run out":               {heldIn("other", "stock", time.Hour), false},
		"empty": {&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: "other", Name: "attacher"}},
			false},
	} {
		found := FindRival(types.NamespacedName{Namespace: "own", Name: "attacher"},
			[]*coordinationv1.Lease{c.lease}, time.Now())
		if watched := newRivalWatch(c.lease).findLive(); (found != nil) != c.want || watched != found {
			t.Errorf("%s: a command finds it: %t; the reconciler finds it: %t", name, found != nil, watched != nil)
		}
	}
}

func TestARivalWhoseClockIsBehindHoldsUntilItStopsRenewing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newRivalWatch(heldIn("other", "stock", time.Hour+time.Second), heldIn("other", "stock", time.Hour))
		var told atomic.Int32
		began := time.Now()
		waited := w.waitUntilNone(context.Background(), func(context.Context, *coordinationv1.Lease) { told.Add(1) })
		if !waited || told.Load() != 1 || time.Since(began) < 15*time.Second {
			t.Errorf("it waited for %s, and told of the rival %d times", time.Since(began), told.Load())
		}
	})
}
