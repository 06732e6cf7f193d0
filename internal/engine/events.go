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
	// reraiseAfter is the delay before a wait's event is raised again, once a later event on the same object has hidden
	// it. Most waits end sooner.
	reraiseAfter = 10 * time.Second
	maxMessage   = 1024
)

// Events decides which reasons become events. It ensures that the newest event on an object names a cause that still
// applies (P9), and that no event is repeated needlessly (P8). A nil Events raises no events.
type Events struct {
	send func(Event)

	mu sync.Mutex
	// raised counts the events that were raised. It provides announcement.order.
	raised uint64
	// waiting maps an object's UID to the announcements of the keys that are still waiting.
	waiting map[types.UID][]*announcement
}

// announcement holds the reasons that one key last reported on one object.
type announcement struct {
	reasons []reason.Reason
	order   uint64
	// repeatAt is when the same reasons are raised again.
	repeatAt time.Time
	// wakeAfter wakes the key after a delay. It is set only while the key waits for these reasons.
	wakeAfter func(time.Duration)
}

// EventsTo returns an Events that passes each event to send, which must not block.
func EventsTo(send func(Event)) *Events {
	return &Events{send: send, waiting: map[types.UID][]*announcement{}}
}

// raiseEvents raises the events that differ from what the key last reported, or that are due to be repeated. A finished
// pod gets no events (P8).
func (e *Events) raiseEvents(record *Record, events []Event) {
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
		for _, why := range last.reasonsToRaise(reasons, record.clock()) {
			e.raised++
			last.order, last.repeatAt = e.raised, record.clock().Add(repeatAfter)
			e.send(Event{On: event.On, Why: why})
		}
		last.reasons = reasons
	}
}

// reasonsToRaise returns the reasons that need an event when reasons replaces a.reasons.
func (a *announcement) reasonsToRaise(reasons []reason.Reason, now time.Time) []reason.Reason {
	if !now.Before(a.repeatAt) {
		return reasons
	}
	alreadyRaised := func(why reason.Reason) bool { return slices.Contains(a.reasons, why) }
	added := slices.DeleteFunc(slices.Clone(reasons), alreadyRaised)
	if len(added) == 0 && len(reasons) < len(a.reasons) {
		return reasons[len(reasons)-1:] // The newest event may name a cause that no longer applies.
	}
	return added
}

// endPass records which of a key's announcements the key is still waiting for. Any other announcement may be the newest
// event on its object, and hide a cause that still applies. So the events of other keys that wait on that object are
// raised again.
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
			wakeAfter(max(a.repeatAt.Sub(now), reraiseAfter)) // Repeat the event before it expires.
			continue
		}
		e.stopWaiting(uid, a)
		for _, other := range e.waiting[uid] {
			if soon := now.Add(reraiseAfter); other.order < a.order && soon.Before(other.repeatAt) {
				other.repeatAt = soon
				other.wakeAfter(reraiseAfter)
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

// withdrawWaits stops tracking a key's waits when the term of leadership ends.
func (e *Events) withdrawWaits(record *Record) {
	if e == nil {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for uid, a := range record.announced {
		e.stopWaiting(uid, a)
	}
}

// Reporter raises events for a loop that is not a Controller.
type Reporter struct {
	events *Events
	record *Record
}

// NewReporter returns a Reporter for one goroutine.
func (e *Events) NewReporter() Reporter { return Reporter{e, NewRecord(time.Now, time.Time{})} }

// Report takes all the events that the loop has found in one iteration, and raises the new ones.
func (r Reporter) Report(events ...Event) {
	r.events.raiseEvents(r.record, events)
	r.events.endPass(r.record, Step{Verb: VerbDone, Events: events}, nil)
}

// Truncate shortens a message to the 1024 bytes that an event or a VolumeAttachment's error can hold.
func Truncate(message string) string {
	const ellipsis = "..."
	if len(message) <= maxMessage {
		return message
	}
	return strings.ToValidUTF8(message[:maxMessage-len(ellipsis)], "") + ellipsis
}
