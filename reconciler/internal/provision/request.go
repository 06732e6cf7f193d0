package provision

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/reconcile"
)

// request asks the cloud for a disk: it looks for one by name, and then stores the call that finishCall sends.
func (s snapshot) request(now time.Time) reconcile.Step {
	in := s.intent
	if in.LastFailure != nil && in.LastFailure.RescheduleAt != "" && in.LastFailure.RescheduleAt == s.claim.ResourceVersion && s.topology.mayReschedule() {
		return s.reschedule(fmt.Sprintf("the zone of node %q cannot supply the disk", s.topology.selected))
	}
	p, blocker := s.plan(now)
	if blocker != nil {
		return *blocker
	}
	if p.source() != in.Plan.source() && len(in.Calls) > 0 {
		// The disk of an unanswered call is known by its source.
		return s.withClaimEvent(reconcile.Wait(reason.Provisioning.Withf("the data source of claim %q has changed, and a request for the old one may yet make a disk", s.key)))
	}
	if !equality.Semantic.DeepEqual(p, in.Plan) {
		return s.withClaimEvent(s.save(reason.Provisioning.Withf("making %s for claim %q", describe(p.Disk), s.key), func(in *intent) { in.replan(p) }))
	}

	due := in.Asked
	if in.LastFailure != nil {
		due = reconcile.Latest(due, in.LastFailure.Retry)
	}
	if n := len(in.Calls); n > 0 && !s.traits.IdempotentCreate {
		// Without a token, the last call gets time to show its volume.
		due = reconcile.Latest(due, in.Calls[n-1].At.Add(s.firstVisibilityTimeout()))
	}
	if s.mayBeRestoring() {
		due = reconcile.Latest(due, s.lastSearch.Ended.Add(reconcile.Polling.After(s.lastSearch.Count)))
	}
	switch {
	case now.Before(due) && in.LastFailure != nil:
		return s.withClaimEvent(reconcile.WaitUntil(due, s.failure(*in.LastFailure)))
	case now.Before(due):
		return reconcile.WaitUntil(due, reason.Provisioning.Withf("waiting to see whether the last request for claim %q made a disk", s.key))
	case s.lastSearch.Err != nil || s.lastSearch.Began.Before(due):
		return s.search(now)
	}
	return s.save(reason.Provisioning.Withf("about to ask for %s", describe(p.Disk)), func(in *intent) {
		in.Asked, in.Term, in.LastFailure = now, s.term, nil
		in.Calls = append(in.Calls, call{At: now, Generation: in.Generation, Term: s.term})
		in.Disks = slices.DeleteFunc(in.Disks, func(e diskEntry) bool { return e.Status == closed && now.Sub(e.At) > forgetAfter+s.Provision.Window })
		for _, disk := range s.lastSearch.Value {
			if in.diskEntry(disk.ID) == nil { // It was there first, so this call must never be taken to explain it.
				in.Disks = append(in.Disks, diskEntry{ID: disk.ID, At: now, Status: closed, Adopted: true})
			}
		}
	})
}

// forgetAfter keeps the intent of a claim that fails for weeks from growing without end.
const forgetAfter = 6 * time.Hour

// replan takes a new plan, which is tried at once unless its zone has failed before.
func (in *intent) replan(p plan) {
	if _, refused := in.Refused[p.Disk.Zone]; !refused && in.LastFailure != nil && in.LastFailure.Kind != cloud.TokenSpent {
		in.LastFailure = nil
	}
	if slices.ContainsFunc(in.Calls, func(c call) bool { return c.Generation == in.Generation }) {
		in.Generation++ // The token may belong to the old parameters.
	}
	in.Plan = p
}

