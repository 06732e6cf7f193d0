package provision

import (
	"cmp"
	"slices"
	"time"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/intent"
	"moorage.dev/moorage/reconciler/duty"
)

// searchDisks searches for disks by the PV's name. After a failed search, it first waits for the back-off.
func (s snapshot) searchDisks(now time.Time) engine.Step {
	if last := s.lastSearch; last.Err != nil && now.Before(last.RetryAt) {
		kind := cloud.KindOf(last.Err)
		why := s.whyFailed(intent.Failure{Kind: kind, Message: last.Err.Error()})
		return s.withClaimEvent(engine.WaitUntil(last.RetryAt, why))
	}
	return engine.Query(findDisks{s.name}, reason.Provisioning.Withf("looking for a disk named %s", s.name))
}

// searchForUnansweredDisks keeps searching while a call may have created a disk that is not visible yet (P7).
func (s snapshot) searchForUnansweredDisks(now time.Time) engine.Step {
	calls, last := s.intent.Calls, s.lastSearch
	if len(calls) == 0 {
		return engine.Done(reason.Settled.Withf("every request for claim %q was answered", s.key))
	}
	if last.Err != nil {
		return s.searchDisks(now)
	}
	expired := func(c intent.Call) bool { return !last.Began.Before(s.callExpiry(c)) }
	if slices.ContainsFunc(calls, expired) {
		why := reason.Settled.Withf("an unanswered request for claim %q has shown no disk within %s",
			s.key, s.Provision.Window)
		return s.updateIntent(why, func(in *intent.Intent) { in.Calls = slices.DeleteFunc(in.Calls, expired) }).
			Destructive(duty.DropsDiskRecord)
	}

	// Each pause is half the time that has passed since the call.
	due := calls[len(calls)-1].At
	if !last.Began.Before(due) {
		due = last.Began.Add(max(250*time.Millisecond, last.Began.Sub(due)/2))
	}
	if first := s.callExpiry(calls[0]); first.Before(due) {
		due = first
	}
	if now.Before(due) {
		return engine.WaitUntil(due,
			reason.Provisioning.Withf("watching for a disk that an unanswered request for claim %q may have made", s.key))
	}
	return s.searchDisks(now)
}

// callExpiry is the time after which an empty search proves that the call created no disk.
func (s snapshot) callExpiry(c intent.Call) time.Time {
	return engine.Latest(c.At.Add(s.Provision.Window), s.calls.InheritedUntil(c.At))
}

// recordFoundDisk adds a disk from the last search to the intent. A matching name is weak evidence, because backups
// copy it. So the intent owns a disk only if an unanswered call could have created it, and each call accounts for at
// most one disk (P7).
func (s snapshot) recordFoundDisk(now time.Time) (engine.Step, bool) {
	in := s.intent
	oldestFirst := func(a, b cloud.Disk) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID)) }
	for _, disk := range slices.SortedFunc(slices.Values(s.lastSearch.Value), oldestFirst) {
		// Compare the source, so that a restore never gets an empty disk and a new claim never gets a backup's data.
		if in.FindDisk(disk.ID) != nil || s.namedByPV[disk.ID] || disk.State == cloud.DiskDeleting ||
			disk.Source != in.Plan.Source() || disk.SizeGiB < in.Plan.Disk.SizeGiB {
			continue
		}
		i := slices.IndexFunc(in.Calls, func(c intent.Call) bool { return s.mayHaveCreated(c, disk) })
		switch {
		case i >= 0:
			why := reason.Provisioning.Withf("an unanswered request made disk %s", disk.ID)
			return s.updateIntent(why, func(in *intent.Intent) {
				in.Calls = slices.Delete(in.Calls, i, i+1)
				in.RecordOwnDisk(disk.ID, now)
			}), true
		case s.needsDisk() && in.WantedDisk() == nil && disk.State != cloud.DiskFailed:
			why := reason.Provisioning.Withf("using disk %s, which was already made for claim %q", disk.ID, s.key)
			return s.withClaimEvent(s.updateIntent(why, func(in *intent.Intent) {
				in.Disks = append(in.Disks, intent.Disk{ID: disk.ID, At: now, Status: intent.Wanted, Adopted: true})
				in.LastFailure = nil
			})), true
		}
	}
	return engine.Step{}, false
}

// mayBeRestoring reports whether the last search found a disk that may belong to this claim, but does not show its
// source yet. Cinder shows a backup as the source only after the restore has finished.
func (s snapshot) mayBeRestoring() bool {
	return s.intent.Plan.Disk.Snapshot != "" && slices.ContainsFunc(s.lastSearch.Value, func(disk cloud.Disk) bool {
		return disk.State == cloud.DiskCreating && disk.Source == "" && s.intent.FindDisk(disk.ID) == nil
	})
}

// clockSkew is how far the API server's clock may be ahead of this one.
const clockSkew = 5 * time.Minute

func (s snapshot) mayHaveCreated(c intent.Call, disk cloud.Disk) bool {
	return len(disk.Attachments) == 0 && !disk.InTransit && disk.SizeGiB == s.intent.Plan.Disk.SizeGiB &&
		disk.Created.Before(s.callExpiry(c)) && disk.Created.After(s.stored.CreationTimestamp.Add(-clockSkew))
}
