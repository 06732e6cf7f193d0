package provision

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/intent"
)

// requestDisk asks the cloud for a disk. It first searches for an existing disk by name. It then stores a call in the
// intent, which finishCall sends.
func (s snapshot) requestDisk(now time.Time) engine.Step {
	in := s.intent
	if in.LastFailure != nil && in.LastFailure.RescheduleAt != "" &&
		in.LastFailure.RescheduleAt == s.claim.ResourceVersion && s.topology.mayReschedule() {
		return s.rescheduleClaim(fmt.Sprintf("the zone of node %q cannot supply the disk", s.topology.selected))
	}
	p, blocker := s.planDisk(now)
	if blocker != nil {
		return *blocker
	}
	if p.Source() != in.Plan.Source() && len(in.Calls) > 0 {
		// Keep the old plan for now: the disk of an unanswered call is recognized by the plan's source.
		why := reason.Provisioning.Withf(
			"the data source of claim %q has changed, and a request for the old one may yet make a disk", s.key)
		return s.withClaimEvent(engine.Wait(why))
	}
	if !equality.Semantic.DeepEqual(p, in.Plan) {
		why := reason.Provisioning.Withf("making %s for claim %q", describeDisk(p.Disk), s.key)
		return s.withClaimEvent(s.updateIntent(why, func(in *intent.Intent) { in.Replan(p) }))
	}

	due := in.Asked
	if in.LastFailure != nil {
		due = engine.Latest(due, in.LastFailure.Retry)
	}
	if n := len(in.Calls); n > 0 && !s.traits.IdempotentCreate {
		// Without an idempotency token, wait for the last call's disk to become visible before sending another call.
		due = engine.Latest(due, in.Calls[n-1].At.Add(s.firstVisibilityTimeout()))
	}
	if s.mayBeRestoring() {
		due = engine.Latest(due, s.lastSearch.Ended.Add(engine.Polling.After(s.lastSearch.Count)))
	}
	switch {
	case now.Before(due) && in.LastFailure != nil:
		return s.withClaimEvent(engine.WaitUntil(due, s.whyFailed(*in.LastFailure)))
	case now.Before(due):
		return engine.WaitUntil(due,
			reason.Provisioning.Withf("waiting to see whether the last request for claim %q made a disk", s.key))
	case s.lastSearch.Err != nil || s.lastSearch.Began.Before(due):
		return s.searchDisks(now)
	}
	return s.updateIntent(reason.Provisioning.Withf("about to ask for %s", describeDisk(p.Disk)), func(in *intent.Intent) {
		in.Asked, in.Term, in.LastFailure = now, s.term, nil
		in.Calls = append(in.Calls, intent.Call{At: now, Generation: in.Generation, Term: s.term})
		in.Disks = slices.DeleteFunc(in.Disks, func(e intent.Disk) bool {
			return e.Status == intent.Closed && now.Sub(e.At) > forgetAfter+s.Provision.Window
		})
		for _, disk := range s.lastSearch.Value {
			// This disk existed before the call, so it must never be attributed to the call.
			if in.FindDisk(disk.ID) == nil {
				in.Disks = append(in.Disks, intent.Disk{ID: disk.ID, At: now, Status: intent.Closed, Adopted: true})
			}
		}
	})
}

// forgetAfter is when closed disks are dropped from an intent. Otherwise the intent of a claim that fails for weeks
// would grow without limit.
const forgetAfter = 6 * time.Hour

