package facts

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// eventNamespace returns where an object's events are stored.
func eventNamespace(namespace string) string { return cmp.Or(namespace, metav1.NamespaceDefault) }

// EventsOn returns an object's events, the newest first. Any tenant can write an event, so no command may be built from
// an event's text.
func (f *Facts) EventsOn(obj metav1.Object) []*corev1.Event {
	namespace := eventNamespace(obj.GetNamespace())
	if f.eventsByObject[namespace] == nil {
		byObject, all := map[types.UID][]*corev1.Event{}, f.Events.In(namespace)
		slices.SortStableFunc(all, func(a, b corev1.Event) int { return compareEvents(&b, &a) })
		for i := range all {
			byObject[all[i].InvolvedObject.UID] = append(byObject[all[i].InvolvedObject.UID], &all[i])
		}
		f.eventsByObject[namespace] = byObject
	}
	return f.eventsByObject[namespace][obj.GetUID()]
}

// compareEvents falls back on the resourceVersion, because timestamps are whole seconds.
func compareEvents(a, b *corev1.Event) int {
	return cmp.Or(RaisedAt(a).Truncate(time.Second).Compare(RaisedAt(b).Truncate(time.Second)),
		cmp.Compare(len(a.ResourceVersion), len(b.ResourceVersion)), cmp.Compare(a.ResourceVersion, b.ResourceVersion))
}

// IsConflict reports whether an event only says that its writer has lost a race for an object. The resizer raises that
// as a failed resize, and then tries again.
func IsConflict(event *corev1.Event) bool {
	return strings.Contains(event.Message, "the object has been modified")
}

// LastEvent returns an object's newest event with one of these reasons, or nil. With no reasons, any event counts.
func (f *Facts) LastEvent(obj metav1.Object, reasons ...string) *corev1.Event {
	for _, event := range f.EventsOn(obj) {
		if len(reasons) == 0 || slices.Contains(reasons, event.Reason) {
			return event
		}
	}
	return nil
}

// Warnings returns an object's Warnings that were raised at or after since, the newest first. With no reasons, any
// Warning counts.
func (f *Facts) Warnings(obj metav1.Object, since time.Time, reasons ...string) (warnings []*corev1.Event) {
	for _, event := range f.EventsOn(obj) {
		if IsWarning(event) && !RaisedAt(event).Before(since) &&
			(len(reasons) == 0 || slices.Contains(reasons, event.Reason)) {
			warnings = append(warnings, event)
		}
	}
	return warnings
}

// LastWarning returns the first of Warnings, or nil.
func (f *Facts) LastWarning(obj metav1.Object, since time.Time, reasons ...string) *corev1.Event {
	if warnings := f.Warnings(obj, since, reasons...); len(warnings) > 0 {
		return warnings[0]
	}
	return nil
}

// IsWarning is false for nil.
func IsWarning(event *corev1.Event) bool {
	return event != nil && event.Type == corev1.EventTypeWarning
}

// RaisedAt is when an event was last raised.
func RaisedAt(event *corev1.Event) time.Time {
	if event.Series != nil {
		return event.Series.LastObservedTime.Time
	}
	return slices.MaxFunc([]time.Time{event.LastTimestamp.Time, event.EventTime.Time}, time.Time.Compare)
}

// FirstRaisedAt is when an event was first raised.
func FirstRaisedAt(event *corev1.Event) time.Time {
	return cmp.Or(event.FirstTimestamp.Time, event.EventTime.Time, RaisedAt(event))
}
