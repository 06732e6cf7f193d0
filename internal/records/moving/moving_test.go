package moving_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/savedclaim"
	"moorage.dev/moorage/internal/volume"
)

const own = "moorage-system"

// copied has claim a/data on a copy, and the original Released.
type copied struct {
	left           moving.Left
	old, successor *corev1.PersistentVolume
	claim          *corev1.PersistentVolumeClaim
}

func (c *copied) forgetUIDs() { c.left.SuccessorClaim, c.left.LastClaim = "", "" }

func (c *copied) successorGoesTo(namespace string) {
	c.claim.Namespace, c.claim.UID = namespace, "another"
	volume.PointAt(c.successor, c.claim)
}

func TestAMoveEndsWithItsClaims(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*copied)
		holds  bool
	}{
		"nothing has changed":         {func(*copied) {}, true},
		"the claim is gone":           {func(c *copied) { c.claim = nil }, false},
		"a later claim has its name":  {func(c *copied) { c.successorGoesTo("a") }, false},
		"another tenant has the copy": {func(c *copied) { c.successorGoesTo("c") }, false},
		"another tenant has had the original": {func(c *copied) {
			c.old.Spec.ClaimRef = volume.ClaimRef("c", "data", "another")
		}, false},
		"a later claim has had the original": {func(c *copied) {
			c.old.Spec.ClaimRef = volume.ClaimRef("a", "data", "another")
		}, false},
		"another had it during the move": {func(c *copied) {
			c.old.Spec.ClaimRef = volume.ClaimRef("c", "data", c.left.LastClaim)
		}, false},
		"the original is in use":             {func(c *copied) { c.old.Status.Phase = corev1.VolumeBound }, false},
		"an older record":                    {(*copied).forgetUIDs, true},
		"older, another tenant has the copy": {func(c *copied) { c.forgetUIDs(); c.successorGoesTo("c") }, false},
		"older, another had the original": {func(c *copied) {
			c.forgetUIDs()
			c.old.Spec.ClaimRef = volume.ClaimRef("c", "data", "another")
		}, false},
	} {
		c := copied{
			left: moving.Left{
				Owner: moving.Owner{Claim: savedclaim.Claim{Namespace: "a", Name: "data"}}, Successor: "copy",
				SuccessorClaim: "moved", LastClaim: "source",
			},
			old:       &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "original"}},
			successor: &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "copy"}},
		}
		c.old.Spec.ClaimRef = volume.ClaimRef(own, "moorage-move-1-source", "source")
		c.old.Status.Phase = corev1.VolumeReleased
		c.claim = volume.ClaimFor(c.successor, "a", "data")
		c.claim.UID = "moved"
		volume.PointAt(c.successor, c.claim)
		test.change(&c)
		if got := c.left.Holds(own, c.old, c.successor, c.claim); got != test.holds {
			t.Errorf("%s: the record holds: %t", name, got)
		}
	}
}
