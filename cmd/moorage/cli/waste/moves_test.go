package waste

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/savedclaim"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

func TestEachVolumeOfAMoveIsCalledWhatItIs(t *testing.T) {
	const own = "moorage-system"
	left := func(l moving.Left) func(*corev1.PersistentVolume) {
		l.Owner.Claim = savedclaim.Claim{Namespace: "shop", Name: "data"}
		return l.Write
	}
	temporary, users := volume.ClaimRef(own, "move-abc", "last"), volume.ClaimRef("shop", "data", "last")
	for name, c := range map[string]struct {
		claimRef *corev1.ObjectReference
		record   func(*corev1.PersistentVolume)
		// The PV is listed in this namespace and no other, and in none if that is "".
		namespace, why string
	}{
		"the original": {temporary, left(moving.Left{Cause: moving.Move, Successor: "new", LastClaim: "last"}),
			"shop", "it is the original of claim shop/data, which was moved to volume new"},
		"displaced by an undelete": {users, left(moving.Left{Cause: moving.Undelete, Displaced: true, LastClaim: "last"}),
			"shop", "claim shop/data had it until an undelete replaced it"},
		"displaced by a move": {users, left(moving.Left{Cause: moving.Move, Displaced: true, LastClaim: "last"}),
			"shop", "claim shop/data had it until a move replaced it"},
		"left by an undo": {users, left(moving.Left{Cause: moving.Undo, Displaced: true, LastClaim: "last"}),
			"shop", "claim shop/data had it until an undo"},
		"an older record": {temporary, left(moving.Left{}), "shop", "claim shop/data had it until a move or an undelete"},
		"reused since": {volume.ClaimRef("blog", "db", "later"), left(moving.Left{Cause: moving.Move, LastClaim: "last"}),
			"blog", "its claim blog/db is gone"},
		"reused since an older record": {volume.ClaimRef("blog", "db", "later"), left(moving.Left{}),
			"blog", "its claim blog/db is gone"},
		"moved to another namespace, and then deleted": {volume.ClaimRef("blog", "db", "last"),
			left(moving.Left{Cause: moving.Move, Successor: "pv", LastClaim: "last"}), "blog", "its claim blog/db is gone"},
		"still being moved":              {users, moving.Record{}.Write, "", ""},
		"the copy of an unfinished move": {temporary, func(pv *corev1.PersistentVolume) { pv.Name = "copy" }, "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv"}}
			pv.Spec.ClaimRef, pv.Status.Phase = c.claimRef, corev1.VolumeReleased
			c.record(pv)
			source := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "source"}}
			moving.Record{Copy: &moving.Copy{Volume: "copy"}}.Write(source)
			f := facts.Of(cache.New(pv, source), facts.Extent{Own: own})
			for _, namespace := range []string{"", "shop", "blog", own} {
				items := findWaste(f, namespace).Items
				listed := c.namespace != "" && (namespace == "" || namespace == c.namespace)
				if (len(items) == 1) != listed || listed && (items[0].Kind != Released || !strings.Contains(items[0].Why, c.why)) {
					t.Errorf("in namespace %q the waste is %+v, want it listed: %t, with %q", namespace, items, listed, c.why)
				}
			}
		})
	}
}
