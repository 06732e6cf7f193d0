package diagnose

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

// Events are asked for only where an outcome does not hold. Any tenant can write one, so no command is ever taken from
// them.

func (w *Explainer) eventsOn(namespace string, uid types.UID) []*corev1.Event {
	namespace = cmp.Or(namespace, metav1.NamespaceDefault)
	if w.events[namespace] == nil {
		byObject, all := map[types.UID][]*corev1.Event{}, w.Events.In(namespace)
		// Timestamps are whole seconds.
		slices.SortStableFunc(all, func(a, b corev1.Event) int {
			return cmp.Or(facts.RaisedAt(&a).Truncate(time.Second).Compare(facts.RaisedAt(&b).Truncate(time.Second)),
				cmp.Compare(len(a.ResourceVersion), len(b.ResourceVersion)), cmp.Compare(a.ResourceVersion, b.ResourceVersion))
		})
		for i := range all {
			byObject[all[i].InvolvedObject.UID] = append(byObject[all[i].InvolvedObject.UID], &all[i])
		}
		w.events[namespace] = byObject
	}
	return w.events[namespace][uid]
}

// latest returns an object's newest event that matches, or nil.
func (w *Explainer) latest(on metav1.Object, matches func(*corev1.Event) bool) *corev1.Event {
	for _, event := range slices.Backward(w.eventsOn(on.GetNamespace(), on.GetUID())) {
		if matches(event) {
			return event
		}
	}
	return nil
}

func withReason(names ...string) func(*corev1.Event) bool {
	return func(event *corev1.Event) bool { return slices.Contains(names, event.Reason) }
}

func isWarning(event *corev1.Event) bool {
	return event != nil && event.Type == corev1.EventTypeWarning
}

// reported returns an object's latest Warning with one of these reasons, if it came after since.
func (w *Explainer) reported(on metav1.Object, since time.Time, names ...string) (reason.Reason, bool) {
	last := w.latest(on, func(event *corev1.Event) bool { return isWarning(event) && withReason(names...)(event) })
	if last == nil || facts.RaisedAt(last).Before(since) {
		return reason.Reason{}, false
	}
	return reason.Reason{Code: reason.Code{Name: last.Reason, Trouble: true}, Message: last.Message}, true
}
