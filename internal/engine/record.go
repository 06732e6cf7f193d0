package engine

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
)

const (
	// LandsWithin is how long a write or a call that got no clear response may still take effect ("land"). During that
	// time the write or call is "in doubt".
	LandsWithin = 30 * time.Second
	// These limits bound the Record of a key that waits for weeks. It keeps at most maxResults results, and keeps an
	// inDoubt entry for doubtRetention after the entry has expired.
	maxResults     = 64
	doubtRetention = 10 * time.Minute
)

// Record is all that the engine remembers about one key: its calls and their results, the writes and calls that may
// still take effect, and how long conditions have been true. It is only a cache. When the key is done, the Record is
// dropped, except for writes and calls that may still take effect. A nil Record remembers nothing, which suits a CLI
// command.
type Record struct {
	clock     func() time.Time
	termBegan time.Time
	// takeoverDoubt is how long after termBegan the attempts of the previous leader are in doubt.
	takeoverDoubt time.Duration

	// results is ordered from oldest to newest.
	results []Result[any]
	// inDoubt maps the name of a write or a call to the time until which it may still take effect.
	inDoubt    map[string]time.Time
	lastChange time.Time
	conditions []condition
	// gatheredAt is the start time shared by all conditions that first become true in the current gather.
	gatheredAt time.Time
	// readBack is the target of a failed write. It must be read live before the next decision.
	readBack *cache.Ref
	// failedPasses counts consecutive failed passes.
	failedPasses int
	announced    map[types.UID]*announcement
}

// NewRecord returns an empty Record. termBegan is the start of the current term of leadership.
func NewRecord(clock func() time.Time, termBegan time.Time) *Record {
	return &Record{clock: clock, termBegan: termBegan, takeoverDoubt: LandsWithin}
}

// Outcome describes one attempt to send a request.
type Outcome struct {
	Request      string
	Began, Ended time.Time
	Err          error
	// Count is how often the request has been sent. Failures is the number of consecutive failures up to this attempt. A
	// throttled attempt is not counted as a failure: it says nothing about the request, and many can occur within a
	// second.
	Count, Failures int
	// RetryAt is the earliest time at which the engine sends a failed request again.
	RetryAt time.Time
}

// Result is an Outcome and the response. The zero value means that the request was never sent.
type Result[T any] struct {
	Outcome
	Value T
}

// Results returns the recent results of a request, oldest first. Of consecutive throttled results, only the last is
// included.
func Results[T any](r *Record, request Request[T]) (results []Result[T]) {
	if r == nil || len(r.results) == 0 {
		return nil
	}
	name := request.String()
	for _, result := range r.results {
		if result.Request == name {
			value, _ := result.Value.(T)
			results = append(results, Result[T]{result.Outcome, value})
		}
	}
	return results
}

// Last returns the latest result of a request.
func Last[T any](r *Record, request Request[T]) (last Result[T]) {
	if results := Results(r, request); len(results) > 0 {
		last = results[len(results)-1]
	}
	return last
}

// Send carries out a step whose verb is VerbCall, and records its result.
func (r *Record) Send(ctx context.Context, clients Clients, step Step) error {
	began := r.clock()
	value, err := step.call.send(ctx, clients)
	result := Result[any]{Outcome{Request: step.call.name, Began: began, Ended: r.clock(), Err: err, Count: 1}, value}
	var earlier Outcome
	if i := r.indexOfLast(step.call.name); i >= 0 {
		earlier = r.results[i].Outcome
		if throttled(earlier.Err) && throttled(err) {
			r.results = slices.Delete(r.results, i, i+1)
		}
	}
	result.Count += earlier.Count
	if err != nil {
		result.Failures = earlier.Failures
		if !throttled(err) {
			result.Failures++
		}
		result.RetryAt = result.Ended.Add(RetryAfter(cloud.KindOf(err), result.Failures))
	}
	r.results = append(r.results[max(len(r.results)+1-maxResults, 0):], result)
	if step.call.changes {
		r.noteChange(step.call.name, cloud.KindOf(err) == cloud.Unclear)
	}
	return err
}

