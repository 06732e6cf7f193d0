package purge

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/pause"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func keptClaim() snapshot {
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv"}}
	claim := volume.ClaimFor(pv, "shop", "data")
	claim.UID = "uid"
	held := holding.New("own", claim, pv, time.Hour, 1)
	held.UID = "held"
	pv.Spec.ClaimRef = volume.ClaimRef(held.Namespace, held.Name, held.UID)
	found, _ := holding.Of(held.DeepCopy())
	return snapshot{
		request: request{own: "own", claim: found.Claim.Key()}, found: found, held: held, pv: pv,
		policy: corev1.PersistentVolumeReclaimDelete,
	}
}

func TestDecide(t *testing.T) {
	type changes = []func(*snapshot)
	const heldRef = "PersistentVolumeClaim own/deleted-uid"
	var (
		dryRun     = func(s *snapshot) { s.dryRun = true }
		paused     = func(s *snapshot) { s.pause = pause.Pause{Since: now} }
		deleted    = func(s *snapshot) { s.held.DeletionTimestamp = new(metav1.NewTime(now)) }
		ended      = func(s *snapshot) { deleted(s); s.held.Finalizers = []string{volume.ClaimProtection} }
		gone       = func(s *snapshot) { s.held = nil }
		undeleting = func(s *snapshot) { moving.Record{Kind: moving.Undelete}.Write(s.pv) }
		undeleted  = func(s *snapshot) { s.pv.Spec.ClaimRef = volume.ClaimRef("shop", "data", "new") }
		released   = func(s *snapshot) { s.pv.Status.Phase = corev1.VolumeReleased }
		erased     = func(s *snapshot) { s.pv = nil }
		marked     = func(by string) func(*snapshot) {
			return func(s *snapshot) { s.pv.Annotations = map[string]string{holding.AnnPurged: by} }
		}
	)
	for name, c := range map[string]struct {
		changes    changes
		step, says string
	}{
		"first":                          {nil, "delete " + heldRef, ""},
		"second":                         {changes{deleted}, "patch " + heldRef, "was purged"},
		"third":                          {changes{ended}, "patch PersistentVolume pv", ""},
		"marked for an earlier claim":    {changes{gone, marked("deleted-earlier")}, "patch PersistentVolume pv", ""},
		"marked":                         {changes{gone, marked("deleted-uid")}, "done", "The window has ended"},
		"already Released":               {changes{gone, released}, "done", "The window has ended"},
		"already erased":                 {changes{gone, erased}, "done", "The window has ended"},
		"a dry run":                      {changes{dryRun}, "done", "Without --dry-run"},
		"a dry run in a pause":           {changes{dryRun, paused}, "wait", "paused"},
		"a pause":                        {changes{paused}, "wait", "Nothing was changed"},
		"a pause after the first write":  {changes{deleted, paused}, "wait", "Its data was not erased"},
		"an undelete has begun":          {changes{undeleting}, "wait", "Nothing was changed"},
		"an undelete begins in between":  {changes{deleted, undeleting}, "wait", "is being brought back"},
		"an undelete wins the last race": {changes{gone, undeleting}, "wait", "Its data was not erased"},
		"an undelete has finished":       {changes{gone, undeleted}, "wait", "was not erased"},
	} {
		t.Run(name, func(t *testing.T) {
			s := keptClaim()
			for _, change := range c.changes {
				change(&s)
			}
			step := decide(s, now)
			if step.String() != c.step || !strings.Contains(step.Why.Message, c.says) {
				t.Fatalf("got %s: %s\nwant %s: %s", step, step.Why.Message, c.step, c.says)
			}
			if c.step == "patch "+heldRef && (step.Harm != duty.EndsUndeleteWindow ||
				!slices.Equal(step.RestsOn, []cache.Ref{cache.RefOf(s.held), cache.RefOf(s.pv)})) {
				t.Errorf("the finalizer is removed with the harm %q, after reading %v", step.Harm, step.RestsOn)
			}
		})
	}
}
