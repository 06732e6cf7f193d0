package uninstall

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"moorage.dev/moorage/cmd/moorage/cli/internal/checklist"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/reconciler/undelete"
)

// deletedClaims takes undelete's finalizer off every claim. The volumes that are kept stay, as only the operator can
// let data go.
func (j *job) deletedClaims(ctx context.Context) {
	var (
		own     = j.settings.Namespace
		names   []string
		failure error
	)
	for _, claim := range undelete.Involved(j.api.Cluster, own) {
		last, err := j.settle(ctx, func(pass engine.Pass) engine.Step {
			return undelete.Withdraw(j.api.Cluster, j.settings, claim, pass, time.Now())
		})
		if last.Why.Code == reason.ClaimInUse {
			j.list.Add("undelete", checklist.Failure, "Stop its pods, and run this again. Its data is then kept", "%s",
				last.Why.Message)
		} else if failure = cmp.Or(failure, err); !holding.Is(own, claim) {
			names = append(names, claim.Namespace+"/"+claim.Name)
		}
	}
	slices.Sort(names)
	if len(names) > 0 || failure != nil {
		j.report("undelete", fmt.Sprintf("the finalizer of claims (%s)", terminal.Some(names)), "removed", failure)
	}
	for _, d := range holding.List(j.api.Cluster, own, "", "") {
		j.list.Add("undelete", checklist.Failure,
			fmt.Sprintf("To restore the claim, run: %s. To erase its data instead, run: %s", d.Command(), d.PurgeCommand()),
			"volume %q is kept, with the data of deleted claim %q", d.Holding.Spec.VolumeName, d.Claim.Key())
	}
}

// moves names those that are unfinished. Their commands need no Moorage, but they need its namespace.
func (j *job) moves() {
	for _, pv := range j.api.Volumes.List() {
		if record, _ := moving.Of(pv); record != nil {
			j.list.Add("move", checklist.Failure, "Finish it: "+record.Command(), "the %s of claim %q has not finished",
				record.Kind, record.From.Claim.Key())
		}
	}
}