func throttled(err error) bool { return cloud.KindOf(err) == cloud.Throttled }

func (r *Record) indexOfLast(request string) int {
	for i, result := range slices.Backward(r.results) {
		if result.Request == request {
			return i
		}
	}
	return -1
}

// Write identifies an API write by its target and the resourceVersion that guards it. Version is empty for a create.
type Write struct {
	Target  cache.Ref
	Version string
}

func (w Write) String() string { return "write " + w.Target.String() + "@" + w.Version }

// MayLandUntil returns the time until which a Write or a Request that got no clear response may take effect. The time
// may be in the past, and is zero if the attempt is not in doubt. A read from before that time does not prove that the
// attempt failed.
func (r *Record) MayLandUntil(attempt fmt.Stringer) time.Time {
	if r == nil || len(r.inDoubt) == 0 {
		return time.Time{}
	}
	return r.inDoubt[attempt.String()]
}

// Inherit records that the previous leader may have sent a Write or a Request. The attempt is in doubt for the first
// LandsWithin of this term.
func (r *Record) Inherit(attempt fmt.Stringer) {
	r.markInDoubt(attempt.String(), r.termBegan.Add(r.takeoverDoubt))
}

// InheritedUntil returns the time until which an earlier leader's call may take effect, given when the intent to make
// the call was stored. That leader may have sent the call at any time up to the end of its term. The result is zero if
// the intent was stored in the current term.
func (r *Record) InheritedUntil(stored time.Time) time.Time {
	if r == nil || !stored.Before(r.termBegan) {
		return time.Time{}
	}
	return r.termBegan.Add(r.takeoverDoubt)
}

// LastChange returns when the key's last write, or last call other than a query, returned. Evidence from before that
// time has already been acted on.
func (r *Record) LastChange() time.Time {
	if r == nil {
		return time.Time{}
	}
	return r.lastChange
}

func (r *Record) noteChange(name string, unclear bool) {
	r.lastChange = r.clock()
	if unclear {
		r.forgetDoubts(r.lastChange.Add(-doubtRetention))
		r.markInDoubt(name, r.lastChange.Add(LandsWithin))
	}
}

func (r *Record) markInDoubt(name string, until time.Time) {
	if r.inDoubt == nil {
		r.inDoubt = map[string]time.Time{}
	}
	r.inDoubt[name] = Latest(r.inDoubt[name], until)
}

func (r *Record) forgetDoubts(endedBy time.Time) {
	maps.DeleteFunc(r.inDoubt, func(_ string, until time.Time) bool { return !until.After(endedBy) })
}

// condition is something that every gather has found true since some time.
type condition struct {
	name  string
	since time.Time
	seen  bool
}

// Since records that the current gather finds the named condition true. It returns the time since which every gather
// has found it true. The time comes from this process's clock, so callers need not compare another machine's timestamps
// with that clock.
func (r *Record) Since(name string) time.Time {
	if r == nil {
		return time.Now()
	}
	i := slices.IndexFunc(r.conditions, func(c condition) bool { return c.name == name })
	if r.gatheredAt.IsZero() {
		r.gatheredAt = r.clock()
	}
	if i < 0 {
		i, r.conditions = len(r.conditions), append(r.conditions, condition{name: name, since: r.gatheredAt})
	}
	r.conditions[i].seen = true
	return r.conditions[i].since
}

// EndGather forgets the conditions that a gather has not found true.
func (r *Record) EndGather() {
	r.gatheredAt = time.Time{}
	r.conditions = slices.DeleteFunc(r.conditions, func(c condition) bool { return !c.seen })
	for i := range r.conditions {
		r.conditions[i].seen = false
	}
}

// dropFinishedWork drops the results and the expired inDoubt entries of a key that is done.
func (r *Record) dropFinishedWork() {
	r.results = nil
	r.forgetDoubts(r.clock())
}

func (r *Record) empty() bool {
	return len(r.inDoubt)+len(r.conditions)+len(r.announced) == 0 && r.readBack == nil
}
