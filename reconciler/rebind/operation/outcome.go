package operation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/rebind"
)

// checkWithin bounds the reads that follow a failure, which are made after Ctrl-C too.
const checkWithin = 5 * time.Second

// confirmOutcome reads a group's claims back before it reports success.
func (r *runner) confirmOutcome(t *task) error {
	for _, e := range t.entries {
		if !e.gives() {
			continue
		}
		to, target := e.Record.To.Claim.Key(), r.targetOf(e)
		ref := cache.Ref{Kind: cache.Claim, Namespace: to.Namespace, Name: to.Name}
		if err := r.API.Read(r.ctx, cache.Live{}, ref, cache.Ref{Kind: cache.Volume, Name: target}); err != nil {
			return err
		}
		claim, pv := r.cluster.Claims.Get(to.Namespace, to.Name), r.volume(target)
		if !volume.Paired(claim, pv) || claim.DeletionTimestamp != nil {
			return errors.New(rebind.DeletedAgain(to).Message)
		}
		if claim.UID != e.Record.To.UID {
			RaiseEvent(r.ctx, r.API.Client, claim, reason.Moved.Withf("%s", outcome(e.Record, e.Checked.Name, target)))
		}
		r.say("Done: %s.", outcome(e.Record, e.Checked.Name, target))
		if e.copies() || to != e.Record.From.Claim.Key() {
			r.renamed = append(r.renamed, pv)
		}
	}
	r.showLeftovers(t)
	return nil
}

// targetOf returns the name of the PV that a finished entry has given to its claim.
func (r *runner) targetOf(e *entry) string {
	if e.Record.Kind != moving.Move {
		return e.Checked.Name
	}
	if pv := r.volume(e.Checked.Name); e.copies() && pv != nil {
		if left, _ := moving.LeftOn(pv); left != nil {
			return left.Successor
		}
	}
	return cmp.Or(e.Record.Converted, e.Checked.Name)
}

// showLeftovers names what still costs money.
func (r *runner) showLeftovers(t *task) {
	for _, name := range slices.Sorted(maps.Keys(t.Finished)) {
		pv := r.volume(name)
		if pv == nil || pv.DeletionTimestamp != nil {
			continue
		}
		if left, _ := moving.LeftOn(pv); left != nil && left.Successor != name {
			r.say("Volume %q is kept, and costs money. This command deletes its disk, which cannot be undone: %s",
				name, volume.DeleteCommand(pv))
		}
	}
	for _, e := range t.entries {
		if e.Record.Role == moving.StaysDeleted {
			r.say("Done: volume %q is kept for the deleted claim %q. To see for how long, run: moorage undelete -n %s",
				e.Checked.Name, e.Record.Deleted.Claim.Key(), e.Record.Deleted.Claim.Namespace)
		}
		if e.Record.Copy == nil {
			continue
		}
		first, last := rebind.SnapshotsOf(r.Own, e.Record)
		for _, name := range []types.NamespacedName{first, last} {
			if r.cluster.Snapshots.Get(name.Namespace, name.Name) != nil {
				r.say("VolumeSnapshot %q was deleted, but still exists, and costs money. If its class locks snapshots, "+
					"it goes when the lock expires. To see its state, run: kubectl describe volumesnapshot %s -n %s",
					name, name.Name, name.Namespace)
			}
		}
	}
}

