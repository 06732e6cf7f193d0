package purge

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/pause"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

type snapshot struct {
	request
	// found is the deleted claim, and policy is its PV's reclaim policy, as they were when the command began.
	found  holding.Deleted
	policy corev1.PersistentVolumeReclaimPolicy
	// held and pv are nil once they are gone.
	held  *corev1.PersistentVolumeClaim
	pv    *corev1.PersistentVolume
	pause pause.Pause
}

// endWindow carries out decide's steps, and returns the sentence that says what happened.
func endWindow(
	ctx context.Context, api *cache.API, gate engine.Gate, r request, found holding.Deleted,
) (string, error) {
	start := snapshot{
		request: r, found: found, policy: api.Volumes.Get("", volumeRef(found).Name).Spec.PersistentVolumeReclaimPolicy,
	}
	last, err := engine.NewCommand(api, gate, engine.Spec[string, snapshot]{
		Name: "purge", Decide: decide, Gather: func(string, engine.Pass) snapshot { return start.refresh(api.Cluster) },
	}).Pass(ctx, found.Holding.Name)
	switch last.Verb {
	case engine.VerbDone: // Even after an error: a write lost its reply, and was read back.
		return last.Why.Message, nil
	case engine.VerbWait:
		return "", errors.New(last.Why.Message)
	default:
		return "", err
	}
}

func (s snapshot) refresh(c *cache.Cluster) snapshot {
	if held := c.Claims.Get(s.own, s.found.Holding.Name); held != nil && held.UID == s.found.Holding.UID {
		s.held = held
	}
	s.pv = c.Volumes.Get("", volumeRef(s.found).Name)
	s.pause = pause.Of(c.ConfigMaps.Get(s.own, pause.ConfigMapName))
	return s
}

// decide returns the next step. A wait is a refusal.
func decide(s snapshot, now time.Time) engine.Step {
	fate := fmt.Sprintf("volume %q of deleted claim %q goes as its policy, %s, says",
		volumeRef(s.found).Name, s.claim, s.policy)
	switch {
	case s.pv != nil && metav1.HasAnnotation(s.pv.ObjectMeta, moving.AnnMove):
		return engine.Wait(reason.Moving.Withf("claim %q is being brought back. "+
			"To erase its data, finish that with moorage undelete, delete the claim, and run moorage purge again. %s",
			s.claim, s.describeChanges()))
	case s.pv != nil && !volume.Paired(s.found.Holding, s.pv):
		return engine.Wait(reason.Moving.Withf(
			"volume %q is no longer kept for deleted claim %q, and was not erased. To see who has it: moorage explain pv/%[1]s",
			s.pv.Name, s.claim))
	case s.held == nil || !holding.Holds(s.held):
		return s.excludeUndelete(reason.WindowEnded.Withf("The window has ended: %s.", fate))
	case s.pause.Holds(now):
		// The gate would hold only the second write, after the holding claim had been deleted.
		return engine.Wait(reason.Paused.Withf("destructive steps are paused %s. %s", s.pause.End(), s.describeChanges()))
	case s.dryRun:
		return engine.Done(reason.Settled.Withf("Without --dry-run, %s.", fate))
	case s.held.DeletionTimestamp == nil:
		// This is harmless, because the finalizer still keeps the volume.
		return engine.Delete(s.held, reason.Settled.Withf("the window of deleted claim %q is about to end", s.claim))
	default:
		why := reason.WindowEnded.Withf("deleted claim %q was purged, so volume %q goes as its policy, %s, says",
			s.claim, volumeRef(s.found).Name, s.policy)
		return engine.Patch(s.held, why, func(held *corev1.PersistentVolumeClaim) {
			controllerutil.RemoveFinalizer(held, holding.KeptFinalizer)
		}).Destructive(duty.EndsUndeleteWindow, cache.RefOf(s.held), volumeRef(s.found))
	}
}

// excludeUndelete writes to the PV after the window has ended. An undelete that saw the holding claim just before may
// be about to record itself on the PV, which would keep the data. Both writes are guarded by the PV's resourceVersion,
// so only one succeeds, and the other command reads again and says that it lost.
func (s snapshot) excludeUndelete(ended reason.Reason) engine.Step {
	if s.pv == nil || volume.Released(s.pv) || s.pv.Annotations[holding.AnnPurged] == s.found.Holding.Name {
		return engine.Done(ended)
	}
	return engine.Patch(s.pv, ended, func(pv *corev1.PersistentVolume) {
		metav1.SetMetaDataAnnotation(&pv.ObjectMeta, holding.AnnPurged, s.found.Holding.Name)
	})
}

func (s snapshot) describeChanges() string {
	if s.held != nil && s.held.DeletionTimestamp.Equal(s.found.Holding.DeletionTimestamp) && holding.Holds(s.held) {
		return "Nothing was changed"
	}
	return "Its data was not erased"
}
