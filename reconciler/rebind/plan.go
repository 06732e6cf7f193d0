package rebind

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/savedclaim"
	"moorage.dev/moorage/internal/volume"
)

// Request says where a claim goes. What it leaves out stays as it is.
type Request struct {
	Claim, To            types.NamespacedName
	Zone                 cloud.Zone
	Class, SnapshotClass string
}

// Run moves a claim, or carries on with a move of it that was interrupted.
func Run(ctx context.Context, o Options, r Request) error {
	m, err := newMover(ctx, o)
	if err != nil {
		return err
	}
	switch begun, err := m.underWay(r.Claim); {
	case err != nil:
		return err
	case begun && (m.record.Kind != moving.Move || !r.agrees(m.record)):
		return fmt.Errorf("another %s of claim %q is under way. To finish it: %s%s",
			m.record.Kind, r.Claim, m.record.Command(), m.orUndo())
	case begun:
		return m.resume()
	case r.Zone == "" && r.Class == "" && r.To.Name == "":
		return fmt.Errorf("no move of claim %q is under way: say where it goes, with --to-zone, --to-class or --to", r.Claim)
	}
	r.To = cmp.Or(r.To, r.Claim)
	if m.arrived(r) {
		m.say("Claim %q is there already. Nothing was changed.", r.To)
		return nil
	}
	return m.begin(m.plan(r))
}

func (r Request) agrees(record moving.Record) bool {
	made := ptr.Deref(record.Copy, moving.Copy{Zone: r.Zone, Class: r.Class})
	return (r.To.Name == "" || r.To == record.To.Claim.Key()) && (r.Class == "" || r.Class == made.Class) &&
		(r.Zone == "" || strings.EqualFold(string(r.Zone), string(made.Zone)))
}

func (m *mover) needsCopy(r Request, pv *corev1.PersistentVolume) bool {
	return r.Class != "" && r.Class != storagehelpers.GetPersistentVolumeClass(pv) ||
		r.Zone != "" && (m.settings.ZoneMap.Zones(pv) == nil || !m.reaches(pv, r.Zone))
}

// arrived reports whether the request has been carried out, or never asked for a change.
func (m *mover) arrived(r Request) bool {
	claim := m.claim(r.To)
	if claim == nil || claim.DeletionTimestamp != nil {
		return false
	}
	pv := m.volume(claim.Spec.VolumeName)
	if !volume.Paired(claim, pv) || m.needsCopy(r, pv) {
		return false
	}
	return r.To == r.Claim || slices.ContainsFunc(m.API.Volumes.List(), func(old *corev1.PersistentVolume) bool {
		left, _ := moving.LeftOn(old)
		return left != nil && left.Successor == pv.Name && left.Owner.Claim.Key() == r.Claim &&
			left.Holds(m.Own, old, pv, claim)
	})
}

// plan makes the record of a new move, and every check. Deleting the claim cannot be taken back.
func (m *mover) plan(r Request) error {
	claim := m.claim(r.Claim)
	if claim == nil {
		return fmt.Errorf("there is no pvc/%s in namespace %q", r.Claim.Name, r.Claim.Namespace)
	}
	m.pv = m.volume(claim.Spec.VolumeName)
	switch owner := metav1.GetControllerOfNoCopy(claim); {
	case claim.DeletionTimestamp != nil:
		return fmt.Errorf("claim %q is being deleted", r.Claim)
	case !volume.Paired(claim, m.pv) || claim.Status.Phase != corev1.ClaimBound:
		return fmt.Errorf("claim %q is not Bound, so it has no data to move", r.Claim)
	case m.pv.DeletionTimestamp != nil:
		return fmt.Errorf("volume %q is being deleted", m.pv.Name)
	case claim.Namespace == m.Own:
		return fmt.Errorf("claim %q is in Moorage's own namespace", r.Claim)
	case owner != nil && owner.Kind == "Pod":
		return fmt.Errorf("claim %q belongs to pod %q, and goes with it", r.Claim, owner.Name)
	case volume.Resizing(claim) || volume.Modifying(claim):
		return fmt.Errorf("claim %q is being resized or modified: wait until that has ended", r.Claim)
	case m.namespace(r.To.Namespace) == nil:
		return fmt.Errorf("there is no namespace %q: create it first", r.To.Namespace)
	}
	from := moving.OwnerOf(savedclaim.Of(claim), claim.UID, m.pv)
	m.record = moving.Record{Kind: moving.Move, From: from, To: from, Leaving: []moving.ClaimID{moving.IDOf(claim)}}
	m.record.To.Claim.Namespace, m.record.To.Claim.Name = r.To.Namespace, r.To.Name
	result := m.pv
	if m.needsCopy(r, m.pv) {
		var err error
		if result, err = m.planCopy(r, claim); err != nil {
			return err
		}
	}
	if r.To != r.Claim {
		m.warn("whatever names claim %q must name %q from now on. "+
			"Until it is stopped, a StatefulSet or GitOps makes an empty claim under the old name", r.Claim, r.To)
	}
	m.warnOfFinalizers(claim)
	return cmp.Or(m.checkDestination(result), m.checkPods(claim))
}

func (m *mover) showPlan() {
	r, n := m.record, 0
	item := func(format string, args ...any) {
		n++
		m.say("  %d. %s", n, fmt.Sprintf(format, args...))
	}
	m.say("Plan for claim %q, on volume %q:", r.From.Claim.Key(), m.pv.Name)
	if m.copies() {
		item("Take a first snapshot, of class %q, while its pods still run.", r.Copy.SnapshotClass)
	}
	for _, id := range r.Leaving {
		if claim := m.exactly(id); claim != nil && !m.stays(claim) {
			item("Keep the volume of claim %q, delete that claim, and evict its pods.", id.Key())
		}
	}
	if m.copies() {
		item("Take a last snapshot, and restore it as a disk of %s with class %q, in zone %s.",
			r.Copy.Size.Storage(), r.Copy.Class, cmp.Or(r.Copy.Zone, "any"))
		item("Give the new disk to claim %q, and remove the snapshots. The old disk is kept.", r.To.Claim.Key())
	} else {
		item("Give volume %q to claim %q.", m.pv.Name, r.To.Claim.Key())
	}
	for _, warning := range m.warnings {
		m.say("Warning: %s.", warning)
	}
}

func (m *mover) outcome() string {
	r := m.record
	switch {
	case m.copies():
		return fmt.Sprintf("claim %q has moved, with its data, from volume %q to volume %q",
			r.To.Claim.Key(), m.pv.Name, r.Copy.Volume)
	case r.Kind == moving.Move:
		return fmt.Sprintf("claim %q has volume %q, with the data of claim %q",
			r.To.Claim.Key(), m.pv.Name, r.From.Claim.Key())
	default:
		return fmt.Sprintf("claim %q has volume %q again, with its data", r.To.Claim.Key(), m.pv.Name)
	}
}

func (m *mover) showOutcome() {
	m.say("Done: %s.", m.outcome())
	var all corev1.PersistentVolumeList
	m.list(&all)
	for _, pv := range all.Items {
		displaced := pv.Spec.ClaimRef != nil &&
			slices.ContainsFunc(m.record.Leaving, func(id moving.ClaimID) bool { return id.UID == pv.Spec.ClaimRef.UID })
		if displaced && pv.Name != m.pv.Name || m.copies() && pv.Name == m.pv.Name {
			m.say("Volume %q is kept, and costs money. This command deletes its disk, which cannot be undone: %s",
				pv.Name, volume.DeleteCommand(&pv))
		}
	}
}
