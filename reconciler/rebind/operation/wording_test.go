package operation

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/savedclaim"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/rebind"
)

func TestEvictIsAskedForOnlyIfItWasNotGiven(t *testing.T) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: "shop", Name: "db-0",
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "example.com/v1", Kind: "Database", Controller: new(true)}},
	}}
	for given, asks := range map[rebind.Permissions]bool{{}: true, {Evict: true}: false, {DisableEviction: true}: false} {
		options := Options{API: &cache.API{Cluster: cache.New()}, Permissions: given}
		p, w := newPlanner(t.Context(), options, Request{Kind: moving.Move}), &workload{stopping: []*corev1.Pod{pod}}
		p.checkPods(w)
		said := strings.Join(append(w.missing, p.notes...), "\n")
		if strings.Contains(said, "--evict") != asks || len(w.refusals) > 0 {
			t.Errorf("with %+v, got %q and the refusals %v", given, said, w.refusals)
		}
	}
}

func TestThePlanSaysWhereACopyGoes(t *testing.T) {
	for zone, want := range map[cloud.Zone]string{"a": "in zone a.", "": "in a zone that is chosen"} {
		e := &entry{}
		e.Checked, e.Record = &corev1.PersistentVolume{}, moving.Record{Kind: moving.Move, Copy: &moving.Copy{Zone: zone}}
		if got := (&planner{}).describe(e); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestARefusedUndoNamesTheVolumeToRelease(t *testing.T) {
	old := &corev1.PersistentVolume{}
	old.Name, old.Spec.ClaimRef = "old-data", volume.ClaimRef("shop", "data", "old")
	owner := moving.OwnerOf(savedclaim.Of(volume.ClaimFor(old, "shop", "data")), "old", old)
	err := (&planner{}).checkWholeGroups([]finished{{Left: moving.Left{Owner: owner, Group: "g", Changes: 2}, old: old}})
	if err == nil || !strings.HasSuffix(err.Error(), ": moorage release pv/old-data --to shop/data-earlier") {
		t.Errorf("got %v", err)
	}
}
