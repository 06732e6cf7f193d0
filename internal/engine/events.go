package engine

import (
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

const (
	// repeatAfter is half of the hour for which the API server keeps an event.
	repeatAfter = 30 * time.Minute
	// restoreAfter is how long a wait's event may lie under a later one, before it is raised again. Most waits end sooner.
	restoreAfter = 10 * time.Second
	maxMessage   = 1024
)

// Events decides which reasons become events, so that the newest on an object names a cause that still holds (P9), and
// nothing is repeated without need (P8). A nil Events raises none.
type Events struct {
	send func(Event)

	mu sync.Mutex
	// raised counts the announcements that became events, and so orders them.
	raised uint64
	// waiting has, for each object, the announcements of the keys that wait.
	waiting map[types.UID][]*announcement
}

// announcement is what one key last said on one object.
type announcement struct {
	reasons []reason.Reason
	order   uint64
	// repeatAt is when the same reasons are raised again.
	repeatAt time.Time
	// wakeAfter is set while the key waits for these reasons.
	wakeAfter func(time.Duration)
}

// EventsTo returns Events that passes each one to send, which must not block.
func EventsTo(send func(Event)) *Events {
	return &Events{send: send, waiting: map[types.UID][]*announcement{}}
}

// announce raises those of a step's events that differ from what its key last said. A finished pod gets none (P8).
func (e *Events) announce(record *Record, events []Event) {
	if e == nil || len(events) == 0 {
		return
	}
	byObject := map[types.UID][]reason.Reason{}
	for _, event := range events {
		if uid := event.On.GetUID(); !slices.Contains(byObject[uid], event.Why) {
			byObject[uid] = append(byObject[uid], event.Why)
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if record.announced == nil {
		record.announced = map[types.UID]*announcement{}
	}
	for _, event := range events {
		uid := event.On.GetUID()
		reasons, due := byObject[uid]
		delete(byObject, uid)
		if pod, isPod := event.On.(*corev1.Pod); !due || isPod && volume.Finished(pod) {
			continue
		}
		if record.announced[uid] == nil {
			record.announced[uid] = &announcement{}
		}
		last := record.announced[uid]
		for _, why := range last.news(reasons, record.clock()) {
			e.raised++
			last.order, last.repeatAt = e.raised, record.clock().Add(repeatAfter)
			e.send(Event{On: event.On, Why: why})
		}
		last.reasons = reasons
	}
}

// news returns the reasons to raise in place of the announcement's.
func (a *announcement) news(reasons []reason.Reason, now time.Time) []reason.Reason {
	if !now.Before(a.repeatAt) {
		return reasons
	}
	added := slices.DeleteFunc(slices.Clone(reasons),
		func(why reason.Reason) bool { return slices.Contains(a.reasons, why) })
	if len(added) == 0 && len(reasons) < len(a.reasons) {
		return reasons[len(reasons)-1:] // The newest event may name the cause that has gone.
	}
	return added
}

// endPass notes which of a key's announcements it now waits for. One that it does not wait for may be the newest on its
// object, so the waits of other keys on that object are raised again.
func (e *Events) endPass(record *Record, last Step, wakeAfter func(time.Duration)) {
	if e == nil || len(record.announced) == 0 {
		return
	}
	current := map[types.UID]bool{}
	for _, event := range last.Events {
		current[event.On.GetUID()] = true
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	now := record.clock()
	for uid, a := range record.announced {
		if last.Verb == VerbWait && current[uid] {
			if a.wakeAfter == nil {
				e.waiting[uid] = append(e.waiting[uid], a)
			}
			a.wakeAfter = wakeAfter
			wakeAfter(max(a.repeatAt.Sub(now), restoreAfter)) // The event would expire while the wait goes on.
			continue
		}
		e.stopWaiting(uid, a)
		for _, other := range e.waiting[uid] {
			if soon := now.Add(restoreAfter); other.order < a.order && soon.Before(other.repeatAt) {
				other.repeatAt = soon
				other.wakeAfter(restoreAfter)
			}
		}
		if !current[uid] && (last.Verb == VerbDone || now.After(a.repeatAt)) {
			delete(record.announced, uid)
		}
	}
}

func (e *Events) stopWaiting(uid types.UID, a *announcement) {
	a.wakeAfter = nil
	e.waiting[uid] = slices.DeleteFunc(e.waiting[uid], func(other *announcement) bool { return other == a })
	if len(e.waiting[uid]) == 0 {
		delete(e.waiting, uid)
	}
}

// withdraw is for a key whose term has ended.
func (e *Events) withdraw(record *Record) {
	if e == nil {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for uid, a := range record.announced {
		e.stopWaiting(uid, a)
	}
}

// Reporter raises events for a loop that is no controller.
type Reporter struct {
	events *Events
	record *Record
}

// NewReporter returns a Reporter for one goroutine.
func (e *Events) NewReporter() Reporter { return Reporter{e, NewRecord(time.Now, time.Time{})} }

// Report takes all that the loop has found in one round, and raises what is new.
func (r Reporter) Report(events ...Event) {
	r.events.announce(r.record, events)
	r.events.endPass(r.record, Step{Verb: VerbDone, Events: events}, nil)
}

// Truncate cuts a message to the 1024 bytes that an event or an attachment's error may hold.
func Truncate(message string) string {
	const ellipsis = "..."
	if len(message) <= maxMessage {
		return message
	}
	return strings.ToValidUTF8(message[:maxMessage-len(ellipsis)], "") + ellipsis
}