// explainFailure adds what has become of the data, as it is read now, and how to go on.
func (r *runner) explainFailure(failure error, entries []*entry) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.ctx), checkWithin)
	defer cancel()
	var (
		kept, problems []string
		record         *moving.Record
	)
	replace := r.Replace
	for _, e := range entries {
		name := e.Checked.Name
		replace = replace || !e.copies() && r.unplannedClaim(e) != nil
		pv, owner, err := r.readVolumeAndOwner(ctx, name)
		if stored, _ := moving.Of(cmp.Or(pv, e.Checked)); err != nil || stored != nil && pv != nil {
			record = cmp.Or(record, stored, &e.Record)
		}
		switch {
		case err != nil:
			problems = append(problems,
				fmt.Sprintf("The state of the data is not known, because volume %q could not be read.", name))
		case pv != nil && volume.Retained(pv) && pv.DeletionTimestamp == nil, rebind.IsProtected(owner):
			kept = append(kept, name)
		case e.Record.Converted != "" && r.volume(e.Record.Converted) != nil:
		case owner != nil:
			problems = append(problems,
				fmt.Sprintf("The data is on volume %q, but it is not protected: "+
					"deleting claim %q erases it. To protect it, set that volume's policy to Retain.", name, keyOf(owner)))
		default:
			problems = append(problems, fmt.Sprintf("The data may be lost: volume %q is gone, or is due to be erased. "+
				"To see its state, run: moorage explain pv/%[1]s", name))
		}
		if err != nil {
			break
		}
	}
	lines := problems[:min(len(problems), mostListed)]
	if len(problems) == 0 && len(kept) > 0 {
		lines = []string{fmt.Sprintf("No data is lost: these volumes are kept: %s.", terminal.AbbreviateList(kept))}
	}
	switch {
	case record == nil:
		lines = append(lines, "To see what is left to do, run: moorage explain pv/"+entries[0].Checked.Name)
	case record.Kind == moving.Undo:
		lines = append(lines, "To carry on: "+r.withFlags(record.Command(), false))
	case r.isNearlyFinished(record.Group):
		lines = append(lines, "To carry on: "+r.withFlags(record.Command(), replace))
	default:
		lines = append(lines, "To carry on: "+r.withFlags(record.Command(), replace),
			"To go back: "+r.withFlags(record.UndoCommand(), false))
	}
	return fmt.Errorf("%w\n%s", failure, strings.Join(lines, "\n"))
}

// isNearlyFinished reports whether a claim of a group has got its data, and has no earlier volume to go back to.
func (r *runner) isNearlyFinished(group string) bool {
	for _, j := range r.jobs {
		for _, t := range j.tasks {
			for _, e := range t.entries {
				irreversible := e.Record.Converted != "" || e.Record.Kind == moving.Undelete && e.gives() && !e.replaces
				if e.Record.Group == group && irreversible && t.Finished[e.Checked.Name] {
					return true
				}
			}
		}
	}
	resumed := slices.ContainsFunc(r.entries, func(e *entry) bool { return e.Record.Group == group && e.Seen != nil })
	return resumed && !r.canGoBack(group)
}

// withFlags adds the flags that this run was given to a stored command.
func (r *runner) withFlags(command string, replace bool) string {
	if replace {
		command += " " + flagReplace
	}
	if r.DisableEviction || r.budgetRefused {
		command += " " + flagDisableEviction
	}
	if r.ExpectNode && strings.HasPrefix(command, "moorage move") {
		command += " " + flagExpectNode
	}
	return command
}

// readVolumeAndOwner reads a PV, and the claim that it names. It reads both again if the PV has passed to another claim
// in between.
func (r *runner) readVolumeAndOwner(
	ctx context.Context, name string,
) (*corev1.PersistentVolume, *corev1.PersistentVolumeClaim, error) {
	for {
		ref := rebind.ClaimRefOf(r.volume(name))
		reads := []cache.Ref{{Kind: cache.Claim, Namespace: ref.Namespace, Name: ref.Name}, {Kind: cache.Volume, Name: name}}
		if ref.UID == "" {
			reads = reads[1:]
		}
		if err := r.API.Read(ctx, cache.Live{}, reads...); err != nil {
			return nil, nil, err
		}
		pv, owner := r.volume(name), r.cluster.Claims.Get(ref.Namespace, ref.Name)
		switch {
		case rebind.ClaimRefOf(pv) != ref:
		case owner != nil && owner.UID == ref.UID:
			return pv, owner, nil
		default:
			return pv, nil, nil
		}
	}
}

// RaiseEvent tells a claim's owner what an administrator has done. That has happened whether or not the event can be
// stored.
func RaiseEvent(ctx context.Context, c client.Client, claim *corev1.PersistentVolumeClaim, why reason.Reason) {
	now := metav1.Now()
	_ = c.Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: claim.Namespace, GenerateName: "moorage-"},
		InvolvedObject: *volume.ClaimRef(claim.Namespace, claim.Name, claim.UID),
		Type:           corev1.EventTypeNormal, Reason: why.Name, Message: engine.Truncate(why.Message),
		Source: corev1.EventSource{Component: "moorage"}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	})
}
