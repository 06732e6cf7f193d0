package operation

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/reconciler/rebind"
)

// findConflict returns why another operation is in the way of an entry.
func (p *planner) findConflict(e *entry) error {
	if _, err := moving.Of(e.Checked); err != nil {
		return err
	}
	for _, name := range e.names() {
		related := slices.Clone(p.busy[name])
		for _, pv := range p.cluster.VolumesNaming(name.Namespace, name.Name) {
			if _, err := moving.Of(pv); err != nil {
				return err
			}
		}
		if e.Seen == nil && p.Kind != moving.Undo {
			// A Terminating claim must be restorable at once, as the other operation may be waiting for that. The exception
			// is an undo that leaves a claim deleted: that claim would come back empty beside this one.
			related = append(related, slices.DeleteFunc(p.operationsBeside(name), func(pv string) bool {
				return p.restoresTerminating(e) && p.records[pv].Role != moving.StaysDeleted
			})...)
		}
		for _, pv := range related {
			other := p.records[pv]
			if p.planned[pv] == nil &&
				(other.Operation != e.Record.Operation || p.Kind == moving.Undelete && other.Kind == moving.Undo) {
				return anotherUnderWay(other)
			}
		}
	}
	if !e.gives() {
		return nil
	}
	to, r := e.Record.To.Claim.Key(), e.Record
	own := []string{e.Checked.Name, r.Converted, ptr.Deref(r.Copy, moving.Copy{}).Volume}
	for _, id := range r.Leaving {
		own = append(own, rebind.ProvisionedName(id))
	}
	rival := rebind.RivalFor(p.cluster, to, nil, own...)
	if rival != nil && p.planned[rival.Name] == nil {
		return fmt.Errorf("another volume, %q, is reserved for claim %q, so that claim could bind to the wrong volume. "+
			`To end that reservation and keep its data, run: kubectl patch pv %[1]s -p `+
			`'{"spec":{"persistentVolumeReclaimPolicy":"Retain","claimRef":{"uid":"%[3]s"}}}'`, rival.Name, to, moving.NoClaim)
	}
	return nil
}

// operationsBeside returns the PVs of the unfinished operations that restart a claim's pods, or other replicas of them.
// An unfinished move does not count against an undelete, whose windows are running.
func (p *planner) operationsBeside(claim types.NamespacedName) (volumes []string) {
	if p.busyOwners == nil {
		p.busyOwners = map[string][]string{}
		for _, pv := range slices.Sorted(maps.Keys(p.records)) {
			name := p.records[pv].From.Claim.Key()
			if p.records[pv].Kind == moving.Move && p.Kind != moving.Move || p.namespaces[name.Namespace] == nil {
				continue
			}
			for _, owner := range append(p.usersOf(name), p.ownersOf(name)...) {
				p.busyOwners[owner] = append(p.busyOwners[owner], pv)
			}
		}
	}
	for _, owner := range append(p.usersOf(claim), p.ownersOf(claim)...) {
		volumes = append(volumes, p.busyOwners[owner]...)
	}
	return volumes
}

// anotherUnderWay refuses a request because of an unfinished operation.
func anotherUnderWay(r *moving.Record) error {
	text := fmt.Sprintf("another %s of claim %q is under way. To finish it, run: %s",
		r.Kind, r.From.Claim.Key(), r.Command())
	if r.Kind != moving.Undo {
		text += "\nTo take it back, run: " + r.UndoCommand()
	}
	return errors.New(text)
}

// findNewOwner says whether another command has given a volume to a new entry's name since the checks. A claim with a
// newly provisioned volume is a controller's, and the protocol deals with that.
func (r *runner) findNewOwner(e *entry) error {
	claim := r.unplannedClaim(e)
	if claim == nil || e.Seen != nil || strings.HasSuffix(claim.Spec.VolumeName, string(claim.UID)) {
		return nil
	}
	return fmt.Errorf("another command has just given claim %q the volume %q", keyOf(claim), claim.Spec.VolumeName)
}

// unplannedClaim returns a claim that has an entry's name To and another volume, and that the plan does not know.
func (r *runner) unplannedClaim(e *entry) *corev1.PersistentVolumeClaim {
	to := e.Record.To.Claim
	claim := r.cluster.Claims.Get(to.Namespace, to.Name)
	if claim == nil || claim.DeletionTimestamp != nil || slices.Contains(e.Record.Leaving, moving.IDOf(claim)) ||
		claim.Spec.VolumeName == "" || claim.Spec.VolumeName == e.result.Name ||
		slices.Contains(claim.Finalizers, moving.Finalizer) {
		return nil
	}
	return claim
}

func (p *planner) restoresTerminating(e *entry) bool {
	return p.Kind == moving.Undelete &&
		slices.ContainsFunc(e.Record.Leaving, func(id moving.ClaimID) bool { return id.UID == e.Record.From.UID }) &&
		e.gives()
}