// finishCall sends the call that this leadership term stored, exactly once, and then records the result.
func (s snapshot) finishCall(now time.Time) (engine.Step, bool) {
	i := slices.IndexFunc(s.intent.Calls, func(c intent.Call) bool { return c.Term == s.term })
	if i < 0 {
		return engine.Step{}, false
	}
	pending, spec := s.intent.Calls[i], s.intent.Plan.Disk
	spec.Token = s.intent.Token()
	request := createDisk{stored: pending.At, spec: spec}
	answer := engine.Last(s.calls, request)
	drop := func(in *intent.Intent) { in.Calls = slices.Delete(in.Calls, i, i+1) }
	// With an idempotency token, the cloud treats all calls of one generation as the same call.
	dropReplays := func(in *intent.Intent) {
		in.Calls = slices.DeleteFunc(in.Calls,
			func(c intent.Call) bool { return s.traits.IdempotentCreate && c.Generation == pending.Generation })
	}

	switch sent := answer.Count > 0; {
	case !sent && !s.needsDisk():
		return s.updateIntent(reason.ProvisioningNotAsked.Withf("claim %q needs no disk any more", s.key), drop), true
	case !sent:
		return engine.Call(request, reason.Provisioning.Withf("asking for %s", describeDisk(spec))), true
	case answer.Err == nil:
		why := reason.Provisioning.Withf("the cloud is making disk %s", answer.Value)
		return s.updateIntent(why, func(in *intent.Intent) {
			drop(in)
			dropReplays(in)
			in.RecordOwnDisk(answer.Value, answer.Ended)
		}), true
	}

	kind := cloud.KindOf(answer.Err)
	next := s.editedIntent(func(in *intent.Intent) {
		drop(in)
		if kind == cloud.Unclear || kind == cloud.TokenSpent {
			dropReplays(in)
			in.Calls = append(in.Calls, intent.Call{At: answer.Ended, Generation: pending.Generation})
		}
		if kind == cloud.Throttled {
			// The engine retries throttled calls in turns. A back-off would leave the rate limit unused, and would delay
			// most the claims that have waited longest.
			in.LastFailure = &intent.Failure{Kind: kind, Message: engine.Truncate(answer.Err.Error()), Retry: answer.RetryAt}
			return
		}
		s.recordFailure(in, kind, answer.Err.Error(), now)
		if kind == cloud.TokenSpent {
			// The token's disk was deleted, or was created with other parameters and is not visible yet.
			in.Generation++
			in.LastFailure.Retry = now.Add(s.firstVisibilityTimeout())
		}
	})
	return s.withClaimEvent(s.storeIntent(next, s.whyFailed(*next.LastFailure))), true
}

func (s snapshot) recordFailure(in *intent.Intent, kind cloud.Kind, message string, now time.Time) {
	in.Failures++
	in.LastFailure = &intent.Failure{
		Kind: kind, Message: engine.Truncate(message), Retry: now.Add(engine.RetryAfter(kind, in.Failures)),
	}
	if kind != cloud.ZoneUnavailable {
		return
	}
	if in.Refused == nil {
		in.Refused = map[cloud.Zone]time.Time{}
	}
	in.Refused[in.Plan.Disk.Zone] = now
	if in.Plan.FollowsNode && s.claim != nil {
		in.LastFailure.RescheduleAt = s.claim.ResourceVersion
	}
}

// nextAttempt says what Moorage does after a failure that needs no help.
var nextAttempt = map[cloud.Kind]string{
	cloud.Unclear:         "Moorage looks for the disk before it asks again",
	cloud.TokenSpent:      "Moorage looks for the disk of that earlier request before it asks again",
	cloud.ZoneUnavailable: "Moorage tries again, in another zone if the claim allows one",
}

func (s snapshot) whyFailed(b intent.Failure) reason.Reason {
	code, next, fix := reason.ProvisioningFailed, cmp.Or(nextAttempt[b.Kind], "Moorage keeps trying"), ""
	switch {
	case b.Kind == cloud.Throttled:
		code = reason.Provisioning
	case b.Kind == cloud.Quota:
		fix = fmt.Sprintf("Raise the quota in %s, or delete disks that are no longer needed", s.traits.Name)
	case b.Kind == cloud.Denied:
		fix = "Give Moorage's cloud credentials the permission that the error names"
	case b.Kind == cloud.Invalid:
		fix = fmt.Sprintf("Correct the setting that the error names, in claim %q, in its StorageClass or in %s",
			s.key, s.traits.Name)
	case b.Kind == cloud.ZoneUnavailable && s.intent != nil && s.intent.Plan.AwayFromSource:
		code, next = reason.Provisioning, "Moorage asks for the disk in its source's zone"
	case b.Kind == cloud.ZoneUnavailable && s.traits.OwnZones:
		fix = fmt.Sprintf("If the zones of %s have other names than the zones of the nodes, set --zone-map", s.traits.Name)
	}
	return code.Withf("claim %q has no disk yet: %s. %s", s.key, b.Message, next).WithFix("%s", fix)
}

func describeDisk(spec cloud.DiskSpec) string {
	text := fmt.Sprintf("a disk of %dGi", spec.SizeGiB)
	if spec.Zone != "" {
		text += " in zone " + string(spec.Zone)
	}
	if source := (intent.Plan{Disk: spec}).Source(); source != "" {
		text += " from " + source
	}
	return text
}
