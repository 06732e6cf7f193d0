package engine

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"moorage.dev/moorage/internal/reason"
)

func TestTruncateKeepsWholeCharacters(t *testing.T) {
	if got := Truncate(strings.Repeat("é", 600)); len(got) > maxMessage || !utf8.ValidString(got) ||
		!strings.HasSuffix(got, "...") {
		t.Errorf("got %d bytes: %q", len(got), got)
	}
}

// eventLog runs keys whose steps a test sets, and has the messages of their events.
type eventLog struct {
	*testController
	mu       sync.Mutex
	steps    map[string]Step
	messages []string
}

func newEventLog(t *testing.T) *eventLog {
	l := &eventLog{steps: map[string]Step{}}
	events := EventsTo(func(event Event) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.messages = append(l.messages, event.Why.Message)
	})
	l.testController, _ = start(t, Env{Events: events}, func(key string, _ Pass) Step {
		l.mu.Lock()
		defer l.mu.Unlock()
		return l.steps[key]
	})
	return l
}

// ends has a key's pass end with these messages on one and the same claim.
func (l *eventLog) ends(key string, verb Verb, messages ...string) {
	step := Step{Verb: verb}
	for _, message := range messages {
		claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{UID: "claim"}}
		step = step.WithEvents(Event{On: claim, Why: reason.Retrying.Withf("%s", message)})
	}
	l.mu.Lock()
	l.steps[key] = step
	l.mu.Unlock()
	wake(l.testController, key)
}

func TestTheNewestEventNamesThePresentCause(t *testing.T) {
	for name, c := range map[string]struct {
		then func(*eventLog)
		want string
	}{
		"a repeat is dropped":      {func(l *eventLog) { l.ends("a", VerbWait, "X"); l.ends("a", VerbWait, "X") }, "X"},
		"also after a silent wait": {func(l *eventLog) { l.ends("a", VerbWait); l.ends("a", VerbWait, "X") }, "X"},
		"a cause comes back":       {func(l *eventLog) { l.ends("a", VerbWait, "Y"); l.ends("a", VerbWait, "X") }, "XYX"},
		"one of two causes ends": {func(l *eventLog) {
			l.ends("a", VerbWait, "X", "Y")
			l.ends("a", VerbWait, "X")
		}, "XYX"},
		"two keys wait":            {func(l *eventLog) { l.ends("b", VerbWait, "Y"); l.ends("a", VerbWait, "X") }, "XY"},
		"another key's cause ends": {func(l *eventLog) { l.ends("b", VerbWait, "Y"); l.ends("b", VerbDone) }, "XYX"},
		"another key has news":     {func(l *eventLog) { l.ends("b", VerbDone, "Y") }, "XYX"},
		"and the wait ends too":    {func(l *eventLog) { l.ends("b", VerbDone, "Y"); l.ends("a", VerbDone) }, "XY"},
		"the event would expire":   {func(*eventLog) { time.Sleep(repeatAfter) }, "XX"},
	} {
		synctest.Test(t, func(t *testing.T) {
			l := newEventLog(t)
			l.ends("a", VerbWait, "X")
			c.then(l)
			time.Sleep(repeatAfter / 2)
			l.mu.Lock()
			defer l.mu.Unlock()
			if got := strings.Join(l.messages, ""); got != c.want {
				t.Errorf("%s: the events are %s, want %s", name, got, c.want)
			}
		})
	}
}

// flakyEvents is an API server that fails every third write of an event.
type flakyEvents struct {
	typedcorev1.EventInterface
	mu     sync.Mutex
	writes int
	newest map[types.UID]string
}

func (f *flakyEvents) Events(string) typedcorev1.EventInterface { return f }

func (f *flakyEvents) Create(_ context.Context, event *corev1.Event, _ metav1.CreateOptions) (*corev1.Event, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.writes++
	if f.writes%3 == 0 {
		return nil, errors.New("no answer")
	}
	f.newest[event.InvolvedObject.UID] = event.Message
	return event, nil
}

func (f *flakyEvents) Patch(
	context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string,
) (*corev1.Event, error) {
	return nil, apierrors.NewNotFound(corev1.Resource("events"), "")
}

func TestEachObjectGetsItsNewestEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &flakyEvents{newest: map[types.UID]string{}}
		events := NewEvents(t.Context(), server)
		raise := func(uid, message int) {
			claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: "c", UID: types.UID(fmt.Sprint(uid))}}
			events.send(Event{On: claim, Why: reason.Retrying.Withf("cause %d.", message)})
		}
		const objects, changes = 3000, 200
		for uid := range objects {
			raise(uid, 0)
		}
		time.Sleep(time.Hour)
		for change := range changes + 1 {
			raise(0, change)
			time.Sleep(time.Second)
		}
		time.Sleep(time.Hour)
		server.mu.Lock()
		defer server.mu.Unlock()
		if newest := server.newest["0"]; len(server.newest) != objects ||
			!strings.HasSuffix(newest, fmt.Sprintf("cause %d.", changes)) {
			t.Errorf("%d of %d objects have an event, and the newest on the busy one is %q", len(server.newest), objects, newest)
		}
	})
}
