// Package symptom recognises well-known error texts, and gives each its cause and its fix.
//
// A wrong cause is worse than none, so a text that has several common causes is either left out or worded with all of
// them. Any tenant can write an event or a termination message. Therefore only valid names and IDs are copied from a
// message into the advice, and every command only reads.
package symptom

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
)

// Subject is what an error is about. Any field may be nil or empty.
type Subject struct {
	// Pod may be trimmed as the cache trims it.
	Pod       *corev1.Pod
	Container string
	Claim     *corev1.PersistentVolumeClaim
	Volume    *corev1.PersistentVolume
	Class     *storagev1.StorageClass
	Node      string
}

// Symptom is a recognised error.
type Symptom struct {
	Name Name
	// Cause begins in lower case, and has no final full stop.
	Cause string
	// Fix is imperative sentences with no final full stop. It may end with ": " and one kubectl command that only reads.
	Fix string
}

// OfMount recognises the message of a FailedMount or FailedMapVolume event, or of a container that is waiting.
func OfMount(message string, s Subject) (Symptom, bool) {
	return recognise(mountErrors, s, asOneLine(message))
}

// OfExit recognises a container's termination message, which may be the end of its log. The message does not say which
// volume it is about, so call it only for a pod that has a persistent volume.
func OfExit(message string, s Subject) (Symptom, bool) {
	return recognise(exitErrors, s, linesAboutVolumes(message)...)
}

// OfStorage recognises an error of a provisioner, an attacher, a resizer or a snapshotter, or of the cloud behind it.
func OfStorage(message string, s Subject) (Symptom, bool) {
	return recognise(storageErrors, s, asOneLine(message))
}

var vague = anyOf(
	`timed out waiting for`, `timeout expired waiting for`, `timeout waiting for`, `attachment timeout for`,
	`deadline exceeded`, `code = deadlineexceeded`, `context canceled`, `code = canceled`,
	`operation with the given .*already exists`, `operation (is )?already (exists|in progress)`, `operation pending for`,
	`is already in progress`, `is already in-flight`, `already an in-flight request`,
)

// IsVague reports whether a message says only that something timed out or is still in progress. An earlier, more
// specific message is then better evidence.
func IsVague(message string) bool {
	text := asOneLine(message)
	if !vague.matches(text) {
		return false
	}
	_, ofMount := recognise(mountErrors, Subject{}, text)
	_, ofStorage := recognise(storageErrors, Subject{}, text)
	return !ofMount && !ofStorage
}
