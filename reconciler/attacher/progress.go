package attacher

import (
	"slices"
	"strings"
	"time"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/poll"
	"moorage.dev/moorage/internal/engine"
)

// A cloud's reads can be stale, and a later read can return an older state. Its answer to an attach or a detach is
// always current. So a single reading is trusted only if such an answer confirms it. Otherwise a decision needs a
// stable view: many readings in a row that agree.
const (
	stableFor      = 2 * time.Second
	stableReadings = 8
	// consistentAfter is the greatest age of the state that a stale read of the cloud may return.
	consistentAfter = 5 * time.Minute
	// reusableFor is how old a reading may be for allowsFirstAttach.
	reusableFor = 10 * time.Second
)

// operation is the action that is in progress for an attachment.
type operation string

const (
	opNone   operation = ""
	opAttach           = operation(poll.Attach)
	opDetach           = operation(poll.Detach)
	// opVerify is for an attached disk that drift detection did not find on its machine.
	opVerify operation = "verify"
)

// progress is what the engine's record holds for one attachment, from the time that its current operation became
// necessary.
type progress struct {
	goal  operation
	began time.Time

	// answered is the last call that reached the cloud, or "". refusal is that call's error.
	answered operation
	refusal  error
	// throttled is set if a later call was rate limited, which says nothing about the disk.
	throttled error
	// refusals counts consecutive refused calls. accepts counts the accepted calls whose operation is goal.
	refusals, accepts int
	retryAt           time.Time
	// accepted is the attach in progress, if this process started it.
	accepted    *cloud.Attachment
	view        view
	initialized engine.Result[bool]

	// Until these times a call that got no clear answer may still take effect, even one that another leader sent or that
	// was for another VolumeAttachment.
	attachMayLand, detachMayLand time.Time
	// statusMayLand is the same for a write to this version of the VolumeAttachment.
	statusMayLand time.Time
	// attachedSince is set if the VolumeAttachment says attached. attachingSince is set while the cloud says attaching.
	// unusedSince is set for a disk that is to be detached and does not seem to be mounted.
	attachedSince, attachingSince, unusedSince time.Time
	// neverSeenUsed says that the disk has seemed unused ever since the detach became necessary.
	neverSeenUsed bool
}

// view is the latest reading of a disk, if that reading began later than after. since and count say for how long, and
// in how many readings, the cloud has reported the same state.
type view struct {
	poll.Reading[cloud.Disk]
	after time.Time
	since time.Time
	count int
}

func (a attachment) gatherProgress(goal operation, pass engine.Pass) progress {
	record, p := pass.Record, progress{goal: goal}
	since := func(condition string) time.Time {
		return record.Since(condition + string(a.UID) + string(a.instance()))
	}
	if a.Status.Attached {
		p.attachedSince = since("attached")
	}
	if goal == opNone {
		return p
	}
	p.began, p.initialized = since(string(goal)), engine.Last(record, checkInitialized{a.disk.CloudID()})
	p.attachMayLand, p.detachMayLand = record.MayLandUntil(a.request(opAttach)), record.MayLandUntil(a.request(opDetach))
	write := engine.Write{Target: cache.RefOf(a.VolumeAttachment), Version: a.ResourceVersion}
	p.statusMayLand = engine.Latest(record.MayLandUntil(write), record.InheritedUntil(a.CreationTimestamp.Time))

	after, refusedAt := p.began, time.Time{}
	for _, result := range a.resultsSince(p.began, record) {
		p.add(result)
		if p.throttled == nil {
			refusedAt = result.Began
			if cloud.KindOf(result.Err) != cloud.NotAttached { // NotAttached confirms the earlier readings, so they stay valid.
				after = result.Ended
			}
		}
	}
	reading := pass.Disk(a.disk.CloudID())
	if goal == opDetach && !p.attachMayLand.IsZero() && reading.At.After(p.attachMayLand) {
		// P4: the attach may have taken effect after every reading and refusal from before attachMayLand, so ignore those.
		after = engine.Latest(after, p.attachMayLand)
		if p.refusal != nil && refusedAt.Before(p.attachMayLand) {
			p.answered, p.refusal = opNone, nil
		}
	}
	if goal == opAttach && p.answered == opNone && allowsFirstAttach(reading, after) {
		after = reading.At.Add(-time.Nanosecond)
	}
	p.view.after = after
	if reading.At.After(after) {
		p.view.Reading = reading
		p.view.since, p.view.count = reading.Agreed(after)
	}

	if entry, _ := p.view.entry(a.instance()); entry.State == cloud.Attaching || p.view.Err != nil {
		p.attachingSince = engine.Latest(since("attaching"), after)
	}
	if goal == opDetach && (!a.sameMachine || !a.disk.InUseOn(a.node) || !a.seemsUsed()) {
		p.unusedSince = since("unused")
		p.neverSeenUsed = !p.unusedSince.After(since(string(goal)))
	}
	return p
}

