package reconcile

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/history"
	"moorage.dev/moorage/internal/holding"
	"moorage.dev/moorage/internal/state"
	"moorage.dev/moorage/internal/volume"
)

// Harm is what a destructive step does that cannot be undone.
type Harm string

// The kinds of destructive step.
const (
	DeletesDisk     Harm = "delete-disk"
	StartsScrub     Harm = "start-scrub"
	ForcesDetach    Harm = "force-detach"
	DeletesPod      Harm = "delete-pod"
	DropsDiskRecord Harm = "drop-disk-record"
	StopsMachine    Harm = "stop-machine"
	EndsWindow      Harm = "end-undelete-window"
)

// Irreversible is a Request that the engine sends only in a destructive step.
type Irreversible interface{ Irreversible() }

// Destructive marks a step that cannot be undone, and names the objects that it rests on. The engine takes it only if all
// have been read live since the key's last write or call. Otherwise it reads them, in this order, and decides again.
func (s Step) Destructive(harm Harm, restsOn ...state.Ref) Step {
	s.Harm, s.RestsOn = harm, restsOn
	return s
}

// Confirm returns the step to take: this one, or the live reads that a destructive one still lacks. It refuses a step
// that is destructive by nature and not marked so, and one that no read and no resourceVersion guards.
func (s Step) Confirm(live state.Live) (Step, error) {
	guarded := s.Verb == VerbPatch || s.Verb == VerbPatchStatus || s.Verb == VerbDelete
	unread := func(ref state.Ref) bool {
		_, read := live[ref]
		return !read
	}
	switch {
	case s.Harm == "" && (s.Verb == VerbForceDelete || s.call.irreversible):
		return Step{}, fmt.Errorf("refusing to %s: it is not marked as destructive", s)
	case s.Harm != "" && len(s.RestsOn) == 0 && !guarded:
		return Step{}, fmt.Errorf("refusing to %s: it is destructive, and rests on no live read", s)
	case slices.ContainsFunc(s.RestsOn, unread):
		return Read(s.RestsOn...), nil
	default:
		return s, nil
	}
}

// mostEvidence bounds an entry's lists.
const mostEvidence = 16

// entryFor describes a step that is about to be taken, while its live reads are still at hand.
func (p *pass[K, S]) entryFor(step Step) history.Entry {
	if step.Harm == "" {
		return history.Entry{}
	}
	entry := history.Entry{
		At: time.Now().UTC(), Kind: string(step.Harm), Controller: p.spec.Name, Step: step.String(), Reason: step.Why.Name, Message: Truncate(step.Why.Message),
	}
	about := func(obj state.Object) {
		entry.Objects = append(entry.Objects, state.RefOf(obj).String())
		switch obj := obj.(type) {
		case *corev1.PersistentVolume:
			if ref := obj.Spec.ClaimRef; ref != nil {
				entry.Objects = append(entry.Objects, Truncate(state.Ref{Kind: state.Claim, Namespace: ref.Namespace, Name: ref.Name}.String()))
			}
		case *corev1.PersistentVolumeClaim:
			if deleted, err := holding.Of(obj); err == nil {
				entry.Objects = append(entry.Objects, Truncate(state.Ref{Kind: state.Claim, Namespace: deleted.Claim.Namespace, Name: deleted.Claim.Name}.String()))
			}
		case *corev1.Pod:
			for _, name := range volume.ClaimNames(obj) {
				entry.Objects = append(entry.Objects, Truncate(state.Ref{Kind: state.Claim, Namespace: obj.Namespace, Name: name}.String()))
			}
		case *storagev1.VolumeAttachment:
			entry.Objects = append(entry.Objects, state.Ref{Kind: state.Volume, Name: ptr.Deref(obj.Spec.Source.PersistentVolumeName, "")}.String())
		}
	}
	if step.Old != nil {
		about(step.Old)
		entry.Evidence = append(entry.Evidence, fmt.Sprintf("%s had UID %s", state.RefOf(step.Old), step.Old.GetUID()))
	}
	for _, event := range step.Events {
		about(event.On)
	}
	for _, ref := range step.RestsOn {
		found := fmt.Sprintf("%s had UID %s", ref, p.Live[ref])
		switch {
		case ref.Name == "":
			found = fmt.Sprintf("%s: all were listed, and none stood in the way", ref)
		case p.Live[ref] == "":
			found = fmt.Sprintf("%s did not exist", ref)
		}
		if entry.Evidence = append(entry.Evidence, Truncate(found)); ref.Name != "" {
			entry.Objects = append(entry.Objects, Truncate(ref.String()))
		}
	}
	slices.Sort(entry.Objects)
	entry.Objects = slices.Compact(entry.Objects)
	entry.Objects, entry.Evidence = entry.Objects[:min(len(entry.Objects), mostEvidence)], entry.Evidence[:min(len(entry.Evidence), mostEvidence)]
	return entry
}

// remember records a destructive step that has taken effect, or may have.
func (p *pass[K, S]) remember(entry history.Entry, done, unclear bool) {
	if entry.Unclear = unclear; entry.Kind != "" && p.env.History != nil && (done || unclear) {
		p.env.History(entry)
	}
}
