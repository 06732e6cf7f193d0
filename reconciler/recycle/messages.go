package recycle

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
)

// describe returns a reason whose message starts with the PV's name.
func (s Snapshot) describe(code reason.Code, format string, args ...any) reason.Reason {
	return code.Withf("volume %q %s", s.pv.Name, fmt.Sprintf(format, args...))
}

func (s Snapshot) wait(code reason.Code, format string, args ...any) engine.Step {
	return s.waitFor(s.describe(code, format, args...))
}

func (s Snapshot) waitFor(why reason.Reason) engine.Step { return engine.Wait(why).WithEvent(s.pv) }

func (s Snapshot) patchVolume(why reason.Reason, change func(*corev1.PersistentVolume)) engine.Step {
	return engine.Patch(s.pv, why, change)
}

// waitForOperator waits, and stores the reason in an annotation on the PV, where it lasts longer than the event.
func (s Snapshot) waitForOperator(why reason.Reason) engine.Step {
	message := engine.Truncate(why.Message)
	if s.pv.Annotations[annError] == message {
		return engine.Wait(why).WithEvent(s.pv)
	}
	return s.patchVolume(why, func(pv *corev1.PersistentVolume) { annotate(pv, annError, message) }).WithEvent(s.pv)
}

func (s Snapshot) whyFailed(message string) reason.Reason {
	return s.describe(reason.ScrubFailed, "could not be scrubbed, and will be tried again: %s", message).
		WithFix("Fix the cause of that error, or stop the recycling and keep the remaining data: %s", s.retainCommand())
}

// retainCommand returns the command that stops the PV from being recycled.
func (s Snapshot) retainCommand() string {
	return fmt.Sprintf(`kubectl patch pv %s -p '{"metadata":{"annotations":{%q:null}},`+
		`"spec":{"persistentVolumeReclaimPolicy":"Retain"}}'`, terminal.ShellWord(s.pv.Name), volume.AnnReclaim)
}

func (s Snapshot) waitUntil(after time.Time) engine.Step {
	if s.pv.Annotations[annFailures] != "" {
		return engine.WaitUntil(after, s.whyFailed(s.pv.Annotations[annError])).WithEvent(s.pv)
	}
	return engine.WaitUntil(after, s.describe(reason.RecycleDelayed, "will be erased at %s", formatTime(after)).
		WithFix("To keep its data, run: %s", s.retainCommand())).WithEvent(s.pv)
}

func (s Snapshot) waitForStock() engine.Step {
	return s.wait(reason.RecycleWaiting, "waits for kube-controller-manager's recycler, %s, to finish",
		cache.RefOf(s.stockPod))
}
