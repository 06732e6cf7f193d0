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
	// LandsWithin is how long a write or a call that got no clear answer is expected to take effect after all.
	LandsWithin = 30 * time.Second
	// A key that waits for weeks keeps this many results, and each doubt for this long after its end.
	keptResults = 64
	keptDoubt   = 10 * time.Minute
)

// Record is all that the engine remembers of one key: its calls and their results, the writes and calls that may still
// land, and since when things have been as they are. It is only a cache. When the key is done it is dropped, but for
// what may still land. A nil Record remembers nothing, which suits a command.
type Record struct {
	clock     func() time.Time
	termBegan time.Time

	// results has the oldest first.
	results []Result[any]
	// inDoubt has, by name, until when a write or a call may still land.
	inDoubt    map[string]time.Time
	lastChange time.Time
	conditions []condition
	// gatheredAt is the one time that all new conditions of the present gather get.
	gatheredAt time.Time
	// readBack is the object of a write whose result is not known yet.
	readBack *cache.Ref
	// failedPasses counts those in a row.
	failedPasses int
	announced    map[types.UID]*announcement
}

// NewRecord returns an empty record, in a term of leadership that began at that time.
func NewRecord(clock func() time.Time, termBegan time.Time) *Record {
	return &Record{clock: clock, termBegan: termBegan}
}

// Outcome is how one sending of a request went.
type Outcome struct {
	Request      string
	Began, Ended time.Time
	Err          error
	// Count is how often the request has been sent, and Failures how many of the last sendings in a row have failed.
	// A throttled one is no failure: it says nothing of the request, and many can come within a second.
	Count, Failures int
	// RetryAt is when a request that failed may be sent again. The engine sends none sooner.
	RetryAt time.Time
}

// Result is an Outcome and its answer. The zero value is that of a request that was never sent.
type Result[T any] struct {
	Outcome
	Value T
}

// Results returns the recent results of a request, the oldest first. Of several throttled ones in a row, it has the
// last.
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
	r.results = append(r.results[max(len(r.results)+1-keptResults, 0):], result)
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

// Write is an API write by its target, and the version that guards it. A creation has none.
type Write struct {
	Target  cache.Ref
	Version string
}

func (w Write) String() string { return "write " + w.Target.String() + "@" + w.Version }

// MayLandUntil returns until when a Write or a Request that got no clear answer may take effect, or could have. It is
// zero if there is none. Whatever was read before that time says nothing of it.
func (r *Record) MayLandUntil(attempt fmt.Stringer) time.Time {
	if r == nil || len(r.inDoubt) == 0 {
		return time.Time{}
	}
	return r.inDoubt[attempt.String()]
}

// Inherit puts a Write or a Request in doubt that the last leader may have sent, for the first LandsWithin of this
// term.
func (r *Record) Inherit(attempt fmt.Stringer) {
	r.doubt(attempt.String(), r.termBegan.Add(LandsWithin))
}

// InheritedUntil returns until when a call that was stored at that time may land, if an earlier term stored it. It may
// have been sent at any time up to that term's end.
func (r *Record) InheritedUntil(stored time.Time) time.Time {
	if r == nil || !stored.Before(r.termBegan) {
		return time.Time{}
	}
	return r.termBegan.Add(LandsWithin)
}

// LastChange is when the key's last write or changing call returned. Evidence from before that has been used.
func (r *Record) LastChange() time.Time {
	if r == nil {
		return time.Time{}
	}
	return r.lastChange
}

func (r *Record) noteChange(name string, unclear bool) {
	r.lastChange = r.clock()
	if unclear {
		r.forgetDoubts(r.lastChange.Add(-keptDoubt))
		r.doubt(name, r.lastChange.Add(LandsWithin))
	}
}

func (r *Record) doubt(name string, until time.Time) {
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

// Since is for a gather that finds a condition true. It returns the time of the first in the unbroken run of gathers
// that have. That is by this process's clock, so no timestamp of another machine need be compared with it.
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

// finish drops what a key that is done has no more use for.
func (r *Record) finish() {
	r.results = nil
	r.forgetDoubts(r.clock())
}

func (r *Record) empty() bool {
	return len(r.inDoubt)+len(r.conditions)+len(r.announced) == 0 && r.readBack == nil
}
