package explain

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cli/diagnosis"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/reconcile"
	"moorage.dev/moorage/internal/state"
)

// patience is how long a routine wait may last before it counts as stuck.
const patience = 2 * time.Minute

// states has the routine reasons whose state does not depend on how long they have lasted.
var states = map[reason.Code]diagnosis.State{
	reason.Settled: diagnosis.Fine, reason.Bound: diagnosis.Fine, reason.VolumeAttached: diagnosis.Fine,
	reason.WaitForFirstConsumer: diagnosis.Idle,

	reason.WaitForPodScheduled: diagnosis.Waiting, reason.WaitForReclaim: diagnosis.Waiting, reason.ClaimInUse: diagnosis.Waiting,
	reason.RecycleDelayed: diagnosis.Waiting, reason.ScrubStarted: diagnosis.Waiting, reason.Recycling: diagnosis.Waiting,
	reason.LeftToPopulator: diagnosis.Waiting,

	reason.NoVolumeFits: diagnosis.Stuck, reason.NodeGone: diagnosis.Stuck,
}

// overviewCommands are the commands that show more than the object itself would.
var overviewCommands = map[reason.Code]string{
	reason.NoVolumeFits: "kubectl get pv,storageclass", reason.ClassMissing: "kubectl get storageclass",
	reason.NoNodeFits: "kubectl get nodes,csinodes -L " + corev1.LabelTopologyZone,
}

// because turns a reason into a finding.
func (w *Explainer) because(about diagnosis.Object, why reason.Reason, since time.Time) diagnosis.Finding {
	f := diagnosis.Finding{Object: about, State: states[why.Code], Reason: why.Name, Cause: why.Message, Since: since}
	switch {
	case f.State != "":
	case why.Trouble || w.Now.Sub(since) > patience:
		f.State = diagnosis.Stuck
	default:
		f.State = diagnosis.Waiting
	}
	if !f.State.Worse(diagnosis.Idle) {
		f.Since = time.Time{}
		return f
	}
	f.Next = cmp.Or(commandIn(why.Message), overviewCommands[why.Code], command("kubectl describe", about))
	return f
}

// decided turns a step into a finding. A step that is still to be taken shows that its controller is behind, or down.
func (w *Explainer) decided(about diagnosis.Object, step reconcile.Step, since time.Time) diagnosis.Finding {
	if step.Ends() || step.Why.Trouble || step.Why.Code == reason.NodeGone {
		return w.because(about, step.Why, since)
	}
	f := w.because(about, reason.ControllerBehind.Withf("the next step has not been taken, so see whether its controller runs: %s", step.Why.Message), since)
	f.Next = "moorage status"
	return f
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

// reported returns an object's latest Warning with one of these reasons, if it came after since.
func (w *Explainer) reported(on state.Object, since time.Time, names ...string) (reason.Reason, bool) {
	var last *corev1.Event
	for _, event := range w.warnings[on.GetUID()] {
		if slices.Contains(names, event.Reason) && !raisedAt(event).Before(since) && (last == nil || !raisedAt(event).Before(raisedAt(last))) {
			last = event
		}
	}
	if last == nil {
		return reason.Reason{}, false
	}
	return reason.Reason{Code: reason.Code{Name: last.Reason, Trouble: true}, Message: last.Message}, true
}

func raisedAt(event *corev1.Event) time.Time {
	if event.Series != nil {
		return event.Series.LastObservedTime.Time
	}
	return reconcile.Latest(event.LastTimestamp.Time, event.EventTime.Time)
}

// handOver is the one command in messages that is safe to pass on. It checks for itself, and --dry-run changes nothing.
var handOver = regexp.MustCompile(`: (moorage release pv/[a-z0-9.-]+( --to [a-z0-9.-]+/[a-z0-9.-]+)?)$`)

func commandIn(message string) string {
	if found := handOver.FindStringSubmatch(message); found != nil {
		return found[1] + " --dry-run"
	}
	return ""
}

var plainWord = regexp.MustCompile(`^[a-z0-9][a-z0-9./-]*$`)

// command is a line for a shell. A pod can name a claim with any text, so a name that is not plain is quoted.
func command(verb string, on diagnosis.Object) string {
	quote := func(word string) string {
		if plainWord.MatchString(word) {
			return word
		}
		return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	line := verb + " " + quote(on.String())
	if on.Namespace != "" {
		line += " -n " + quote(on.Namespace)
	}
	return line
}

func named(kind diagnosis.Kind, obj state.Object) diagnosis.Object {
	return diagnosis.Object{Kind: kind, Namespace: obj.GetNamespace(), Name: obj.GetName()}
}

// phaseOf is the phase as kubectl shows it.
func phaseOf[P ~string](obj state.Object, phase P) string {
	if obj.GetDeletionTimestamp() != nil {
		return "Terminating"
	}
	return string(phase)
}

// lastLifecycleChange is when an object was created or, once that has happened, deleted.
func lastLifecycleChange(obj state.Object) time.Time {
	if at := obj.GetDeletionTimestamp(); at != nil {
		var grace time.Duration
		if seconds := obj.GetDeletionGracePeriodSeconds(); seconds != nil {
			grace = time.Duration(*seconds) * time.Second
		}
		return at.Add(-grace)
	}
	return obj.GetCreationTimestamp().Time
}
