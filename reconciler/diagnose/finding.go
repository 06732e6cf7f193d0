package diagnose

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

// longWait is the patience for what rightly takes hours, such as a snapshot of a large disk.
const longWait = 24 * time.Hour

// states has the routine reasons whose state does not depend on how long they have lasted.
var states = map[reason.Code]diagnosis.State{
	reason.Settled: diagnosis.Fine, reason.Bound: diagnosis.Fine, reason.VolumeAttached: diagnosis.Fine,
	reason.WaitForFirstConsumer: diagnosis.Idle,

	reason.WaitForPodScheduled: diagnosis.Waiting, reason.WaitForReclaim: diagnosis.Waiting,
	reason.RecycleDelayed: diagnosis.Waiting, reason.ScrubStarted: diagnosis.Waiting, reason.Recycling: diagnosis.Waiting,
	reason.LeftToPopulator: diagnosis.Waiting,

	reason.NoVolumeFits: diagnosis.Stuck, reason.NodeGone: diagnosis.Stuck,
}

// because turns a reason into a finding.
func (w *Explainer) because(about diagnosis.Object, why reason.Reason, since time.Time) diagnosis.Finding {
	f := diagnosis.Finding{Object: about, State: states[why.Code], Reason: why.Name, Cause: why.Message, Since: since}
	switch {
	case f.State != "":
	case why.Trouble || w.Now.Sub(since) > w.Patience:
		f.State = diagnosis.Stuck
	default:
		f.State = diagnosis.Waiting
	}
	if !f.State.Worse(diagnosis.Idle) {
		f.Since = time.Time{}
	}
	return withAction(f)
}

// waiting is a finding that no time makes stuck. Whatever it waits for has its own.
func waiting(about diagnosis.Object, why reason.Reason, since time.Time) diagnosis.Finding {
	return diagnosis.Finding{Object: about, State: diagnosis.Waiting, Reason: why.Name, Cause: why.Message, Since: since}
}

// after is a finding that is stuck once it has lasted that long.
func (w *Explainer) after(
	patience time.Duration, about diagnosis.Object, why reason.Reason, since time.Time,
) diagnosis.Finding {
	f := waiting(about, why, since)
	if w.Now.Sub(since) > patience {
		f.State = diagnosis.Stuck
	}
	return withAction(f)
}

func stuckNow(about diagnosis.Object, why reason.Reason, since time.Time) diagnosis.Finding {
	f := waiting(about, why, since)
	f.State = diagnosis.Stuck
	return withAction(f)
}

// decided turns a step into a finding. A step that is still to be taken shows that its controller is behind, or down.
func (w *Explainer) decided(about diagnosis.Object, step engine.Step, since time.Time) diagnosis.Finding {
	if step.Ends() || step.Why.Trouble || step.Why.Code == reason.NodeGone {
		return w.because(about, step.Why, since)
	}
	return w.because(about, reason.ControllerBehind.Withf("the next step has not been taken: %s", step.Why.Message), since)
}

func idle(about diagnosis.Object, format string, args ...any) diagnosis.Finding {
	return diagnosis.Finding{Object: about, State: diagnosis.Idle, Cause: fmt.Sprintf(format, args...)}
}

func fine(about diagnosis.Object, cause string) diagnosis.Finding {
	return diagnosis.Finding{Object: about, State: diagnosis.Fine, Cause: cause}
}

func worse(a, b diagnosis.Finding) diagnosis.Finding {
	if b.State.Worse(a.State) {
		return b
	}
	return a
}

func named(kind diagnosis.Kind, obj metav1.Object) diagnosis.Object {
	return diagnosis.Object{Kind: kind, Namespace: obj.GetNamespace(), Name: obj.GetName()}
}

// phaseOf is the phase as kubectl shows it.
func phaseOf[P ~string](obj cache.Object, phase P) string {
	if obj.GetDeletionTimestamp() != nil {
		return "Terminating"
	}
	return string(phase)
}

// lastLifecycleChange is when an object was created or, once that has happened, deleted.
func lastLifecycleChange(obj metav1.Object) time.Time {
	if at := obj.GetDeletionTimestamp(); at != nil {
		var grace time.Duration
		if seconds := obj.GetDeletionGracePeriodSeconds(); seconds != nil {
			grace = time.Duration(*seconds) * time.Second
		}
		return at.Add(-grace)
	}
	return obj.GetCreationTimestamp().Time
}
