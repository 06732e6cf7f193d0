package holding_test

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/volume"
)

// A tenant can bind a copy of a holding claim to a volume of their own. If it counted, an undelete would hand their
// data to the victim, and enough of them would push the victim's own over the limit.
func TestOnlyMooragesNamespaceHasHoldingClaims(t *testing.T) {
	const own = "moorage-system"
	deleted := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: "victim", Name: "data", UID: "deleted"},
	}
	for namespace, want := range map[string]int{own: 1, "thief": 0} {
		pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv"}}
		claim := holding.New(namespace, deleted, pv, time.Hour, 1)
		claim.UID = "holding"
		pv.Spec.ClaimRef = volume.ClaimRef(claim.Namespace, claim.Name, claim.UID)
		if got := holding.List(cache.New(pv, claim), own, "victim", "data"); len(got) != want {
			t.Errorf("a claim in %s gives %d deleted claims, want %d", namespace, len(got), want)
		}
	}
}

func TestTheShortestLivedGoFirst(t *testing.T) {
	const own, day = "moorage-system", 24 * time.Hour
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	c := cache.New()
	for _, kept := range []struct {
		name                    string
		created, bound, deleted time.Duration
		static                  bool
	}{
		{name: "old data", created: 90 * day, bound: 90 * day, deleted: time.Hour},
		{name: "undeleted a moment before", created: 30 * day, bound: time.Hour, deleted: time.Hour},
		{name: "empty", created: 10 * time.Minute, bound: 10 * time.Minute, deleted: 5 * time.Minute},
		{name: "as short, but deleted later", created: 6 * time.Minute, bound: 6 * time.Minute, deleted: time.Minute},
		{name: "static, and long unused", created: 400 * day, bound: 3 * time.Minute, deleted: 2 * time.Minute, static: true},
	} {
		pv := &corev1.PersistentVolume{
			ObjectMeta: metav1.ObjectMeta{Name: kept.name, CreationTimestamp: metav1.NewTime(now.Add(-kept.created))},
		}
		pv.Status.LastPhaseTransitionTime = new(metav1.NewTime(now.Add(-kept.bound)))
		if !kept.static {
			pv.Annotations = map[string]string{"pv.kubernetes.io/provisioned-by": "ebs.csi.aws.com"}
		}
		deleted := &corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "data", UID: types.UID(kept.name)},
		}
		claim := holding.New(own, deleted, pv, day, 1)
		claim.UID, claim.CreationTimestamp = deleted.UID, metav1.NewTime(now.Add(-kept.deleted))
		volume.PointAt(pv, claim)
		c.Put(pv)
		c.Put(claim)
	}
	var got []string
	for _, claim := range holding.Surplus(c, own, "shop", 1) {
		got = append(got, claim.Spec.VolumeName)
	}
	if want := []string{
		"static, and long unused", "as short, but deleted later", "empty", "undeleted a moment before",
	}; !slices.Equal(got, want) {
		t.Errorf("they go in the order %q, want %q", got, want)
	}
}
