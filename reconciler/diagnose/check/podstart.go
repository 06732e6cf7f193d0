package check

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/reconciler/diagnose/facts"
	"moorage.dev/moorage/reconciler/diagnose/symptom"
)

// startChecks are for a pod whose volumes are in place, and that has no container yet. Only events say why.
var startChecks = []check[podSubject]{
	{name: "kubelet at work", needs: needsEvents, find: kubeletAtWork},
	{name: "well-known mount failure", needs: needsEvents, find: mountFailsKnown},
	{name: "attach failure in an event", needs: needsEvents, find: attachFailsInEvent},
	{name: "mount failure", needs: needsEvents, find: mountFails},
	{name: "other warning", needs: needsEvents, find: startFails},
	{name: "kubelet silent", needs: needsEvents, find: kubeletSilent},
	{name: "not started, events unknown", find: notStartedEventsUnknown},
}

var mountReasons = []string{reason.FailedMount.Name, "FailedMapVolume"}

// kubeletEvents are the newest first. Where attachments can be read, they overrule the events about them.
func (s podSubject) kubeletEvents() []*corev1.Event {
	return slices.DeleteFunc(slices.Clone(s.EventsOn(s.pod)), func(e *corev1.Event) bool {
		return e.Reason == "FailedScheduling" || !s.Limited && e.Reason == reason.AttachStuck.Name
	})
}

// presentWarnings returns the pod's Warnings since its last progress, the newest first. A timeout often follows the
// event that has the real error, so vague ones come last.
func (s podSubject) presentWarnings(reasons ...string) []*corev1.Event {
	var specific, vague []*corev1.Event
	for _, event := range s.kubeletEvents() {
		switch {
		case !facts.IsWarning(event):
			return append(specific, vague...)
		case len(reasons) > 0 && !slices.Contains(reasons, event.Reason):
		case symptom.IsVague(event.Message):
			vague = append(vague, event)
		default:
			specific = append(specific, event)
		}
	}
	return append(specific, vague...)
}

// isMounting is false once the newest Warning is about a later step, such as the pod's network.
func (s podSubject) isMounting() bool {
	events := s.kubeletEvents()
	return len(events) > 0 && (slices.Contains(mountReasons, events[0].Reason) ||
		events[0].Reason == reason.AttachStuck.Name)
}

func kubeletAtWork(s podSubject) *finding {
	events := s.kubeletEvents()
	if len(events) == 0 {
		return nil
	}
	last := events[0]
	f := s.from(facts.RaisedAt(last)).stuckAfter(slowFactor*s.Patience,
		reason.PodNotStarted.Withf("the kubelet is still preparing pod %q: %s", s.pod.Name, last.Message))
	f.Since = s.since
	switch last.Reason {
	case "Pulling":
		return f.fix("Check that node %q can reach the image's registry", s.pod.Spec.NodeName)
	case "VolumePermissionChangeInProgress":
		return f.fix("The kubelet changes the owner of every file at each mount. Let it finish. " +
			"To skip this next time, set securityContext.fsGroupChangePolicy to OnRootMismatch in the pod's template")
	default:
		return nil
	}
}

// subjectOfMountError finds the volume that a kubelet's error names.
func (s podSubject) subjectOfMountError(message string) symptom.Subject {
	for _, use := range s.uses {
		if strings.Contains(message, strconv.Quote(use.Source.Name)) ||
			use.Claim != nil && strings.Contains(message, strconv.Quote(use.Claim.Spec.VolumeName)) {
			return s.symptomSubject(use)
		}
	}
	if len(s.uses) == 1 && !strings.Contains(message, `for volume "`) {
		return s.symptomSubject(s.uses[0])
	}
	return symptom.Subject{Pod: s.pod, Node: s.pod.Spec.NodeName}
}

func (s podSubject) failedMount(event *corev1.Event) *finding {
	code := reason.Code{Name: event.Reason}
	return s.stuck(code.Withf("the kubelet of node %q cannot mount the volumes of pod %q",
		s.pod.Spec.NodeName, s.pod.Name)).
		quoting(event.Message)
}

// mountFailsKnown looks only at the newest specific error. An older one may have been fixed.
func mountFailsKnown(s podSubject) *finding {
	warnings := s.presentWarnings(mountReasons...)
	if len(warnings) == 0 || !s.isMounting() {
		return nil
	}
	about := s.subjectOfMountError(warnings[0].Message)
	if known, found := symptom.OfMount(warnings[0].Message, about); found {
		f := s.failedMount(warnings[0])
		f.Cause = fmt.Sprintf("pod %q cannot start", s.pod.Name) // The symptom names the node and the volume.
		return s.recognized(f, known, about)
	}
	return nil
}

// attachFailsInEvent is for a user who cannot read attachments.
func attachFailsInEvent(s podSubject) *finding {
	warnings := s.presentWarnings(reason.AttachStuck.Name)
	if len(warnings) == 0 || !s.isMounting() {
		return nil
	}
	message := warnings[0].Message
	f := s.stuck(reason.AttachStuck.Withf("a volume of pod %q cannot be attached to node %q", s.pod.Name,
		s.pod.Spec.NodeName)).quoting(message)
	if known, found := symptom.OfStorage(message, s.subjectOfMountError(message)); found {
		return f.recognized(known)
	}
	return f.fix("%s", askAdministrator(s.object))
}

func mountFails(s podSubject) *finding {
	warnings := s.presentWarnings(mountReasons...)
	if len(warnings) == 0 || !s.isMounting() {
		return nil
	}
	return s.failedMount(warnings[0]).fix("%s", kubelet(s.pod.Spec.NodeName).explainUnknownError())
}

func startFails(s podSubject) *finding {
	events := s.kubeletEvents()
	if len(events) == 0 || !facts.IsWarning(events[0]) {
		return nil
	}
	last := events[0]
	f := s.stuck(reason.PodNotStarted.Withf("pod %q has not started, and its last event is %s", s.pod.Name, last.Reason))
	if known, found := symptom.OfMount(last.Message, s.subjectOfMountError(last.Message)); found {
		return f.quoting(last.Message).recognized(known)
	}
	return f.quoting(last.Message).fix("%s", kubelet(s.pod.Spec.NodeName).explainUnknownError())
}

// kubeletSilent is patient from the pod's last progress.
func kubeletSilent(s podSubject) *finding {
	node, progressed := s.pod.Spec.NodeName, s.since
	if events := s.kubeletEvents(); len(events) > 0 {
		progressed = engine.Latest(progressed, facts.RaisedAt(events[0]))
	}
	f := s.from(progressed).because(reason.PodNotStarted.Withf(
		"the kubelet of node %q has not started pod %q, and gives no reason", node, s.pod.Name))
	f.Since = s.since
	return f.fix("%s", kubelet(node).explainUnknownCause())
}

func notStartedEventsUnknown(s podSubject) *finding {
	return s.because(reason.PodNotStarted.Withf("the kubelet of node %q has not started pod %q. "+
		"The cause is not known, because the pod's events could not be read", s.pod.Spec.NodeName, s.pod.Name)).
		fix("%s", askAdministrator(s.object))
}
