package recycle

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/guard"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/state"
	"moorage.dev/moorage/internal/volume"
)

// say completes a sentence whose subject is the volume.
func (s Snapshot) say(code reason.Code, format string, args ...any) reason.Reason {
	return code.Sayf("volume %q %s", s.pv.Name, fmt.Sprintf(format, args...))
}

func (s Snapshot) wait(code reason.Code, format string, args ...any) guard.Step {
	return guard.Wait(s.say(code, format, args...)).Tell(s.pv)
}

func (s Snapshot) patch(why reason.Reason, change func(*corev1.PersistentVolume)) guard.Step {
	return guard.Patch(s.pv, why, change)
}

// block waits for an operator, with the reason on the PV itself, where it outlasts the event.
func (s Snapshot) block(why reason.Reason) guard.Step {
	message := guard.Clip(why.Message)
	if s.pv.Annotations[annError] == message {
		return guard.Wait(why).Tell(s.pv)
	}
	return s.patch(why, func(pv *corev1.PersistentVolume) { annotate(pv, annError, message) }).Tell(s.pv)
}

func (s Snapshot) failure(message string) reason.Reason {
	return s.say(reason.ScrubFailed, "could not be scrubbed, and will be tried again: %s", message)
}

func (s Snapshot) waitUntil(after time.Time) guard.Step {
	if s.pv.Annotations[annFailures] != "" {
		return guard.WaitUntil(after, s.failure(s.pv.Annotations[annError])).Tell(s.pv)
	}
	return guard.WaitUntil(after, s.say(reason.RecycleDelayed, "will be erased at %s. To keep its data, set its policy to Retain with no annotation %s",
		stamp(after), volume.AnnReclaim)).Tell(s.pv)
}

func (s Snapshot) waitForStock() guard.Step {
	return s.wait(reason.RecycleWaiting, "waits for kube-controller-manager's recycler, %s, to go", state.RefOf(s.stockPod))
}
