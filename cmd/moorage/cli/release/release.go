// Package release implements "moorage release", which makes a Released PV with policy Retain usable again,
// with its data.
package release

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
)

// Request says which claim gets the PV. If neither To nor ToAny is set, the PV is reserved for its last claim's name.
type Request struct {
	Volume string
	To     types.NamespacedName
	ToAny  bool
	DryRun bool
}

// releaseVolume changes the PV's claimRef, and returns a message that says what it did or would do. It fills
// api.Cluster, which may start empty.
func releaseVolume(ctx context.Context, api *cache.API, request Request) (string, error) {
	if err := api.CatchUp(ctx); err != nil {
		return "", err
	}
	var sent *engine.Step
	last, err := engine.Once(ctx, api, engine.Spec[Request, snapshot]{
		Name:   "release",
		Gather: func(request Request, pass engine.Pass) snapshot { return gather(api.Cluster, request, pass.Live) },
		Decide: func(s snapshot, _ time.Time) engine.Step {
			if sent != nil && tookEffect(*sent, s.pv) {
				return engine.Done(sent.Why)
			}
			step := decide(s)
			if step.Verb == engine.VerbPatch {
				sent = &step
			}
			return step
		},
	}, request)
	switch {
	case last.Verb == engine.VerbDone:
		// An error here means only that the reply to the write was lost. A later read showed that the write succeeded.
		return last.Why.Message, nil
	case err != nil:
		return "", err
	default:
		return "", errors.New(last.Why.Message)
	}
}

// tookEffect reports whether the PV shows the step's write. It allows for a binder having bound the PV since then.
func tookEffect(step engine.Step, pv *corev1.PersistentVolume) bool {
	if pv == nil || pv.UID != step.Old.GetUID() {
		return false
	}
	old := step.Old.(*corev1.PersistentVolume).Spec.ClaimRef
	written := step.New.(*corev1.PersistentVolume).Spec.ClaimRef
	ref := pv.Spec.ClaimRef
	if written == nil {
		return ref == nil || ref.UID != old.UID && !volume.ScrubInProgress(pv)
	}
	return ref != nil && ref.UID != old.UID && nameOf(ref) == nameOf(written)
}

type snapshot struct {
	Request
	pv      *corev1.PersistentVolume
	holders cache.Holders
	// twin is another PV through which the same cloud disk can be used or erased.
	twin *corev1.PersistentVolume
	// move is an unfinished move whose copy this PV is. Undoing that move would delete a copy that is only reserved.
	move *moving.Record
	// claim is the claim that To names, if it exists. rival is another PV that is reserved for that claim.
	claim  *corev1.PersistentVolumeClaim
	rival  *corev1.PersistentVolume
	unread []cache.Ref
}

func gather(c *cache.Cluster, request Request, live cache.Live) snapshot {
	s := snapshot{Request: request, pv: c.Volumes.Get("", request.Volume)}
	if s.pv == nil || s.pv.Spec.ClaimRef == nil {
		return s
	}
	s.holders, s.unread = c.HoldersOf(s.pv), c.HolderReads(s.pv, live)
	s.move = findMoveWithCopy(c, s.pv)
	for _, twin := range c.TwinsOf(s.pv) {
		idle := volume.Released(twin) && twin.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain &&
			!volume.BeingRecycled(twin)
		if !idle && len(volume.CloudDisksIn(s.pv)) > 0 {
			s.twin = twin
		}
	}
	if s.ToAny {
		return s
	}
	if s.To.Name == "" {
		s.To = nameOf(s.pv.Spec.ClaimRef)
	}
	s.claim = c.Claims.Get(s.To.Namespace, s.To.Name)
	others := c.VolumesNaming(s.To.Namespace, s.To.Name)
	isRival := func(pv *corev1.PersistentVolume) bool {
		return pv.Name != s.Volume && (pv.Spec.ClaimRef.UID == "" || s.claim != nil && pv.Spec.ClaimRef.UID == s.claim.UID)
	}
	if i := slices.IndexFunc(others, isRival); i >= 0 {
		s.rival = others[i]
	}
	return s
}

func findMoveWithCopy(c *cache.Cluster, copied *corev1.PersistentVolume) *moving.Record {
	for _, pv := range c.Volumes.List() {
		record, _ := moving.Of(pv) // A move whose record cannot be read cannot be undone.
		if record != nil && record.Copy != nil && record.Copy.Volume == copied.Name {
			return record
		}
	}
	return nil
}

