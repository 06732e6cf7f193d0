package rebind

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/savedclaim"
	"moorage.dev/moorage/internal/volume"
)

// Undo gives a claim its old volume back, in the middle of a move or after it. A copy that a pod may have used is kept.
func Undo(ctx context.Context, o Options, name types.NamespacedName) error {
	m, err := newMover(ctx, o)
	if err != nil {
		return err
	}
	switch begun, err := m.underWay(name); {
	case err != nil:
		return err
	case begun && m.record.Kind == moving.Undo:
		return m.resume()
	case begun && m.record.Kind == moving.Undelete:
		return fmt.Errorf("claim %q is being undeleted. Finish that first: %s", name, m.record.Command())
	case begun:
		m.record.Kind, m.record.From, m.record.To = moving.Undo, m.record.To, m.record.From
	default:
		if found, err := m.findFinished(name); !found {
			return err
		}
	}
	return m.begin(m.checkUndo())
}

// findFinished makes the record that undoes a claim's last move. The claim may have had its name before that, or since.
func (m *mover) findFinished(name types.NamespacedName) (bool, error) {
	var ended error
	for _, old := range m.API.Volumes.List() {
		left, _ := moving.LeftOn(old) // One that cannot be read cannot be undone.
		if left == nil {
			continue
		}
		current := m.API.Volumes.Get("", left.Successor)
		if current == nil || !names(current, name) && left.Owner.Claim.Key() != name {
			continue
		}
		claim := m.ownerOf(current)
		if !left.Holds(m.Own, old, current, claim) {
			ended = fmt.Errorf("the move of claim %q from volume %q cannot be undone: the claim that it ended with is gone, "+
				"or another claim has used the volume since. Nothing was changed. To see who has the volume now, run: "+
				"moorage explain pv/%[2]s",
				left.Owner.Claim.Key(), old.Name)
			continue
		}
		if m.pv == nil || later(old, current, m.pv) {
			from := moving.OwnerOf(savedclaim.Of(claim), claim.UID, current)
			m.pv = old
			m.record = moving.Record{
				Kind: moving.Undo, From: from, To: left.Owner, Leaving: []moving.ClaimID{moving.IDOf(claim)},
			}
		}
	}
	if m.pv == nil && m.err == nil && ended == nil {
		m.say("Claim %q has no move to undo. Nothing was changed.", name)
	}
	return m.pv != nil, cmp.Or(m.err, ended)
}

// later reports whether a PV left its claim after another did. One that is its own successor did so last.
func later(pv, successor, other *corev1.PersistentVolume) bool {
	return pv == successor ||
		volume.Released(other) && other.Status.LastPhaseTransitionTime.Before(pv.Status.LastPhaseTransitionTime)
}

func (m *mover) checkUndo() error {
	if m.pv.DeletionTimestamp != nil ||
		m.pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain && volume.Released(m.pv) {
		return fmt.Errorf("the old volume, %q, is being deleted", m.pv.Name)
	}
	for _, key := range []types.NamespacedName{m.record.From.Claim.Key(), m.record.To.Claim.Key()} {
		claim := m.claim(key)
		if claim == nil || m.stays(claim) || claim.Spec.VolumeName == "" ||
			key != m.record.To.Claim.Key() && !m.leaving(claim) && !m.hasOurs(claim) {
			continue
		}
		if err := m.checkPods(claim); err != nil {
			return err
		}
		if claim.Spec.VolumeName != m.pv.Name {
			m.warn("what was written to volume %q stays there. That volume is kept, and the claim no longer has it",
				claim.Spec.VolumeName)
		}
	}
	return m.checkTemplate(m.pv)
}

func (m *mover) hasOurs(claim *corev1.PersistentVolumeClaim) bool {
	name := claim.Spec.VolumeName
	return name == m.pv.Name || name != "" && m.record.Copy != nil && name == m.record.Copy.Volume
}

// takeBack is the start of an undoing. Nothing is reserved for the old name before it has ended, so that two PVs never
// are.
func (m *mover) takeBack() step {
	if m.record.Kind != moving.Undo {
		return step{}
	}
	return first(m.discardCopy, func() step {
		if claim := m.claim(m.record.From.Claim.Key()); claim != nil && !m.leaving(claim) && !m.stays(claim) &&
			m.hasOurs(claim) {
			return m.displace(claim)
		}
		return step{}
	})
}

// discardCopy has a copy deleted that no user's claim has ever had. The guard of that write keeps a binder from giving
// it to one.
func (m *mover) discardCopy() step {
	made := m.record.Copy
	if made == nil {
		return step{}
	}
	claim, pv := m.claim(m.copyKey()), m.volume(made.Volume)
	if made.Volume == "" && claim != nil {
		pv = m.volume(claim.Spec.VolumeName)
	}
	switch {
	case pv == nil || pv.Spec.ClaimRef == nil || pv.Spec.ClaimRef.UID != "" && !names(pv, m.copyKey()):
		return step{}
	case made.Volume == "" && !madeFor(pv, claim):
		return patch(m.cluster, pv, fmt.Sprintf("setting volume %q, which was bound in place of the copy, to Retain. "+
			"To offer it again: moorage release pv/%[1]s --to-any", pv.Name), retain)
	case made.Volume == "":
		return m.amend(fmt.Sprintf("the copy is volume %q", pv.Name), func(r *moving.Record) { r.Copy.Volume = pv.Name })
	}
	return first(func() step {
		return patch(m.cluster, pv, fmt.Sprintf("giving up the copy, volume %q", pv.Name), func(pv *corev1.PersistentVolume) {
			pv.Spec.ClaimRef = volume.ClaimRef(m.Own, m.copyKey().Name, moving.NoClaim)
			if retain(pv); claim == nil && !made.Used { // P2
				pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
			}
		})
	}, func() step { return m.removeClaim(m.copyKey()) }, func() step {
		if claim == nil {
			return step{}
		}
		return wait("for claim %q to go", m.copyKey())
	})
}
