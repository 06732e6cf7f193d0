package resize

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/growth"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

// This file reads how far the resizer and the kubelet have got.

// outcome is how the resize of a claim has ended.
type outcome int

const (
	unfinished outcome = iota
	grown
	// awaitsMount is for a claim whose disk has grown, and that no pod mounts.
	awaitsMount
	failed
)

// progress is the state of a claim's resize. The text follows the claim's name and a colon.
type progress struct {
	outcome outcome
	text    string
}

// allocated is the size that the resizer works on, or 0 for a resizer that does not say.
func (s subject) allocated() int64 { return s.claim.Status.AllocatedResources.Storage().Value() }

func (s subject) stage() corev1.ClaimResourceStatus {
	return s.claim.Status.AllocatedResourceStatuses[corev1.ResourceStorage]
}

func (s subject) findCondition(name corev1.PersistentVolumeClaimConditionType) (message string, holds bool) {
	conditions := s.claim.Status.Conditions
	if i := slices.IndexFunc(conditions, func(c corev1.PersistentVolumeClaimCondition) bool {
		return c.Type == name && c.Status == corev1.ConditionTrue
	}); i >= 0 {
		return conditions[i].Message, true
	}
	return "", false
}

func (s subject) hasResizerFailed() bool {
	_, hasError := s.findCondition(corev1.PersistentVolumeClaimControllerResizeError)
	return s.stage() == corev1.PersistentVolumeClaimControllerResizeInfeasible || hasError && !s.isKubeletsTurn()
}

// isKubeletsTurn reads the stage before the condition, because old conditions linger.
func (s subject) isKubeletsTurn() bool {
	_, isPending := s.findCondition(corev1.PersistentVolumeClaimFileSystemResizePending)
	return strings.HasPrefix(string(s.stage()), "Node") || s.stage() == "" && isPending
}

// readProgress needs a PV that was read after the claim, if it is the kubelet's turn. warnings are the namespace's.
func (s subject) readProgress(size int64, warnings []corev1.Event) progress {
	_, isResizing := s.findCondition(corev1.PersistentVolumeClaimResizing)
	switch {
	case s.capacity() >= size:
		return progress{grown, "has " + growth.Quantity(s.capacity()).String()}
	case s.requested() < size:
		return progress{failed, fmt.Sprintf("somebody has lowered the request to %s", growth.Quantity(s.requested()))}
	case s.isKubeletsTurn() && s.diskSize() >= size:
		return s.readKubeletProgress(warnings)
	case s.allocated() > 0 && s.allocated() != s.requested(), s.isKubeletsTurn():
		// The status and its errors are those of an earlier request.
		return progress{unfinished, "waiting for the resizer to start"}
	case s.stage() == corev1.PersistentVolumeClaimControllerResizeInfeasible:
		return progress{failed, "the resizer has given up" +
			s.quoteError(corev1.PersistentVolumeClaimControllerResizeError, warnings)}
	case s.stage() == "" && !isResizing:
		return progress{unfinished, "waiting for the resizer to start" +
			s.quoteError(corev1.PersistentVolumeClaimControllerResizeError, warnings)}
	default:
		return progress{unfinished, "waiting for the resizer to grow the disk" +
			s.quoteError(corev1.PersistentVolumeClaimControllerResizeError, warnings)}
	}
}

func (s subject) readKubeletProgress(warnings []corev1.Event) progress {
	lastError := s.quoteError(corev1.PersistentVolumeClaimNodeResizeError, warnings)
	_, hasFailed := s.findCondition(corev1.PersistentVolumeClaimNodeResizeError)
	i := slices.IndexFunc(s.pods, func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" && !volume.Ended(pod) })
	switch {
	case s.stage() == corev1.PersistentVolumeClaimNodeResizeInfeasible, hasFailed && i < 0:
		return progress{failed, "the disk has grown, but the kubelet could not grow the filesystem" + lastError}
	case i < 0:
		return progress{awaitsMount, "the disk has grown. No pod mounts it, so its filesystem grows at the next mount"}
	default:
		return progress{unfinished, fmt.Sprintf(
			"the disk has grown. Waiting for the kubelet of node %q to grow the filesystem%s",
			s.pods[i].Spec.NodeName, lastError)}
	}
}

// quoteError returns the end of a progress text, or "". Some errors are only in an event, on the claim or on its pod.
func (s subject) quoteError(condition corev1.PersistentVolumeClaimConditionType, warnings []corev1.Event) string {
	inCondition, _ := s.findCondition(condition)
	var last corev1.Event
	for i := range warnings {
		if s.isAboutThisResize(&warnings[i]) && !facts.RaisedAt(&warnings[i]).Before(facts.RaisedAt(&last)) {
			last = warnings[i]
		}
	}
	if message := cmp.Or(inCondition, last.Message); message != "" {
		return fmt.Sprintf(". The last error is: %.1000s", strings.Join(strings.Fields(message), " "))
	}
	return ""
}

func (s subject) isAboutThisResize(event *corev1.Event) bool {
	since, about := volume.SpecWrittenAt(s.claim), event.InvolvedObject.UID
	onPod := slices.ContainsFunc(s.pods, func(pod *corev1.Pod) bool { return pod.UID == about })
	return (event.Reason == reason.ResizeFailed.Name || event.Reason == "FileSystemResizeFailed") &&
		!facts.IsConflict(event) && (since == nil || !facts.RaisedAt(event).Before(since.Time)) &&
		(about == s.claim.UID || onPod && strings.Contains(event.Message, s.claim.Spec.VolumeName))
}