// finishCall sends the call that this term has stored, exactly once, and then records its answer.
func (s snapshot) finishCall(now time.Time) (reconcile.Step, bool) {
	i := slices.IndexFunc(s.intent.Calls, func(c call) bool { return c.Term == s.term })
	if i < 0 {
		return reconcile.Step{}, false
	}
	pending, spec := s.intent.Calls[i], s.intent.Plan.Disk
	spec.Token = s.intent.token()
	request := createDisk{stored: pending.At, spec: spec}
	answer := reconcile.Last(s.calls, request)
	drop := func(in *intent) { in.Calls = slices.Delete(in.Calls, i, i+1) }
	// With a token, all the calls of one generation are one.
	dropReplays := func(in *intent) {
		in.Calls = slices.DeleteFunc(in.Calls, func(c call) bool { return s.traits.IdempotentCreate && c.Generation == pending.Generation })
	}

	switch sent := answer.Count > 0; {
	case !sent && !s.needsDisk():
		return s.save(reason.ProvisioningNotAsked.Withf("claim %q needs no disk any more", s.key), drop), true
	case !sent:
		return reconcile.Call(request, reason.Provisioning.Withf("asking for %s", describe(spec))), true
	case answer.Err == nil:
		return s.save(reason.Provisioning.Withf("the cloud is making disk %s", answer.Value), func(in *intent) {
			drop(in)
			dropReplays(in)
			in.recordOwnDisk(answer.Value, answer.Ended)
		}), true
	}

	kind := cloud.KindOf(answer.Err)
	next := s.edited(func(in *intent) {
		drop(in)
		if kind == cloud.Unclear || kind == cloud.TokenSpent {
			dropReplays(in)
			in.Calls = append(in.Calls, call{At: answer.Ended, Generation: pending.Generation})
		}
		s.recordFailure(in, kind, answer.Err.Error(), now)
		if kind == cloud.TokenSpent {
			// The token's disk is deleted, or was made with other parameters and cannot be seen yet.
			in.Generation++
			in.LastFailure.Retry = now.Add(s.firstVisibilityTimeout())
		}
	})
	return s.withClaimEvent(s.store(next, s.failure(*next.LastFailure))), true
}

// recordOwnDisk records a disk that one of the intent's calls made. Only the first is wanted.
func (in *intent) recordOwnDisk(id cloud.DiskID, at time.Time) {
	switch known := in.diskEntry(id); {
	case known != nil && known.Adopted && !in.Delivered:
		known.At, known.Status = at, wanted // The token vouches for a disk that a search had passed over.
	case known != nil:
		in.Generation++ // The token leads to a disk that is already dealt with.
	case in.Delivered || in.wanted() != nil:
		in.Disks = append(in.Disks, diskEntry{ID: id, At: at, Status: discarded})
	default:
		in.Disks, in.LastFailure = append(in.Disks, diskEntry{ID: id, At: at, Status: wanted}), nil
	}
}

func (s snapshot) recordFailure(in *intent, kind cloud.Kind, message string, now time.Time) {
	in.Failures++
	in.LastFailure = &failedAttempt{Kind: kind, Message: reconcile.Truncate(message), Retry: now.Add(reconcile.RetryAfter(kind, in.Failures))}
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

var advice = map[cloud.Kind]string{
	cloud.Unclear:         "Moorage looks for the disk before it asks again",
	cloud.TokenSpent:      "Moorage looks for the disk of that earlier request before it asks again",
	cloud.Quota:           "Raise the quota or delete disks; Moorage keeps trying",
	cloud.Denied:          "Give Moorage's credentials that right; it keeps trying",
	cloud.Invalid:         "Correct the class or the claim; Moorage keeps trying",
	cloud.ZoneUnavailable: "Moorage tries again, in another zone if the claim allows one",
}

func (s snapshot) failure(b failedAttempt) reason.Reason {
	code, hint := reason.ProvisioningFailed, cmp.Or(advice[b.Kind], "Moorage keeps trying")
	switch {
	case b.Kind == cloud.Throttled:
		code = reason.Provisioning
	case b.Kind == cloud.ZoneUnavailable && s.intent != nil && s.intent.Plan.AwayFromSource:
		code, hint = reason.Provisioning, "Moorage asks for it in its source's zone"
	case b.Kind == cloud.ZoneUnavailable && s.traits.OwnZones:
		hint += ". If " + s.traits.Name + "'s zones are not named like the nodes', set --zone-map"
	}
	return code.Withf("claim %q has no disk yet: %s. %s", s.key, b.Message, hint)
}

func describe(spec cloud.DiskSpec) string {
	text := fmt.Sprintf("a disk of %dGi", spec.SizeGiB)
	if spec.Zone != "" {
		text += " in zone " + string(spec.Zone)
	}
	if source := (plan{Disk: spec}).source(); source != "" {
		text += " from " + source
	}
	return text
}
