package check

import (
	"regexp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
	"moorage.dev/moorage/reconciler/diagnose/symptom"
)

// changeChecks are for a bound claim that asks for another size, or for other attributes. Failures come first.
var changeChecks = []check[claimSubject]{
	{name: "resize fails", when: claimSubject.isResizing, find: resizeFails},
	{name: "attributes refused", when: claimSubject.isModifying, find: modifyFails},
	{name: "attributes pending", when: claimSubject.isModifying, find: modifyPending},
	{name: "filesystem not grown", when: claimSubject.isResizing, find: resizeAwaitsNode},
	{name: "resize pending", when: claimSubject.isResizing, find: resizePending},
}

// passesByItself matches EBS's refusals of a change that comes too soon after the last.
var passesByItself = regexp.MustCompile(`(?i)OPTIMIZING state|VolumeModificationRateExceeded`)

// changed is the subject for a wait that began when the claim's spec was last written.
func (s claimSubject) changed() subject {
	if written := volume.SpecWrittenAt(s.claim); written != nil {
		return s.from(written.Time)
	}
	return s.subject
}

func (s claimSubject) condition(name corev1.PersistentVolumeClaimConditionType) (message string, holds bool) {
	for _, c := range s.claim.Status.Conditions {
		if c.Type == name && c.Status == corev1.ConditionTrue {
			return c.Message, true
		}
	}
	return "", false
}

func (s claimSubject) refusedChange(why reason.Reason, message string) *finding {
	if passesByItself.MatchString(message) {
		f := s.changed().stuckAfter(longWait, why).quoting(message)
		f.advisesWaiting = !s.isModifying()
		return f
	}
	return s.changed().stuck(why).quoting(message)
}

// resizeStage reads the status before the conditions, because old conditions linger.
func (s claimSubject) resizeStage() (begun, onNode bool) {
	stage := s.claim.Status.AllocatedResourceStatuses[corev1.ResourceStorage]
	_, pending := s.condition(corev1.PersistentVolumeClaimFileSystemResizePending)
	_, resizing := s.condition(corev1.PersistentVolumeClaimResizing)
	return stage != "" || pending || resizing, strings.HasPrefix(string(stage), "Node") || stage == "" && pending
}

// isResizing is false for a claim that was bound by name to a smaller volume.
func (s claimSubject) isResizing() bool {
	if !volume.Resizing(s.claim) {
		return false
	}
	begun, _ := s.resizeStage()
	return begun || s.Limited || s.class != nil && ptr.Deref(s.class.AllowVolumeExpansion, false)
}

func (s claimSubject) whyNotResized(code reason.Code, cause string) reason.Reason {
	return code.Withf("claim %q has %s and asks for %s, but %s",
		s.claim.Name, s.claim.Status.Capacity.Storage(), s.claim.Spec.Resources.Requests.Storage(), cause)
}

func (s claimSubject) resizeError(onNode bool, since time.Time) (message string, failed bool) {
	condition := corev1.PersistentVolumeClaimControllerResizeError
	if onNode {
		condition = corev1.PersistentVolumeClaimNodeResizeError
	}
	if message, failed := s.condition(condition); failed {
		return message, true
	}
	last := s.LastEvent(s.claim,
		reason.ResizeFailed.Name, "FileSystemResizeFailed", "FileSystemResizeRequired", "VolumeResizeSuccessful")
	if facts.IsWarning(last) && !facts.IsConflict(last) && !facts.RaisedAt(last).Before(since) {
		return last.Message, true
	}
	if pod := findFirst(s.pods(), isUnfinished); pod != nil && onNode { // The kubelet reports on the pod.
		if warning := s.LastWarning(pod, since, "FileSystemResizeFailed", reason.ResizeFailed.Name); warning != nil {
			return warning.Message, true
		}
	}
	return "", false
}

func resizeFails(s claimSubject) *finding {
	_, onNode := s.resizeStage()
	message, failed := s.resizeError(onNode, s.changed().since)
	if !failed {
		return nil
	}
	about, pod := s.symptomSubject(), findFirst(s.pods(), isUnfinished)
	if pod != nil {
		about.Pod, about.Node = pod, pod.Spec.NodeName
	}
	if !onNode {
		f := s.refusedChange(s.whyNotResized(reason.ResizeFailed, "the resizer has failed"), message).
			storageError(message, about, s.resizerOf(s.driver()))
		if f.Check == "" {
			f.fix("If the size is too large, lower the request to a size above %s. Otherwise, read the resizer's log%s",
				s.claim.Status.Capacity.Storage(), s.resizerOf(s.driver()).log())
		}
		return f
	}
	f := s.refusedChange(s.whyNotResized(reason.ResizeFailed, "the kubelet cannot grow the filesystem on the larger disk"),
		message)
	if known, found := symptom.OfMount(message, about); found {
		return f.recognized(known)
	}
	if about.Node == "" {
		return f.storageError(message, about, findByName("the driver's node plugin", "csi"))
	}
	return f.storageError(message, about, kubelet(about.Node))
}

