package attacher

import (
	"slices"
	"strings"
	"time"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/poll"
)

// A cloud's reads lag and go backwards, but its answer to an attach or a detach is about the present. So one reading is
// believed only where such an answer bears it out. Otherwise it takes a steady view: many readings in a row that agree.
const (
	stableFor      = 2 * time.Second
	stableReadings = 8
	// consistentAfter is how far back EC2 says that a read may go.
	consistentAfter = 5 * time.Minute
	// landsWithin is how long a call with no clear answer is expected to take effect after all.
	landsWithin = 30 * time.Second

	firstRetry = 250 * time.Millisecond
	lastRetry  = 30 * time.Second
	// busyTries are made a second apart, for as long as the cloud's own work on a disk usually takes.
	busyTries = 20
	// lastSlowRetry is for refusals that last until somebody acts.
	lastSlowRetry = 2 * time.Minute
)

// operation is what is being done about an attachment.
type operation string

const (
	opNone   operation = ""
	opAttach operation = "attach"
	opDetach operation = "detach"
	// opVerify is for an attached disk that the survey did not find where it should be.
	opVerify operation = "verify"
)

// goal is what progress is towards. When it changes, what was learned on the way no longer counts.
type goal struct {
	operation operation
	instance  cloud.InstanceID
}

// progress is what this process has done and seen for one attachment. Losing it costs a call and some reads.
type progress struct {
	goal  goal
	began time.Time

	calling bool
	// answered is the last call that reached the cloud, or "", and refusal its error.
	answered operation
	refusal  error
	// throttled is set if a later call was turned away, which says nothing of the disk.
	throttled error
	// refusals counts those in a row, and accepts the accepted calls that were towards the goal.
	refusals, accepts int
	retryAt           time.Time
	// accepted is the attach that is under way, if this process began it.
	accepted *cloud.Attachment
	// heldSince is when the machine got the disk, where the cloud tells.
	heldSince time.Time
	// usedAt is when a disk that is to be detached last seemed to be mounted.
	usedAt time.Time
	view   view

	// These outlive a goal. mayLand is until when an unclear attach may yet take effect.
	mayLand time.Time
	// leftUnused is set if the Node was seen to go while its kubelet was not using the disk.
	leftUnused bool
}

// view is the latest reading of a disk that began after some moment, and how long readings have said the same.
type view struct {
	poll.Reading[cloud.Disk]
	after time.Time
	since time.Time
	count int
}

// towards returns progress for a goal: this one, or a fresh one if the goal has changed.
func (p progress) towards(g goal, now time.Time) progress {
	if p.goal == g || p.calling {
		return p
	}
	return progress{goal: g, began: now, view: view{after: now}, mayLand: p.mayLand, leftUnused: p.leftUnused}
}

// seeing takes in the poller's latest reading.
func (p progress) seeing(r poll.Reading[cloud.Disk]) progress {
	v := &p.view
	if !r.At.After(v.after) || !r.At.After(v.At) {
		return p
	}
	if p.goal.operation == opDetach && !p.mayLand.IsZero() && !r.At.Before(p.mayLand) {
		// P4: the attach may have landed after all that was read and refused so far, and this reading may be stale.
		if p.mayLand, v.count = (time.Time{}), 0; p.refusal != nil {
			p.answered, p.refusal = opNone, nil
		}
	}
	if v.count == 0 || !alike(v.Reading, r) {
		v.since, v.count = r.At, 0
	}
	v.Reading = r
	v.count++
	if entry, listed := v.entry(p.goal.instance); listed && entry.Since.After(p.heldSince) {
		p.heldSince = entry.Since
	}
	return p
}

// after takes in the answer to a call. retryThrottled is the turn that a throttled call is given.
func (p progress) after(called operation, accepted cloud.Attachment, err error, now, retryThrottled time.Time) progress {
	p.calling, p.throttled = false, nil
	kind := cloud.KindOf(err)
	if kind == cloud.Throttled {
		p.throttled, p.retryAt = err, retryThrottled
		return p
	}
	p.answered, p.refusal = called, err
	if kind != cloud.NotAttached { // That one bears out what was read before it.
		p.view = view{after: now}
	}
	if called == opDetach && err == nil || kind == cloud.Unclear {
		p.accepted = nil
	}
	switch {
	case called != opAttach:
	case err == nil:
		p.accepted = &accepted // An earlier, unclear call may still be on its way.
	case kind == cloud.Unclear:
		p.mayLand = now.Add(landsWithin)
	}
	if err != nil {
		p.retryAt = now.Add(backOff(p.refusals, kind))
		p.refusals++
		return p
	}
	p.refusals, p.retryAt = 0, now
	if called == p.goal.operation {
		if p.accepts == 0 {
			p.began = now // The wait for a turn does not count against the cloud.
		} else {
			p.retryAt = now.Add(backOff(p.accepts, kind))
		}
		p.accepts++
	}
	return p
}

func backOff(tries int, kind cloud.Kind) time.Duration {
	pause := firstRetry << min(tries, 10)
	switch {
	case lasting(kind):
		return min(4*pause, lastSlowRetry)
	case kind == cloud.Busy && tries < busyTries:
		return min(pause, time.Second)
	default:
		return min(pause, lastRetry)
	}
}

// lasting reports whether a refusal is unlikely to pass by itself.
func lasting(kind cloud.Kind) bool {
	return slices.Contains([]cloud.Kind{cloud.InstanceFull, cloud.WrongZone, cloud.Quota, cloud.Invalid, cloud.Denied}, kind)
}

// refused reports whether the last answer was to this call, and of one of these kinds. No kind is an acceptance.
func (p progress) refused(called operation, kinds ...cloud.Kind) bool {
	return p.answered == called && slices.Contains(kinds, cloud.KindOf(p.refusal))
}

func (p progress) wasAccepted(called operation) bool { return p.answered == called && p.refusal == nil }

func alike(a, b poll.Reading[cloud.Disk]) bool {
	same := func(x, y cloud.Attachment) bool {
		return x.Instance == y.Instance && x.State == y.State && x.Device == y.Device && x.Since.Equal(y.Since)
	}
	return a.Found == b.Found && (a.Err == nil) == (b.Err == nil) && a.Value.InTransit == b.Value.InTransit &&
		len(a.Value.Attachments) == len(b.Value.Attachments) &&
		!slices.ContainsFunc(a.Value.Attachments, func(x cloud.Attachment) bool {
			return !slices.ContainsFunc(b.Value.Attachments, func(y cloud.Attachment) bool { return same(x, y) })
		})
}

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

// clearOf reports whether the reading shows that the machine does not hold the disk.
func (v view) clearOf(instance cloud.InstanceID) bool {
	_, listed := v.entry(instance)
	return v.known() && !listed
}

func sameInstance(a, b cloud.InstanceID) bool { return strings.EqualFold(string(a), string(b)) }
