package uninstall

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"moorage.dev/moorage/cmd/moorage/cli/internal/checklist"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/reconciler/undelete"
)

// removeUndeleteFinalizers removes the undelete finalizer from every claim. It only reports the volumes that are kept
// for deleted claims, because only the operator may decide to erase their data.
func (j *job) removeUndeleteFinalizers(ctx context.Context) {
	var (
		own     = j.settings.Namespace
		names   []string
		failure error
	)
	for _, claim := range undelete.ManagedClaims(j.api.Cluster, own) {
		last, err := j.runSteps(ctx, func(pass engine.Pass) engine.Step {
			return undelete.Withdraw(j.api.Cluster, j.settings, claim, pass, time.Now())
		})
		if last.Verb == engine.VerbWait && last.Why.Fix != "" {
			j.list.Add("undelete", checklist.Failure, last.Why.Fix, "%s", last.Why.Cause())
			continue
		}
		failure = cmp.Or(failure, err)
		if !holding.Is(own, claim) {
			names = append(names, claim.Namespace+"/"+claim.Name)
		}
	}
	slices.Sort(names)
	if len(names) > 0 || failure != nil {
		j.reportResult("undelete", fmt.Sprintf("the finalizer of claims (%s)", terminal.AbbreviateList(names)),
			"removed", failure)
	}
	for _, d := range holding.List(j.api.Cluster, own, "", "") {
		j.list.Add("undelete", checklist.Failure,
			fmt.Sprintf("To restore the claim, run: %s. To erase its data instead, run: %s", d.Command(), d.PurgeCommand()),
			"volume %q is kept, with the data of deleted claim %q", d.Holding.Spec.VolumeName, d.Claim.Key())
	}
}

// reportUnfinishedMoves reports each unfinished move or undelete. The commands that finish them need Moorage's
// namespace, but not a running Moorage.
func (j *job) reportUnfinishedMoves() {
	for _, pv := range j.api.Volumes.List() {
		record, _ := moving.Of(pv)
		if record == nil {
			continue
		}
		from := record.From.Claim.Key()
		if claim := j.api.Claims.Get(from.Namespace, from.Name); record.IsRestored(pv, claim) {
			j.list.Add("move", checklist.Failure,
				fmt.Sprintf("The volume keeps its data and the policy Retain. Before the move, its policy was %s. "+
					"Remove the move's finalizer and record: %s", record.From.Policy, moving.ForgetCommand(pv, claim)),
				"volume %q has the record of a move that began with an earlier claim %q, as after a restore from a backup. "+
					"That move cannot be finished", pv.Name, from)
			continue
		}
		j.list.Add("move", checklist.Failure, "Finish it: "+record.Command(), "the %s of claim %q has not finished",
			record.Kind, from)
	}
}
