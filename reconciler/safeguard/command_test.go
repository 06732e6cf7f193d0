package safeguard

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/pause"
	"moorage.dev/moorage/reconciler/duty"
)

func TestACommandObeysOnlyALiveReadOfThePause(t *testing.T) {
	stored := pause.New("own", 0)
	stored.UID, stored.CreationTimestamp = "pause", metav1.Now()
	ref := cache.RefOf(stored)
	step := engine.Delete(&corev1.PersistentVolume{}, reason.Settled.Withf("")).Destructive(duty.DropsDiskRecord)
	for name, c := range map[string]struct {
		cluster *cache.Cluster
		live    cache.Live
		want    engine.Verb
	}{
		"no pause is cached":       {cache.New(), nil, engine.VerbRead},
		"a pause may have ended":   {cache.New(stored), nil, engine.VerbRead},
		"the read found a pause":   {cache.New(stored), cache.Live{ref: stored.UID}, engine.VerbWait},
		"the read found no object": {cache.New(), cache.Live{ref: ""}, engine.VerbDelete},
	} {
		gate := ForCommand(&cache.API{Cluster: c.cluster}, "own", "purge")
		got, err := gate.Admit(t.Context(), engine.Proposal{Step: step, Live: c.live})
		if err != nil || got.Verb != c.want || (got.Why.Code == reason.Paused) != (c.want == engine.VerbWait) {
			t.Errorf("%s: got %s (%s, %v), want %s", name, got, got.Why.Name, err, c.want)
		}
		// The API has no client, so any request would panic.
		if err := gate.Flush(t.Context()); err != nil {
			t.Errorf("%s: with no step taken, Flush returns %v", name, err)
		}
	}
}
