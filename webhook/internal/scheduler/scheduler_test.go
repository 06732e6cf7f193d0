package scheduler

import (
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAvailable(t *testing.T) {
	at := func(seconds int) time.Time { return time.Unix(1e9+int64(seconds), 0) }
	lease := func(holder string, renewed int) *coordinationv1.Lease {
		return &coordinationv1.Lease{Spec: coordinationv1.LeaseSpec{
			HolderIdentity: &holder, LeaseDurationSeconds: new(int32(15)), RenewTime: &metav1.MicroTime{Time: at(renewed)},
		}}
	}
	// The versions of the Lease are seen 10 s apart, from time 0.
	for name, c := range map[string]struct {
		seen []*coordinationv1.Lease
		now  int
		up   bool
	}{
		"never seen":                   {nil, 0, false},
		"held":                         {[]*coordinationv1.Lease{lease("a", -1)}, 5, true},
		"no longer renewed":            {[]*coordinationv1.Lease{lease("a", 0)}, 15, false},
		"long dead at first sight":     {[]*coordinationv1.Lease{lease("a", -600)}, 0, false},
		"dead, and seen a second time": {[]*coordinationv1.Lease{lease("a", -600), lease("a", -600)}, 10, false},
		"renewed by a slow clock":      {[]*coordinationv1.Lease{lease("a", -600), lease("a", -590)}, 20, true},
		"dead with a fast clock":       {[]*coordinationv1.Lease{lease("a", 600)}, 15, false},
		"given up":                     {[]*coordinationv1.Lease{lease("a", 0), lease("", 10)}, 10, false},
		"deleted":                      {[]*coordinationv1.Lease{lease("a", 0), nil}, 10, false},
		"empty":                        {[]*coordinationv1.Lease{{}}, 0, false},
	} {
		second := New("second")
		for i, version := range c.seen {
			second.recordLease(version, at(10*i))
		}
		if got := second.availableAt(at(c.now)); (got == "second") != c.up {
			t.Errorf("%s: available is %q, want up=%t", name, got, c.up)
		}
	}
}
