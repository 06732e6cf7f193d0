package check

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/symptom"
)

const (
	// slowFactor times the patience is allowed for work that is known to be under way, such as an image pull.
	slowFactor = 30
	// longWait is allowed for work that can take hours, such as a snapshot of a large disk.
	longWait = 24 * time.Hour
)

// fixedStates has the routine reasons whose state does not depend on how long they have lasted.
var fixedStates = map[reason.Code]diagnosis.State{
	reason.Settled: diagnosis.Fine, reason.Bound: diagnosis.Fine, reason.VolumeAttached: diagnosis.Fine,
	reason.WaitForFirstConsumer: diagnosis.Idle,

	reason.WaitForPodScheduled: diagnosis.Waiting, reason.WaitForReclaim: diagnosis.Waiting,
	reason.RecycleDelayed: diagnosis.Waiting, reason.ScrubStarted: diagnosis.Waiting, reason.Recycling: diagnosis.Waiting,
	reason.LeftToPopulator: diagnosis.Waiting,

	reason.NoVolumeFits: diagnosis.Stuck, reason.NodeGone: diagnosis.Stuck,
}

// finding is a diagnosis.Finding that a check is still building.
type finding struct {
	diagnosis.Finding
	// advisesWaiting keeps the instruction of a finding that is not stuck, where a user is likely to want to act.
	advisesWaiting bool
}

func (s subject) newFinding(state diagnosis.State, why reason.Reason) *finding {
	return &finding{Finding: diagnosis.Finding{
		Object: s.object, State: state, Reason: why.Name, Cause: why.Cause(), Action: why.Fix, Since: s.since,
	}}
}

func (s subject) fine(format string, args ...any) *finding {
	return s.newFinding(diagnosis.Fine, reason.Code{}.Withf(format, args...))
}

func (s subject) idle(format string, args ...any) *finding {
	return s.newFinding(diagnosis.Idle, reason.Code{}.Withf(format, args...))
}

// waiting is a finding that never becomes stuck. The object that it waits for has a finding of its own.
func (s subject) waiting(why reason.Reason) *finding { return s.newFinding(diagnosis.Waiting, why) }

func (s subject) stuck(why reason.Reason) *finding { return s.newFinding(diagnosis.Stuck, why) }

// stuckAfter is a finding that is stuck once the wait has lasted that long.
func (s subject) stuckAfter(patience time.Duration, why reason.Reason) *finding {
	if s.Now.Sub(s.since) > patience {
		return s.stuck(why)
	}
	return s.waiting(why)
}

// because is a finding whose state follows from its reason.
func (s subject) because(why reason.Reason) *finding {
	switch state := fixedStates[why.Code]; {
	case state != "":
		return s.newFinding(state, why)
	case why.Trouble:
		return s.stuck(why)
	default:
		return s.stuckAfter(s.Patience, why)
	}
}

// decided turns a controller's step into a finding. A step that is still to be taken shows that the controller is slow
// or down.
func (s subject) decided(step engine.Step, controller program) *finding {
	if step.Ends() || step.Why.Trouble || step.Why.Code == reason.NodeGone {
		return s.because(step.Why).orCheckRunning(controller)
	}
	why := reason.ControllerBehind.Withf("%s has not taken its next step: %s", controller.name, step.Why.Cause())
	return s.because(why).orCheckRunning(controller)
}

// quoted turns an event into a reason. Its text is never an instruction.
func quoted(event *corev1.Event) reason.Reason {
	return reason.Code{Name: event.Reason, Trouble: true}.Withf("%s", event.Message)
}

// fix sets the instruction.
func (f *finding) fix(format string, args ...any) *finding {
	f.Action = fmt.Sprintf(format, args...)
	return f
}

// orFix sets the instruction, unless the controller's reason came with one.
func (f *finding) orFix(action string) *finding {
	f.Action = cmp.Or(f.Action, action)
	return f
}

// orCheckRunning advises checking the program that a stuck object waits for, unless there is better advice.
func (f *finding) orCheckRunning(p program) *finding {
	if f.State == diagnosis.Stuck && f.Action == "" {
		f.Action = p.checkRunning()
	}
	return f
}

// run sets a command that fixes the cause and loses no data.
func (f *finding) run(command string) *finding {
	f.Next = command
	return f
}

// lastResort sets a command that can lose data, and says what it does.
func (f *finding) lastResort(command, format string, args ...any) *finding {
	f.LastResort, f.Risk = command, fmt.Sprintf(format, args...)
	return f
}

// quoting puts a message on one line. Mount errors and logs have several.
func (f *finding) quoting(message string) *finding {
	f.CloudError = strings.Join(strings.Fields(message), " ")
	return f
}

// recognized adds the cause and the fix of a well-known error.
func (f *finding) recognized(known symptom.Symptom) *finding {
	f.Cause, f.Action, f.Check = f.Cause+": "+known.Cause, known.Fix, string(known.Name)
	return f
}

// storageError quotes an error of a sidecar or a cloud, with the fix if the error is well known, and otherwise with the
// log that says more.
func (f *finding) storageError(message string, about symptom.Subject, source program) *finding {
	if known, found := symptom.OfStorage(message, about); found {
		return f.quoting(message).recognized(known)
	}
	return f.quoting(message).fix("%s", source.explainUnknownError())
}

// finish drops what does not apply to the finding's state. Nobody should act on a wait that is still normal.
func (f *finding) finish(check string) diagnosis.Finding {
	done := f.Finding
	done.Check = check
	if f.Check != "" {
		done.Check += " (" + f.Check + ")"
	}
	switch done.State {
	case diagnosis.Waiting:
		done.Next, done.LastResort, done.Risk = "", "", ""
		if !f.advisesWaiting {
			done.Action = ""
		}
	case diagnosis.Fine:
		done.Next, done.Action, done.Since = "", "", time.Time{}
	case diagnosis.Idle:
		done.Since = time.Time{}
	}
	return done
}
