package diagnose

import (
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

// passesByItself matches EBS's refusals of a change that comes too soon after the last.
var passesByItself = regexp.MustCompile(`(?i)OPTIMIZING state|VolumeModificationRateExceeded`)

// changedAt is when a claim's spec was last written.
func changedAt(claim *corev1.PersistentVolumeClaim) time.Time {
	if len(claim.ManagedFields) > 0 && claim.ManagedFields[0].Time != nil {
		return claim.ManagedFields[0].Time.Time
	}
	return claim.CreationTimestamp.Time
}

func conditionOf(
	claim *corev1.PersistentVolumeClaim, name corev1.PersistentVolumeClaimConditionType,
) (message string, holds bool) {
	for _, c := range claim.Status.Conditions {
		if c.Type == name && c.Status == corev1.ConditionTrue {
			return c.Message, true
		}
	}
	return "", false
}

func (w *Explainer) refusedChange(
	claim *corev1.PersistentVolumeClaim, why reason.Reason, said string,
) diagnosis.Finding {
	f := stuckNow(named(diagnosis.Claim, claim), why, changedAt(claim))
	if passesByItself.MatchString(said) {
		f = w.after(longWait, f.Object, why, f.Since)
	}
	f.CloudError = said
	return f
}

// resizing reads the state before the conditions, since old ones linger.
func (w *Explainer) resizing(claim *corev1.PersistentVolumeClaim) diagnosis.Finding {
	about := named(diagnosis.Claim, claim)
	since := changedAt(claim)
	stage := claim.Status.AllocatedResourceStatuses[corev1.ResourceStorage]
	say := func(code reason.Code, what string) reason.Reason {
		return code.Withf("claim %q has %s and asks for %s: %s",
			claim.Name, claim.Status.Capacity.Storage(), claim.Spec.Resources.Requests.Storage(), what)
	}
	_, pending := conditionOf(claim, corev1.PersistentVolumeClaimFileSystemResizePending)
	_, begun := conditionOf(claim, corev1.PersistentVolumeClaimResizing)
	onNode := strings.HasPrefix(string(stage), "Node") || stage == "" && pending
	if class := w.Classes.Get("", volume.ClassOf(claim)); stage == "" && !pending && !begun && !w.Limited &&
		(class == nil || !ptr.Deref(class.AllowVolumeExpansion, false)) {
		return fine(about, "") // It was bound by name to a smaller volume.
	}
	said, failed := conditionOf(claim, corev1.PersistentVolumeClaimControllerResizeError)
	if onNode {
		said, failed = conditionOf(claim, corev1.PersistentVolumeClaimNodeResizeError)
	}
	last := w.latest(claim,
		withReason(reason.ResizeFailed.Name, "FileSystemResizeFailed", "FileSystemResizeRequired", "VolumeResizeSuccessful"))
	if !failed && isWarning(last) && !facts.RaisedAt(last).Before(since) {
		said, failed = last.Message, true
	}
	switch {
	case failed && onNode:
		return toDo(w.refusedChange(claim,
			say(reason.ResizeFailed, "the disk has grown, and the kubelet cannot grow its filesystem"), said),
			admin+"repairs the filesystem or the node. If the driver resizes only offline, the pod's owner restarts the pod")
	case failed:
		return toDo(w.refusedChange(claim, say(reason.ResizeFailed, "the resizer has failed"), said),
			owner+"lowers the request, to a size that is still above "+
				claim.Status.Capacity.Storage().
					String()+", or stops the pod if the error says so. A quota or a right is for an administrator of the cloud")
	case onNode && !slices.ContainsFunc(w.PodsNaming(claim.Namespace, claim.Name), runs):
		return waiting(about, say(reason.Resizing, "the disk has grown, and its filesystem does when a pod mounts it"), since)
	case onNode:
		return toDo(w.because(about,
			say(reason.Resizing, "the disk has grown, and the kubelet has not grown its filesystem"), since),
			"The pod's owner restarts the pod. If that does not help, a cluster administrator reads the node plugin's log")
	case stage != "" || begun:
		return toDo(w.after(30*w.Patience, about, say(reason.Resizing, "the resizer is at work"), since),
			admin+"reads the resizer's log")
	default:
		return toDo(w.because(about, say(reason.Resizing, "no resizer has taken that up"), since),
			admin+"checks that the driver's csi-resizer runs")
	}
}

func (w *Explainer) modifying(claim *corev1.PersistentVolumeClaim) diagnosis.Finding {
	about, since := named(diagnosis.Claim, claim), changedAt(claim)
	wanted := *claim.Spec.VolumeAttributesClassName
	status := ptr.Deref(claim.Status.ModifyVolumeStatus, corev1.ModifyVolumeStatus{})
	say := func(code reason.Code, what string) reason.Reason {
		return code.Withf("claim %q is to get VolumeAttributesClass %q: %s", claim.Name, wanted, what)
	}
	goBack := patch(about, `{"spec":{"volumeAttributesClassName":null}}`)
	if current := claim.Status.CurrentVolumeAttributesClassName; current != nil {
		goBack = patch(about, `{"spec":{"volumeAttributesClassName":%s}}`, *current)
	}
	var f diagnosis.Finding
	switch said, failed := conditionOf(claim, corev1.PersistentVolumeClaimVolumeModifyVolumeError); {
	case status.Status == corev1.PersistentVolumeClaimModifyVolumePending:
		f = stuckNow(about, say(reason.ModifyFailed, "the resizer finds no such class"), since)
	case status.TargetVolumeAttributesClassName == wanted &&
		(failed || status.Status == corev1.PersistentVolumeClaimModifyVolumeInfeasible):
		f = w.refusedChange(claim, say(reason.ModifyFailed, "the resizer has failed"), said)
	case status.Status == corev1.PersistentVolumeClaimModifyVolumeInProgress:
		return toDo(w.after(30*w.Patience, about, say(reason.Modifying, "the resizer is at work"), since),
			admin+"reads the resizer's log")
	default:
		f = w.because(about, say(reason.Modifying, "no resizer has taken that up, so its driver may have no attributes"),
			since)
	}
	return toDo(mendedBy(f, goBack),
		"That gives the change up. To have it, name a class that exists and that the driver accepts")
}
