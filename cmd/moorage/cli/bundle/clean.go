package bundle

import (
	"maps"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/class"
	"moorage.dev/moorage/internal/records/bundle"
	"moorage.dev/moorage/internal/records/drift"
	"moorage.dev/moorage/internal/records/history"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/intent"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/pause"
	"moorage.dev/moorage/internal/records/published"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/symptom"
)

// The cache holds no container specs, and so no environment variables. This file removes the remaining fields through
// which storage drivers can be given credentials.

const removed = "(removed)"

var (
	keptAnnotation = regexp.MustCompile(
		`^(moorage\.dev/|(pv|volumes?|storageclass)\.(alpha\.|beta\.)?kubernetes\.io/(bind-completed|bound-by-controller|` +
			`provisioned-by|migrated-to|selected-node|storage-class|storage-provisioner|is-default-class|` +
			`controller-managed-attach-detach|provisioner-deletion-secret-name)$|` +
			`csi\.alpha\.kubernetes\.io/node-id$|storage\.alpha\.kubernetes\.io/migrated-plugins$)`)
	// keptAttribute matches the CSI volume attributes that say where a share is, or that Moorage wrote.
	keptAttribute = regexp.MustCompile(`(?i)^(server|share|subdir|blockattachuntilinitialized)$`)
)

func listCleaned[T cache.Pointer](store *cache.Store[T]) (all []T) {
	for _, shared := range store.List() {
		obj := shared.DeepCopyObject().(T)
		cleanObject(obj)
		all = append(all, obj)
	}
	return all
}

func cleanMeta(obj metav1.Object) {
	maps.DeleteFunc(obj.GetAnnotations(),
		func(key, _ string) bool { return key != cache.DirectoriesKey && !keptAnnotation.MatchString(key) })
}

func cleanObject(obj cache.Object) {
	cleanMeta(obj)
	switch o := obj.(type) {
	case *corev1.Pod:
		cleanPod(o)
	case *corev1.PersistentVolume:
		cleanVolume(&o.Spec)
		moving.Redact(o)
	case *corev1.PersistentVolumeClaim:
		holding.Redact(o)
		// The diagnosis needs only this time. The rest names tools, and the annotations that a bundle leaves out.
		written := volume.SpecWrittenAt(o)
		o.ManagedFields = nil
		if written != nil {
			o.ManagedFields = []metav1.ManagedFieldsEntry{{Time: written}}
		}
	case *corev1.Node:
		o.Status.Addresses, o.Status.DaemonEndpoints = nil, corev1.NodeDaemonEndpoints{}
	case *corev1.ConfigMap:
		if text, found := o.Data[history.Key]; found {
			o.Data[history.Key] = history.Redact(text)
		}
	case *storagev1.VolumeAttachment:
		removeValues(o.Status.AttachmentMetadata)
		if inline := o.Spec.Source.InlineVolumeSpec; inline != nil {
			cleanVolume(inline)
		}
	case *storagev1.StorageClass:
		o.MountOptions = nil
		if !class.Serves(o) {
			removeValues(o.Parameters)
		}
		for key := range o.Parameters {
			if secretKey.MatchString(key) {
				o.Parameters[key] = removed
			}
		}
	}
}

func removeValues(values map[string]string) {
	for key := range values {
		values[key] = removed
	}
}

func cleanVolume(spec *corev1.PersistentVolumeSpec) {
	spec.MountOptions = nil
	if spec.CSI != nil {
		maps.DeleteFunc(spec.CSI.VolumeAttributes, func(key, _ string) bool { return !keptAttribute.MatchString(key) })
	}
	if spec.FlexVolume != nil {
		removeValues(spec.FlexVolume.Options)
	}
}

// systemError matches the operating system's own texts for a failed read or write.
var systemError = regexp.MustCompile(`(?i)no space left on device|disk quota exceeded|read-only file ?system|` +
	`input/output error|structure needs cleaning|stale (NFS )?file handle`)

// reduceMessage keeps only the system's error of what a container printed, and only if that alone leads to the same
// diagnosis.
func reduceMessage(message string) string {
	whole, _ := symptom.OfExit(message, symptom.Subject{})
	text := systemError.FindString(message)
	if reduced, found := symptom.OfExit(text, symptom.Subject{}); found && reduced.Name == whole.Name {
		return text
	}
	return ""
}

// cleanPod reduces termination messages, except those of a scrub pod. It also cleans the pod's inline volumes.
func cleanPod(pod *corev1.Pod) {
	statuses := slices.Concat(
		pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses, pod.Status.EphemeralContainerStatuses)
	for _, status := range statuses {
		for _, state := range []corev1.ContainerState{status.State, status.LastTerminationState} {
			if state.Terminated != nil && pod.Labels[volume.LabelScrub] == "" {
				state.Terminated.Message = reduceMessage(state.Terminated.Message)
			}
		}
	}
	for _, v := range pod.Spec.Volumes {
		if v.FlexVolume != nil {
			removeValues(v.FlexVolume.Options)
		}
		if v.Ephemeral != nil && v.Ephemeral.VolumeClaimTemplate != nil {
			cleanMeta(v.Ephemeral.VolumeClaimTemplate)
		}
	}
}

// isForeign reports whether a ConfigMap is not one of the Moorage records that belong in a bundle.
func isForeign(c *corev1.ConfigMap) bool {
	records := []string{published.ConfigMapName, drift.ConfigMapName, history.ConfigMapName, pause.ConfigMapName}
	return !intent.Is(c) && !slices.Contains(records, c.Name)
}

var (
	storageKinds = []string{
		"Pod", "PersistentVolumeClaim", "PersistentVolume", "VolumeAttachment", "Node", "VolumeSnapshot",
		"StatefulSet", "Job",
	}
	// reasonQuotesOutput matches the reasons of events that quote the output of a container's probe or hook.
	reasonQuotesOutput = regexp.MustCompile(`^(Unhealthy|ProbeWarning|Failed(PostStart|PreStop)Hook)$`)
)

func cleanEventsAndSnapshots(c *bundle.Content) {
	c.Events = slices.DeleteFunc(c.Events, func(e corev1.Event) bool {
		return !slices.Contains(storageKinds, e.InvolvedObject.Kind) || reasonQuotesOutput.MatchString(e.Reason)
	})
	for i, e := range c.Events {
		c.Events[i].ObjectMeta = metav1.ObjectMeta{Namespace: e.Namespace, Name: e.Name, ResourceVersion: e.ResourceVersion}
	}
	for i := range c.Snapshots {
		c.Snapshots[i].Annotations, c.Snapshots[i].ManagedFields = nil, nil
	}
	for i := range c.Namespaces {
		c.Namespaces[i].Annotations, c.Namespaces[i].ManagedFields = nil, nil
	}
	for i := range c.SnapshotClasses {
		c.SnapshotClasses[i].Annotations, c.SnapshotClasses[i].ManagedFields = nil, nil
		c.SnapshotClasses[i].Parameters = nil
	}
}
