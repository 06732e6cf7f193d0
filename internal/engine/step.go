// Package engine runs every controller: gather from the cache, decide one Step, apply it under guards, and decide
// again. It is the only place where the reconciler writes to the API server or changes anything in the cloud. It also
// owns what each controller would otherwise write for itself: waits on the cloud, the record of calls, back-off and
// events.
package engine

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/reason"
)

// Verb is what a Step does.
type Verb string

// The verbs. The first two end a pass.
const (
	VerbDone        Verb = "done"
	VerbWait        Verb = "wait"
	VerbRead        Verb = "read"
	VerbCreate      Verb = "create"
	VerbPatch       Verb = "patch"
	VerbPatchStatus Verb = "patch-status"
	VerbDelete      Verb = "delete"
	VerbForceDelete Verb = "force-delete"
	VerbCall        Verb = "call"
)

// Step is one decision. It is plain data: making one changes nothing.
type Step struct {
	Verb Verb
	Why  reason.Reason
	// Old is the object as it was decided on, and New as it should be.
	Old, New cache.Object
	Reads    []cache.Ref
	// ReadUIDs are the objects whose existence a read is to settle.
	ReadUIDs []types.UID
	// Until is when a wait ends, if no event ends it first.
	Until time.Time
	// Awaits are the readings of the cloud that end a wait.
	Awaits []Await
	// Harm is set on a destructive step, which RestsOn these live reads.
	Harm    Harm
	RestsOn []cache.Ref
	// Events are raised for a write or a call once it has succeeded, and otherwise at once. Repeats are dropped.
	Events []Event

	call call
	// mergesLists is set for a patch whose lists add to those of the object.
	mergesLists bool
}

// Event is a reason to put on an object.
type Event struct {
	On  cache.Object
	Why reason.Reason
}

// Done says that all is as it should be.
func Done(why reason.Reason) Step { return Step{Verb: VerbDone, Why: why} }

// Wait says that something else must happen first, and that its event will wake this key.
func Wait(why reason.Reason) Step { return Step{Verb: VerbWait, Why: why} }

// WaitUntil is Wait, with a time at which to decide again regardless.
func WaitUntil(until time.Time, why reason.Reason) Step {
	return Step{Verb: VerbWait, Why: why, Until: until}
}

// Latest returns the last of some moments, such as those that a wait must outlast.
func Latest(moments ...time.Time) time.Time { return slices.MaxFunc(moments, time.Time.Compare) }

// Read asks the API server itself. The next gather finds the answers in the cache, and the refs in Pass.Live.
func Read(refs ...cache.Ref) Step {
	return Step{Verb: VerbRead, Why: reason.Confirming.Withf("reading %v live", refs), Reads: refs}
}

// ReadByUID is Read for objects that are known by their UIDs. A name's absence says nothing of a UID that became known
// only after the read began, so the next gather finds these in Pass.Sought.
func ReadByUID(name cache.Ref, uids ...types.UID) Step {
	step := Read(name)
	step.ReadUIDs = uids
	return step
}

// Create makes an object. If the name is taken, the next gather finds what has it.
func Create(obj cache.Object, why reason.Reason) Step {
	return Step{Verb: VerbCreate, Why: why, New: obj}
}

// Patch changes an object, if it is still exactly the version that was decided on. Change is given a copy.
func Patch[T cache.Object](obj T, why reason.Reason, change func(T)) Step {
	changed := obj.DeepCopyObject().(T)
	change(changed)
	return Step{Verb: VerbPatch, Why: why, Old: obj, New: changed}
}

// PatchStatus is Patch for the status subresource.
func PatchStatus[T cache.Object](obj T, why reason.Reason, change func(T)) Step {
	step := Patch(obj, why, change)
	step.Verb = VerbPatchStatus
	return step
}

// SetPodCondition is PatchStatus for one of a pod's conditions. The cache lacks most of the others, and they stay.
func SetPodCondition(pod *corev1.Pod, condition corev1.PodCondition, why reason.Reason) Step {
	step := PatchStatus(pod, why, func(pod *corev1.Pod) { pod.Status.Conditions = []corev1.PodCondition{condition} })
	step.mergesLists = true
	return step
}

// Delete deletes an object gracefully, if it is still exactly the version that was decided on, and reads back what is
// left.
func Delete(obj cache.Object, why reason.Reason) Step {
	return Step{Verb: VerbDelete, Why: why, Old: obj}
}

// ForceDelete deletes a pod without waiting for its kubelet. It is guarded by the UID alone, as what justifies it is
// the state of the pod's machine, and a pod never changes its node.
func ForceDelete(pod *corev1.Pod, why reason.Reason) Step {
	return Step{Verb: VerbForceDelete, Why: why, Old: pod}
}

// Combine returns the first step that does something. If all end the pass, it waits for whichever of them ends first,
// with all their events, and the reason of the first that is trouble or else of the first that waits.
func Combine(first Step, others ...Step) Step {
	joined := first
	for _, step := range others {
		switch {
		case !joined.Ends():
			return joined
		case !step.Ends():
			return step
		case step.Verb == VerbWait && (joined.Verb == VerbDone || step.Why.Trouble && !joined.Why.Trouble):
			joined.Verb, joined.Why = VerbWait, step.Why
		}
		if !step.Until.IsZero() && (joined.Until.IsZero() || step.Until.Before(joined.Until)) {
			joined.Until = step.Until
		}
		joined = joined.Awaiting(step.Awaits...).WithEvents(step.Events...)
	}
	return joined
}

// WithEvent puts the step's own reason on objects, as an event (P9).
func (s Step) WithEvent(objects ...cache.Object) Step {
	for _, obj := range objects {
		s = s.WithEvents(Event{On: obj, Why: s.Why})
	}
	return s
}

// WithEvents adds events with reasons of their own.
func (s Step) WithEvents(events ...Event) Step {
	s.Events = slices.Concat(s.Events, events)
	return s
}

// Ends reports whether the step ends a pass.
func (s Step) Ends() bool { return s.Verb == VerbDone || s.Verb == VerbWait }

// Target is the object that the step writes, if it is a write.
func (s Step) Target() (cache.Ref, bool) {
	switch {
	case s.New != nil:
		return cache.RefOf(s.New), true
	case s.Old != nil:
		return cache.RefOf(s.Old), true
	default:
		return cache.Ref{}, false
	}
}

func (s Step) String() string {
	if target, writes := s.Target(); writes {
		return fmt.Sprintf("%s %s", s.Verb, target)
	}
	if s.Verb == VerbCall {
		return fmt.Sprintf("%s %s", s.Verb, s.call.name)
	}
	return string(s.Verb)
}
