package operation

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/savedclaim"
	"moorage.dev/moorage/internal/volume"
)

// halfFinishedMove plans to resume a move that has finished with the claim log, and not with the claim data. Both have
// had their copies. Only the claims that are named still exist.
func halfFinishedMove(t *testing.T, existing ...string) *planner {
	c := cache.New()
	for _, name := range []string{"data", "log"} {
		claim := &corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(name)},
			Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: "copy-" + name},
		}
		old, copied := &corev1.PersistentVolume{}, &corev1.PersistentVolume{}
		old.Name, old.Spec.ClaimRef = "old-"+name, volume.ClaimRef("shop", name, "old")
		old.Status.Phase = corev1.VolumeReleased
		copied.Name, copied.Spec.ClaimRef = claim.Spec.VolumeName, volume.ClaimRef("shop", name, claim.UID)
		volume.Retain(old)
		owner := moving.OwnerOf(savedclaim.Of(claim), "old", old)
		if name == "log" {
			moving.Left{
				Owner: owner, Successor: copied.Name, SuccessorClaim: claim.UID, LastClaim: "old", Cause: moving.Move, Group: "g",
			}.Write(old)
		} else {
			moving.Record{
				Kind: moving.Move, ID: "id", Operation: "op", Group: "g", From: owner, To: owner,
				Copy: &moving.Copy{Volume: copied.Name},
			}.Write(old)
		}
		c.Volumes.Put(old)
		c.Volumes.Put(copied)
		if slices.Contains(existing, name) {
			c.Claims.Put(claim)
		}
	}
	p := newPlanner(t.Context(), Options{API: &cache.API{Cluster: c}}, Request{Kind: moving.Move})
	p.namespaces["shop"] = &namespace{}
	p.indexRecords()
	return p
}

func TestAMoveIsNotCarriedOnForHalfAPod(t *testing.T) {
	for _, existing := range [][]string{{"data", "log"}, {"data"}, {"log"}} {
		if p := halfFinishedMove(t, existing...); p.planMove() != nil || len(p.entries) != 1 {
			t.Errorf("with the claims %q, the move is not carried on", existing)
		}
	}
	if err := halfFinishedMove(t).planMove(); err == nil || !strings.Contains(err.Error(), "on a mix") {
		t.Errorf("both claims were deleted, and only one would get its copy back. Got %v", err)
	}
}

func TestAnUndoRestoresAClaimThatWasPrunedAfterItsPartHadFinished(t *testing.T) {
	for dataIsPruned, want := range map[bool][]string{true: {"old-data", "old-log"}, false: {"old-data"}} {
		c := cache.New()
		for _, name := range []string{"data", "log"} {
			claim := &corev1.PersistentVolumeClaim{
				ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(name)},
				Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: "old-" + name},
			}
			old, copied := &corev1.PersistentVolume{}, &corev1.PersistentVolume{}
			old.Name, old.Spec.ClaimRef, copied.Name = "old-"+name, volume.ClaimRef("shop", name, claim.UID), "copy-"+name
			volume.Retain(old)
			owner := moving.OwnerOf(savedclaim.Of(claim), "moved", old)
			moving.Left{
				Owner: owner, Successor: old.Name, SuccessorClaim: claim.UID, Cause: moving.Undo, Displaced: true, Group: "g",
			}.Write(copied)
			if name == "data" {
				moving.Record{Kind: moving.Undo, ID: "id", Operation: "op", Group: "g", From: owner, To: owner}.Write(old)
				if !dataIsPruned {
					c.Claims.Put(claim)
				}
			}
			c.Volumes.Put(old)
			c.Volumes.Put(copied)
		}
		p := newPlanner(t.Context(), Options{API: &cache.API{Cluster: c}}, Request{Kind: moving.Undo})
		p.namespaces["shop"], p.err = &namespace{}, errors.New("the cache is all that there is to read")
		p.indexRecords()
		p.resume([]string{"old-data"})
		p.addPrunedAfterUndo()
		if got := slices.Sorted(maps.Keys(p.planned)); !slices.Equal(got, want) {
			t.Errorf("with the claim data pruned=%t, the plan has %q, want %q", dataIsPruned, got, want)
		}
	}
}