func resizeAwaitsNode(s claimSubject) *finding {
	if _, onNode := s.resizeStage(); !onNode {
		return nil
	}
	pod := findFirst(SortedByName(s.pods()), Runs)
	if pod == nil {
		return s.changed().waiting(s.whyNotResized(reason.Resizing,
			"only its disk has grown. Its filesystem grows when a pod mounts it"))
	}
	f := s.changed().
		because(s.whyNotResized(reason.Resizing, "the kubelet has not grown the filesystem on the larger disk"))
	return f.fix("Some drivers grow a filesystem only when they mount it. Restart pod %q when it can be stopped. "+
		"If that does not help, read the kubelet's log%s", pod.Name, kubelet(pod.Spec.NodeName).log())
}

func resizePending(s claimSubject) *finding {
	resizer := s.resizerOf(s.driver())
	if begun, _ := s.resizeStage(); begun {
		return s.changed().stuckAfter(slowFactor*s.Patience,
			s.whyNotResized(reason.Resizing, "the resizer has not finished")).
			orCheckRunning(resizer)
	}
	f := s.changed().because(s.whyNotResized(reason.Resizing, "no resizer has started on the request"))
	if f.State == diagnosis.Stuck {
		f.fix("The driver may not support expansion. %s", resizer.checkRunning())
	}
	return f
}

func (s claimSubject) isModifying() bool { return volume.Modifying(s.claim) }

func (s claimSubject) whyNotModified(code reason.Code, cause string) reason.Reason {
	return code.Withf("claim %q asks for VolumeAttributesClass %q, but %s",
		s.claim.Name, *s.claim.Spec.VolumeAttributesClassName, cause)
}

// offerRevert offers to give up a change of attributes.
func (s claimSubject) offerRevert(f *finding, toKeepChange string) *finding {
	revert := patchCommand(s.object, `{"spec":{"volumeAttributesClassName":null}}`)
	if current := s.claim.Status.CurrentVolumeAttributesClassName; current != nil {
		revert = patchCommand(s.object, `{"spec":{"volumeAttributesClassName":%s}}`, *current)
	}
	return f.fix("%s. Or run the command below, which gives up the change and keeps the volume's present attributes",
		toKeepChange).run(revert)
}

func (s claimSubject) modifyStatus() corev1.ModifyVolumeStatus {
	return ptr.Deref(s.claim.Status.ModifyVolumeStatus, corev1.ModifyVolumeStatus{})
}

func modifyFails(s claimSubject) *finding {
	wanted, status := *s.claim.Spec.VolumeAttributesClassName, s.modifyStatus()
	message, failed := s.condition(corev1.PersistentVolumeClaimVolumeModifyVolumeError)
	switch {
	case status.Status == corev1.PersistentVolumeClaimModifyVolumePending:
		return s.offerRevert(s.changed().stuck(s.whyNotModified(reason.ModifyFailed, "the resizer finds no such class")),
			"Create VolumeAttributesClass "+wanted)
	case status.TargetVolumeAttributesClassName == wanted &&
		(failed || status.Status == corev1.PersistentVolumeClaimModifyVolumeInfeasible):
		return s.offerRevert(s.refusedChange(s.whyNotModified(reason.ModifyFailed, "the resizer has failed"), message),
			"Give the claim another VolumeAttributesClass, without the value that the error names")
	default:
		return nil
	}
}

func modifyPending(s claimSubject) *finding {
	if s.modifyStatus().Status == corev1.PersistentVolumeClaimModifyVolumeInProgress {
		return s.changed().stuckAfter(slowFactor*s.Patience,
			s.whyNotModified(reason.Modifying, "the resizer has not finished")).
			orCheckRunning(s.resizerOf(s.driver()))
	}
	return s.offerRevert(s.changed().because(s.whyNotModified(reason.Modifying, "no resizer has started on the request")),
		"Check that the driver supports VolumeAttributesClass, and that its resizer is running")
}
