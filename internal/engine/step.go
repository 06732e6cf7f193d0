// Package engine runs every controller: gather from the cache, decide one Step, apply it with preconditions, and decide
// again. It is the only place where the reconciler writes to the API server or changes anything in the cloud. It also
// implements what all controllers need: waiting for the cloud, the record of calls, back-off and events.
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
	VerbEvict       Verb = "evict"
	VerbCall        Verb = "call"
)

// Step is one decision. It is plain data: creating a Step has no side effects.
type Step struct {
	Verb Verb
	Why  reason.Reason
	// Old is the version of the object that the decision was based on. New is the desired object.
	Old, New cache.Object
	Reads    []cache.Ref
	// ReadUIDs are the UIDs of the objects whose existence a read checks.
	ReadUIDs []types.UID
	// Until is when a wait ends, unless the key is woken earlier.
	Until time.Time
	// Awaits are the readings of the cloud that end a wait.
	Awaits []Await
	// Harm is set on a destructive step. RestsOn lists the live reads that must precede that step.
	Harm    Harm
	RestsOn []cache.Ref
	// Events are raised once the step has succeeded, or at once if the step ends the pass. Repeats are dropped.
	Events []Event

	call call
	// preparation, if set, is applied in place of the step.
	preparation *Step
	// mergesLists selects a strategic merge patch, which merges lists instead of replacing them.
	mergesLists bool
}

// Event is a reason to report as a Kubernetes event on an object.
type Event struct {
	On  cache.Object
	Why reason.Reason
}

// Done ends the pass because the key needs no more work.
func Done(why reason.Reason) Step { return Step{Verb: VerbDone, Why: why} }

// Wait ends the pass because something else must happen first. The watch event for that change must wake the key.
func Wait(why reason.Reason) Step { return Step{Verb: VerbWait, Why: why} }

// WaitUntil is like Wait, but the key is decided again at the given time even if nothing wakes it.
func WaitUntil(until time.Time, why reason.Reason) Step {
	return Step{Verb: VerbWait, Why: why, Until: until}
}

// Latest returns the latest of the given times.
func Latest(moments ...time.Time) time.Time { return slices.MaxFunc(moments, time.Time.Compare) }

// Read reads objects live from the API server. The next gather finds the objects in the cache, and the refs in
// Pass.Live.
func Read(refs ...cache.Ref) Step {
	return Step{Verb: VerbRead, Why: reason.Confirming.Withf("reading %v live", refs), Reads: refs}
}

// ReadByUID is like Read, and checks whether objects with the given UIDs exist. "Not found" proves nothing about a UID
// that became known only after the read began. The next gather therefore finds the UIDs that the read covers in
// Pass.ReadUIDs.
func ReadByUID(name cache.Ref, uids ...types.UID) Step {
	step := Read(name)
	step.ReadUIDs = uids
	return step
}

// Create creates an object. If the name is already in use, the next gather finds the existing object.
func Create(obj cache.Object, why reason.Reason) Step {
	return Step{Verb: VerbCreate, Why: why, New: obj}
}

// Patch changes an object, provided that it still has the same UID and resourceVersion. The change function receives a
// copy of the object.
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

// SetPodCondition is PatchStatus for one of a pod's conditions. It leaves the pod's other conditions unchanged,
// although the cache does not hold most of them.
func SetPodCondition(pod *corev1.Pod, condition corev1.PodCondition, why reason.Reason) Step {
	step := PatchStatus(pod, why, func(pod *corev1.Pod) { pod.Status.Conditions = []corev1.PodCondition{condition} })
	step.mergesLists = true
	return step
}

// Delete deletes an object gracefully, provided that it still has the same UID and resourceVersion. The engine then
// reads the object again, because it may still be terminating.
func Delete(obj cache.Object, why reason.Reason) Step {
	return Step{Verb: VerbDelete, Why: why, Old: obj}
}

// ForceDelete deletes a pod without waiting for its kubelet. The only precondition is the pod's UID. That is enough
// because the deletion is justified by the state of the pod's machine, and a pod never changes its node.
func ForceDelete(pod *corev1.Pod, why reason.Reason) Step {
	return Step{Verb: VerbForceDelete, Why: why, Old: pod}
}

// Evict deletes a pod gracefully, if its disruption budget allows that. The only precondition is the pod's UID.
func Evict(pod *corev1.Pod, why reason.Reason) Step { return Step{Verb: VerbEvict, Why: why, Old: pod} }

// RestingOn makes the engine apply the step only if these objects have been read live since the key's last write or
// call. Otherwise the engine reads them, in the given order, and decides again.
func (s Step) RestingOn(refs ...cache.Ref) Step {
	s.RestsOn = slices.Concat(s.RestsOn, refs)
	return s
}

// Combine returns the first step that does not end the pass. If all steps end the pass, it merges them into one step
// that has all their events, and that wakes the key as soon as any of them would. The reason comes from the first wait
// that is trouble, or else from the first wait.
func Combine(first Step, others ...Step) Step {
	joined := first
	joined.Awaits, joined.Events = slices.Clip(first.Awaits), slices.Clip(first.Events) // So that append copies them.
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
		joined.Awaits, joined.Events = append(joined.Awaits, step.Awaits...), append(joined.Events, step.Events...)
	}
	return joined
}

// WithEvent reports the step's own reason as an event on each of the objects (P9).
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

// Target returns the object that the step writes, or false if the step is not a write.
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
