package rebind

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
)

// phase returns the next step of one part of the protocol, or done.
type phase func() engine.Step

var done = engine.Done(reason.Settled.Withf("nothing is left to do"))

// inOrder returns the step of the first phase that is not done.
func inOrder(phases ...phase) engine.Step {
	for _, next := range phases {
		if step := next(); step.Verb != engine.VerbDone {
			return step
		}
	}
	return done
}

// sideBySide returns the first write or refusal of any item, or else the first wait.
func sideBySide[T any](items []T, next func(T) engine.Step) engine.Step {
	result := done
	for _, item := range items {
		switch step := next(item); {
		case !step.Ends() || step.Why.Code == Refused:
			return step
		case result.Verb == engine.VerbDone:
			result = step
		}
	}
	return result
}

// together runs phases that do not have to wait for each other.
func together(phases ...phase) engine.Step {
	return sideBySide(phases, func(next phase) engine.Step { return next() })
}

// confirmed makes a write or a refusal rest on live reads of these PVs. A nil PV is skipped.
func confirmed(step engine.Step, volumes ...*corev1.PersistentVolume) engine.Step {
	if step.Ends() && step.Why.Code != Refused {
		return step
	}
	for _, pv := range volumes {
		if pv != nil {
			step = step.RestingOn(cache.RefOf(pv))
		}
	}
	return step
}

func doing(format string, args ...any) reason.Reason { return reason.Moving.Withf(format, args...) }

func waitFor(format string, args ...any) engine.Step {
	return engine.Wait(doing("waiting for %s", fmt.Sprintf(format, args...)))
}

func refuse(format string, args ...any) engine.Step {
	return engine.Wait(Refused.Withf(format, args...))
}

// patch is engine.Patch, or done if the object needs no change.
func patch[T cache.Object](obj T, why reason.Reason, change func(T)) engine.Step {
	step := engine.Patch(obj, why, change)
	if equality.Semantic.DeepEqual(step.Old, step.New) {
		return done
	}
	return step
}

// remove is engine.Delete, or done if the object is already being deleted.
func remove(obj cache.Object, why reason.Reason) engine.Step {
	if isDeleted(obj) {
		return done
	}
	return engine.Delete(obj, why)
}

func isDeleted(obj metav1.Object) bool { return obj.GetDeletionTimestamp() != nil }

func keyOf(obj metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: obj.GetNamespace(), Name: obj.GetName()}
}
