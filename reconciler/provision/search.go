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

// search looks for disks by the PV's name, unless the last search failed a moment ago.
func (s snapshot) search(now time.Time) engine.Step {
	if last := s.lastSearch; last.Err != nil && now.Before(last.RetryAt) {
		kind := cloud.KindOf(last.Err)
		return s.withClaimEvent(engine.WaitUntil(last.RetryAt,
			s.failure(intent.Failure{Kind: kind, Message: last.Err.Error()})))
	}
	return engine.Query(findDisks{s.name}, reason.Provisioning.Withf("looking for a disk named %s", s.name))
}

// searchForUnansweredDisks keeps searching while a call may have made a disk that has not shown itself (P7).
func (s snapshot) searchForUnansweredDisks(now time.Time) engine.Step {
	calls, last := s.intent.Calls, s.lastSearch
	if len(calls) == 0 {
		return engine.Done(reason.Settled.Withf("every request for claim %q was answered", s.key))
	}
	if last.Err != nil {
		return s.search(now)
	}
	expired := func(c intent.Call) bool { return !last.Began.Before(s.expiry(c)) }
	if slices.ContainsFunc(calls, expired) {
		why := reason.Settled.Withf("an unanswered request for claim %q has shown no disk within %s",
			s.key, s.Provision.Window)
		return s.save(why, func(in *intent.Intent) { in.Calls = slices.DeleteFunc(in.Calls, expired) }).
			Destructive(duty.DropsDiskRecord)
	}

	// Each pause is half the time that has passed since the call.
	due := calls[len(calls)-1].At
	if !last.Began.Before(due) {
		due = last.Began.Add(max(250*time.Millisecond, last.Began.Sub(due)/2))
	}
	if first := s.expiry(calls[0]); first.Before(due) {
		due = first
	}
	if now.Before(due) {
		return engine.WaitUntil(due,
			reason.Provisioning.Withf("watching for a disk that an unanswered request for claim %q may have made", s.key))
	}
	return s.search(now)
}

// expiry is when a search that finds nothing shows that a call has made no disk.
func (s snapshot) expiry(c intent.Call) time.Time {
	return engine.Latest(c.At.Add(s.Provision.Window), s.calls.InheritedUntil(c.At))
}

// recordFoundDisk enters a disk from the last search in the intent. A name is weak evidence, since backups copy it: a
// disk counts as the intent's own only if an unanswered call explains it, and each call explains one (P7).
func (s snapshot) recordFoundDisk(now time.Time) (engine.Step, bool) {
	in := s.intent
	oldestFirst := func(a, b cloud.Disk) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID)) }
	for _, disk := range slices.SortedFunc(slices.Values(s.lastSearch.Value), oldestFirst) {
		// The source is compared so that a restore never gets an empty disk, nor a new claim a backup.
		if in.FindDisk(disk.ID) != nil || s.named[disk.ID] || disk.State == cloud.DiskDeleting ||
			disk.Source != in.Plan.Source() || disk.SizeGiB < in.Plan.Disk.SizeGiB {
			continue
		}
		i := slices.IndexFunc(in.Calls, func(c intent.Call) bool { return s.explains(c, disk) })
		switch {
		case i >= 0:
			return s.save(reason.Provisioning.Withf("an unanswered request made disk %s", disk.ID), func(in *intent.Intent) {
				in.Calls = slices.Delete(in.Calls, i, i+1)
				in.RecordOwnDisk(disk.ID, now)
			}), true
		case s.needsDisk() && in.WantedDisk() == nil && disk.State != cloud.DiskFailed:
			return s.withClaimEvent(s.save(reason.Provisioning.Withf("using disk %s, which was already made for claim %q",
				disk.ID, s.key), func(in *intent.Intent) {
				in.Disks = append(in.Disks, intent.Disk{ID: disk.ID, At: now, Status: intent.Wanted, Adopted: true})
				in.LastFailure = nil
			})), true
		}
	}
	return engine.Step{}, false
}

// mayBeRestoring reports whether the last search found a disk that may be this claim's, and does not name its source
// yet. Cinder names a backup only once it is restored.
func (s snapshot) mayBeRestoring() bool {
	return s.intent.Plan.Disk.Snapshot != "" && slices.ContainsFunc(s.lastSearch.Value, func(disk cloud.Disk) bool {
		return disk.State == cloud.DiskCreating && disk.Source == "" && s.intent.FindDisk(disk.ID) == nil
	})
}

// clockSkew is how far the API server's clock may be ahead of this one.
const clockSkew = 5 * time.Minute

func (s snapshot) explains(c intent.Call, disk cloud.Disk) bool {
	return len(disk.Attachments) == 0 && !disk.InTransit && disk.SizeGiB == s.intent.Plan.Disk.SizeGiB &&
		disk.Created.Before(s.expiry(c)) && disk.Created.After(s.stored.CreationTimestamp.Add(-clockSkew))
}