// allowsFirstAttach reports whether a reading from shortly before an attach became necessary can replace a new one. The
// creation or the last detach usually leaves such a reading. The reading must show a free disk that is not
// multi-attach, so the cloud itself refuses the attach if another machine has taken the disk since (P4).
func allowsFirstAttach(r poll.Reading[cloud.Disk], began time.Time) bool {
	disk := r.Value
	return !r.At.After(began) && began.Sub(r.At) < reusableFor &&
		disk.State == cloud.DiskReady && !disk.MultiAttach && len(disk.Attachments) == 0 && !disk.InTransit
}

// result is the answer to an attach or a detach.
type result struct {
	engine.Result[cloud.Attachment]
	called operation
}

func (a attachment) resultsSince(began time.Time, record *engine.Record) (results []result) {
	for _, op := range []operation{opAttach, opDetach} {
		for _, r := range engine.Results(record, a.request(op)) {
			if !r.Began.Before(began) {
				results = append(results, result{r, op})
			}
		}
	}
	slices.SortStableFunc(results, func(x, y result) int { return x.Began.Compare(y.Began) })
	return results
}

func (p *progress) add(r result) {
	kind := cloud.KindOf(r.Err)
	p.throttled, p.retryAt = nil, r.RetryAt
	if kind == cloud.Throttled {
		p.throttled = r.Err
		return
	}
	p.answered, p.refusal = r.called, r.Err
	switch {
	case kind == cloud.Unclear, r.Err == nil && r.called == opDetach:
		p.accepted = nil
	case r.Err == nil:
		p.accepted = &r.Value
	}
	if r.Err != nil {
		p.refusals++
		return
	}
	p.refusals, p.retryAt = 0, r.Ended
	if r.called != p.goal {
		return
	}
	p.accepts++
	if p.accepts == 1 {
		p.began = r.Ended // Time spent waiting for the rate limit does not count toward the cloud's time.
	} else {
		p.retryAt = r.Ended.Add(engine.Transient.After(p.accepts))
	}
}

// refused reports whether the last answer was to this call, and was an error of one of these kinds. A call that was
// accepted matches no kind.
func (p progress) refused(called operation, kinds ...cloud.Kind) bool {
	return p.answered == called && slices.Contains(kinds, cloud.KindOf(p.refusal))
}

func (p progress) wasAccepted(called operation) bool { return p.answered == called && p.refusal == nil }

func (v view) known() bool { return v.count > 0 && v.Err == nil }

func (v view) stable() bool {
	return v.known() && v.count >= stableReadings && v.At.Sub(v.since) >= stableFor
}

func (v view) entry(instance cloud.InstanceID) (cloud.Attachment, bool) {
	i := slices.IndexFunc(v.Value.Attachments, func(a cloud.Attachment) bool { return sameInstance(a.Instance, instance) })
	if i < 0 {
		return cloud.Attachment{}, false
	}
	return v.Value.Attachments[i], true
}

// showsNotOn reports whether the reading shows that the disk is not on the machine.
func (v view) showsNotOn(instance cloud.InstanceID) bool {
	_, listed := v.entry(instance)
	return v.known() && !listed
}

func sameInstance(a, b cloud.InstanceID) bool { return strings.EqualFold(string(a), string(b)) }