func decide(s snapshot) engine.Step {
	if refusal := s.whyRefused(); refusal != "" {
		return engine.Wait(reason.HandBackRefused.Withf("volume %q %s", s.Volume, refusal))
	}
	if len(s.unread) > 0 {
		return engine.Read(s.unread...) // P2
	}
	outcome := fmt.Sprintf("reserved, with its data, for claim %q", s.To)
	switch {
	case s.ToAny:
		outcome = "offered, with its data, to any claim that it fits"
	case s.claim == nil:
		outcome += ", which does not exist yet"
	}
	if s.DryRun {
		return engine.Done(reason.HandedBack.Withf("volume %q would be %s (dry run)", s.Volume, outcome))
	}
	return engine.Patch(s.pv, reason.HandedBack.Withf("volume %q is %s", s.Volume, outcome),
		func(pv *corev1.PersistentVolume) {
			// If this annotation stayed and the claim bound to another PV, a binder would clear the claimRef. Any claim could
			// then get the data.
			delete(pv.Annotations, storagehelpers.AnnBoundByController)
			pv.Spec.ClaimRef = nil
			if !s.ToAny {
				pv.Spec.ClaimRef = volume.ClaimRef(s.To.Namespace, s.To.Name, "")
			}
		})
}

// whyRefused returns the rest of the sentence "the volume ...", or "" if the PV can be released.
func (s snapshot) whyRefused() string {
	switch pv := s.pv; {
	case pv == nil:
		return "does not exist"
	case pv.DeletionTimestamp != nil:
		return "is being deleted"
	case volume.ScrubInProgress(pv):
		return fmt.Sprintf("is being scrubbed. To stop that, set its policy to Retain with no annotation %s",
			volume.AnnReclaim)
	case pv.Spec.ClaimRef == nil:
		return "has no claim, so any claim that it fits can take it already"
	case pv.Spec.ClaimRef.UID == "":
		return fmt.Sprintf("is not Released: it is reserved for claim %q", nameOf(pv.Spec.ClaimRef))
	case !volume.Released(pv):
		return fmt.Sprintf("is %s, not Released: it belongs to claim %q", pv.Status.Phase, nameOf(pv.Spec.ClaimRef))
	case pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain:
		return fmt.Sprintf("has the reclaim policy %s, so its data is due to be erased. Set its policy to Retain first",
			pv.Spec.PersistentVolumeReclaimPolicy)
	case volume.AsksForRecycling(pv):
		return fmt.Sprintf("is due to be recycled. To keep its data, first run: kubectl annotate pv %s %s-",
			pv.Name, volume.AnnReclaim)
	case s.move != nil:
		return "is the copy made by a move that has not finished. Finish that move first: " + s.move.Command()
	case len(s.holders) > 0:
		return fmt.Sprintf("may still be in use: %s", s.holders)
	case s.twin != nil:
		return fmt.Sprintf("has the same disk as volume %q, through which the data can be used or erased. "+
			"Use %[1]q instead, or set the policy of %[1]q to Retain and then delete that PV", s.twin.Name)
	}
	if obstacle := s.whyClaimCannotBind(); obstacle != "" {
		return fmt.Sprintf("cannot go to claim %q: %s. Choose another claim with --to", s.To, obstacle)
	}
	return ""
}

// whyClaimCannotBind says why the claim could never bind to the PV, or returns "".
func (s snapshot) whyClaimCannotBind() string {
	switch claim := s.claim; {
	case claim != nil && claim.Spec.VolumeName != "" && claim.Spec.VolumeName != s.Volume:
		return fmt.Sprintf("that claim has volume %q", claim.Spec.VolumeName)
	case s.rival != nil:
		return fmt.Sprintf("volume %q is reserved for that claim", s.rival.Name)
	case claim == nil:
		return ""
	case claim.DeletionTimestamp != nil:
		return "that claim is being deleted"
	case volume.ReservedMismatch(claim, s.pv) != "":
		return "the volume " + string(volume.ReservedMismatch(claim, s.pv))
	default:
		return ""
	}
}

func nameOf(ref *corev1.ObjectReference) types.NamespacedName {
	return types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name}
}
