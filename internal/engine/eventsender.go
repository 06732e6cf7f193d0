package engine

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/tools/record/util"
	"k8s.io/client-go/tools/reference"
	"k8s.io/utils/lru"

	"moorage.dev/moorage/internal/lease"
)

const (
	eventWorkers = 4
	// An object whose reason keeps changing gets up to eventBurst events at once, and then one event per eventEvery.
	eventBurst, eventEvery = 25, 30 * time.Second
	// maxLimiters is the number of objects whose rate limiters are remembered.
	maxLimiters = 4096
)

// eventSender writes events to the API server. client-go's broadcaster is unsuitable: it drops events when its queue of
// 1,000 is full, and drops an object's newest events once the object has had many. eventSender keeps a queue for each
// object, so a rate limit delays only that object's events. It drops an event only in favour of a newer event on the
// same object.
type eventSender struct {
	client     typedcorev1.EventsGetter
	correlator *record.EventCorrelator
	queue      queue[eventObject]
	limits     *lru.Cache

	mu      sync.Mutex
	pending map[eventObject][]*corev1.Event
}

// eventObject identifies the object that an event is about.
type eventObject struct {
	namespace string
	uid       types.UID
}

// NewEvents returns Events that are sent until ctx ends. No event is sent after any Lease of ctx has expired.
func NewEvents(ctx context.Context, client typedcorev1.EventsGetter) *Events {
	s := &eventSender{
		client: client, limits: lru.New(maxLimiters), pending: map[eventObject][]*corev1.Event{},
		correlator: record.NewEventCorrelatorWithOptions(record.CorrelatorOptions{BurstSize: math.MaxInt32}),
	}
	s.queue = newQueue(nil, "", eventWorkers, func(on eventObject) string { return on.namespace }, s.sendNext)
	go s.queue.Run(ctx)
	return EventsTo(func(event Event) { s.queueEvent(ctx, event) })
}

func (s *eventSender) queueEvent(ctx context.Context, event Event) {
	ref, err := reference.GetReference(scheme.Scheme, event.On)
	if err != nil {
		logr.FromContextOrDiscard(ctx).Error(err, "cannot raise an event", "reason", event.Why.Name)
		return
	}
	now := metav1.Now()
	next := &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: ref.Namespace, Name: util.GenerateEventName(ref.Name, now.UnixNano())},
		InvolvedObject: *ref, Type: corev1.EventTypeNormal, Reason: event.Why.Name, Message: Truncate(event.Why.Message),
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
		Source: corev1.EventSource{Component: "moorage"}, ReportingController: "moorage",
	}
	if next.Namespace == "" {
		next.Namespace = metav1.NamespaceDefault
	}
	if event.Why.Trouble {
		next.Type = corev1.EventTypeWarning
	}
	on := eventObject{ref.Namespace, ref.UID}
	s.mu.Lock()
	queued := s.pending[on]
	s.pending[on] = append(queued[max(len(queued)+1-eventBurst, 0):], next)
	s.mu.Unlock()
	s.queue.Add(on)
}

func (s *eventSender) sendNext(ctx context.Context, on eventObject, _ func()) {
	limit := s.limitOf(on)
	if missing := 1 - limit.Tokens(); missing > 0 {
		s.dropOlderEvents(on)
		s.queue.AddAfter(on, time.Duration(missing*float64(eventEvery))+time.Millisecond)
		return
	}
	event := s.oldest(on)
	if event == nil {
		return
	}
	err := s.writeEvent(ctx, event)
	switch {
	case err == nil, apierrors.IsAlreadyExists(err):
		limit.Allow()
	case IsRefusal(err), apierrors.IsNotFound(err): // The event's namespace is terminating or deleted.
		logr.FromContextOrDiscard(ctx).V(1).Info("an event was refused", "reason", event.Reason, "answer", err.Error())
	default:
		s.queue.AddAfter(on, min(max(time.Since(event.LastTimestamp.Time), Transient.First), Transient.Longest))
		return
	}
	s.removeEvent(on, event)
}

func (s *eventSender) limitOf(on eventObject) *rate.Limiter {
	if limit, known := s.limits.Get(on); known {
		return limit.(*rate.Limiter)
	}
	limit := rate.NewLimiter(rate.Every(eventEvery), eventBurst)
	s.limits.Add(on, limit)
	return limit
}

func (s *eventSender) oldest(on eventObject) *corev1.Event {
	s.mu.Lock()
	defer s.mu.Unlock()
	if queued := s.pending[on]; len(queued) > 0 {
		return queued[0]
	}
	return nil
}

// dropOlderEvents keeps only an object's newest event, so that the next event sent names the current cause.
func (s *eventSender) dropOlderEvents(on eventObject) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if queued := s.pending[on]; len(queued) > 1 {
		s.pending[on] = queued[len(queued)-1:]
	}
}

func (s *eventSender) removeEvent(on eventObject, sent *corev1.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending[on] = slices.DeleteFunc(s.pending[on], func(event *corev1.Event) bool { return event == sent })
	if len(s.pending[on]) == 0 {
		delete(s.pending, on)
	} else {
		s.queue.Add(on)
	}
}

// writeEvent creates an event. For a repeat it increments the count of the existing Event, as stock controllers do.
func (s *eventSender) writeEvent(ctx context.Context, event *corev1.Event) error {
	ctx, cancel := lease.WithCallDeadline(ctx, stepTimeout)
	defer cancel()
	correlated, err := s.correlator.EventCorrelate(event)
	if err != nil {
		return err
	}
	events, next := s.client.Events(event.Namespace), correlated.Event
	var stored *corev1.Event
	if next.Count > 1 {
		stored, err = events.Patch(ctx, next.Name, types.StrategicMergePatchType, correlated.Patch, metav1.PatchOptions{})
	}
	if next.Count <= 1 || apierrors.IsNotFound(err) {
		next.ResourceVersion = ""
		stored, err = events.Create(ctx, next, metav1.CreateOptions{})
	}
	if err == nil {
		s.correlator.UpdateState(stored)
	}
	return err
}
