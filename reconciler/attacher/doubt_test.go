package attacher

import (
	"strings"
	"testing"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/engine"
)

func TestCallsOfTheLastLeader(t *testing.T) {
	const attachCall, detachCall = "attach vol-0a i-1", "detach vol-0a i-1"
	notAttached := func(w *world) { w.answers(opDetach, cloud.NotAttached); w.reads(1) }
	unfinished := func(w *world) { w.newLeader(); w.deleted(); w.va.Status.Attached = false; notAttached(w) }
	attaches := func(w *world) { w.reads(1); w.answers(opAttach, ""); w.reads(1, entry(ours, cloud.Attached)) }
	check(t, []decision{
		{"P4 its attach may land", unfinished, "wait", "may yet take effect"},
		{"until the doubt is over", func(w *world) { unfinished(w); w.tick(engine.LandsWithin); notAttached(w) },
			"release", ""},
		{"an attach starts at once", func(w *world) { w.newLeader(); w.reads(1) }, callAttach, ""},
		{"a settled attachment is not held up", func(w *world) { w.attached(); w.newLeader(); w.deleted(); notAttached(w) },
			"release", ""},
		{"P4 a doubt is noted before attached hides it", func(w *world) { w.newLeader(); attaches(w) },
			"note [" + attachCall + "]", ""},
		{"and then it is attached", func(w *world) { w.newLeader(); w.noted(attachCall); attaches(w) }, "attached", ""},
		{"P4 and the next leader heeds the note", func(w *world) {
			w.attached()
			w.noted(attachCall)
			w.newLeader()
			w.deleted()
			notAttached(w)
		}, "wait", "may yet take effect"},
		{"P5 its detach is noted before the attachment goes", func(w *world) { w.deleted(); w.newLeader(); notAttached(w) },
			"note [" + detachCall + "]", ""},
		{"and then it goes", func(w *world) { w.deleted(); w.noted(detachCall); w.newLeader(); notAttached(w) },
			"release", ""},
		{"P5 and holds an attach to that machine", func(w *world) { w.noted(detachCall); w.newLeader(); w.reads(1) }, "wait",
			"may yet take effect"},
		{"but to no other", func(w *world) { w.noted("detach vol-0a i-2"); w.newLeader(); w.reads(1) }, callAttach, ""},
	})
}

func TestANoteGoesWithItsDoubt(t *testing.T) {
	w := newWorld()
	w.attached()
	w.noted("attach vol-0a i-1,nonsense")
	w.newLeader()
	for _, want := range []string{"wait", "note []"} {
		s, _ := w.snapshot()
		if got := outcome(decide(s, w.now)); !strings.HasPrefix(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
		w.tick(engine.LandsWithin)
	}
}

// A wait for a reading that the poller already has would wake the key again and again.
func TestAnAttachAfterALateDetachAwaitsANewReading(t *testing.T) {
	w := newWorld()
	w.answers(opDetach, cloud.Unclear)
	w.tick(engine.LandsWithin)
	w.reads(1)
	w.answers(opAttach, "")
	if s, _ := w.snapshot(); decide(s, w.now).Awaits[0].After.Before(w.now) {
		t.Errorf("it awaits %+v at %s", decide(s, w.now).Awaits, w.now)
	}
}
