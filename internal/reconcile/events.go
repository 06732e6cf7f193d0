package reconcile

import (
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/state"
	"moorage.dev/moorage/internal/volume"
)

const (
	// repeatAfter is half of the hour for which the API server keeps an event.
	repeatAfter = 30 * time.Minute
	remembered  = 20_000
	maxMessage  = 1024
)

// Events puts reasons on objects.
type Events struct {
	recorder record.EventRecorder
	said     *cache.LRUExpireCache
}

type saying struct {
	on  types.UID
	why reason.Reason
}

// NewEvents returns a recorder that sends until ctx ends.
func NewEvents(ctx context.Context, client typedcorev1.EventsGetter) *Events {
	// The flood limit is per reason, so that a chatty one cannot silence the one that tells what is wrong.
	limits := record.CorrelatorOptions{SpamKeyFunc: func(e *corev1.Event) string {
		return string(e.InvolvedObject.UID) + "/" + e.Reason
	}}
	broadcaster := record.NewBroadcaster(record.WithContext(ctx), record.WithCorrelatorOptions(limits))
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: client.Events("")})
	return EventsTo(broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "moorage"}))
}

// EventsTo is NewEvents for a recorder of the caller's.
func EventsTo(recorder record.EventRecorder) *Events {
	return &Events{recorder: recorder, said: cache.NewLRUExpireCache(remembered)}
}

// Record raises an event, unless the same was said lately or the object is a finished pod (P8).
func (e *Events) Record(on state.Object, why reason.Reason) {
	if pod, isPod := on.(*corev1.Pod); isPod && volume.Finished(pod) {
		return
	}
	key := saying{on: on.GetUID(), why: why}
	if _, said := e.said.Get(key); said {
		return
	}
	e.said.Add(key, struct{}{}, repeatAfter)
	kind := corev1.EventTypeNormal
	if why.Trouble {
		kind = corev1.EventTypeWarning
	}
	e.recorder.Event(on, kind, why.Name, Truncate(why.Message))
}

func (e *Events) record(events []Event) {
	for _, event := range events {
		e.Record(event.On, event.Why)
	}
}

// Truncate cuts a message to the 1024 bytes that an event or an attachment's error may hold.
func Truncate(message string) string {
	const ellipsis = "..."
	if len(message) <= maxMessage {
		return message
	}
	return strings.ToValidUTF8(message[:maxMessage-len(ellipsis)], "") + ellipsis
}
