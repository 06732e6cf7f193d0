package cache

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/lru"

	"moorage.dev/moorage/internal/growth"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/savedclaim"
	"moorage.dev/moorage/internal/volume"
)

// A field that is dropped here reads as empty everywhere in Moorage. A list that Moorage patches must be kept whole,
// because a merge patch replaces the whole list.

// StockManager is kube-controller-manager's name in managedFields.
const StockManager = "kube-controller-manager"

func trimMeta[T Pointer](obj T) {
	obj.SetManagedFields(nil)
	delete(obj.GetAnnotations(), corev1.LastAppliedConfigAnnotation)
}

// trimClaim keeps the time of the last write to the claim's spec while a resize or a change of attributes is pending.
// Only managedFields records that time. A claim that an operation holds, or whose request Moorage has just raised,
// keeps the whole list, which is about to be patched.
func trimClaim(claim *corev1.PersistentVolumeClaim) {
	var kept []metav1.ManagedFieldsEntry
	if slices.Contains(claim.Finalizers, moving.Finalizer) || growth.HoldsRequest(claim) {
		kept = claim.ManagedFields
	} else if volume.Resizing(claim) || volume.Modifying(claim) {
		if written := volume.SpecWrittenAt(claim); written != nil {
			kept = []metav1.ManagedFieldsEntry{{Time: written}}
		}
	}
	trimMeta(claim)
	claim.ManagedFields = kept
	claim.Labels, claim.Annotations = savedclaim.WorthKeeping(claim.Labels), savedclaim.WorthKeeping(claim.Annotations)
	claim.Spec.Resources.Requests = sharedSize(claim.Spec.Resources.Requests)
	claim.Status.Capacity = sharedSize(claim.Status.Capacity)
}

func trimVolume(pv *corev1.PersistentVolume) {
	trimMeta(pv)
	pv.Spec.Capacity = sharedSize(pv.Spec.Capacity)
}

var sizes = lru.New(1000)

// sharedSize returns the same map for all equal sizes. A ResourceList takes more memory than the rest of a claim.
func sharedSize(list corev1.ResourceList) corev1.ResourceList {
	size, found := list[corev1.ResourceStorage]
	if !found || len(list) > 1 {
		return list
	}
	if same, known := sizes.Get(size.String()); known {
		return same.(corev1.ResourceList)
	}
	sizes.Add(size.String(), list)
	return list
}

func trimPod(pod *corev1.Pod) {
	pod.ManagedFields = nil
	pod.Annotations = withDirectories(moorageEntries(pod.Annotations), summarizeDirectories(pod))
	pod.Labels = moorageEntries(pod.Labels)
	spec, status := pod.Spec, pod.Status
	pod.Spec = corev1.PodSpec{NodeName: spec.NodeName, SchedulerName: spec.SchedulerName}
	pod.Status = corev1.PodStatus{Phase: status.Phase}
	for i := range spec.Volumes {
		if volume.Persistent(&spec.Volumes[i]) {
			pod.Spec.Volumes = append(pod.Spec.Volumes, spec.Volumes[i])
		}
	}
	for _, toleration := range spec.Tolerations {
		// All tolerations of an unscheduled pod count for the zone of its new disks.
		if toleration.Key == "" || toleration.Key == corev1.TaintNodeOutOfService ||
			spec.NodeName == "" && len(pod.Spec.Volumes) > 0 {
			pod.Spec.Tolerations = append(pod.Spec.Tolerations, toleration)
		}
	}
	for _, condition := range status.Conditions {
		unscheduled := condition.Type == corev1.PodScheduled && condition.Status != corev1.ConditionTrue &&
			len(pod.Spec.Volumes) > 0
		if unscheduled || condition.Type == corev1.DisruptionTarget {
			pod.Status.Conditions = append(pod.Status.Conditions, condition)
		}
		// Most pods are Ready, so the condition is kept only for a pod that is not Ready.
		if condition.Type == corev1.PodReady && condition.Status != corev1.ConditionTrue && len(pod.Spec.Volumes) > 0 {
			pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{
				Type: condition.Type, Status: condition.Status, LastTransitionTime: condition.LastTransitionTime,
			})
		}
	}
	if len(pod.Spec.Volumes) == 0 {
		pod.OwnerReferences = nil
		return
	}

	pod.Spec.NodeSelector, pod.Spec.ActiveDeadlineSeconds = spec.NodeSelector, spec.ActiveDeadlineSeconds
	pod.Spec.SchedulingGates = spec.SchedulingGates
	if spec.Affinity != nil && spec.Affinity.NodeAffinity != nil {
		pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: spec.Affinity.NodeAffinity}
	}
	pod.Status.Reason, pod.Status.Message = status.Reason, status.Message
	pod.Status.InitContainerStatuses = trimContainerStatuses(status.InitContainerStatuses)
	pod.Status.ContainerStatuses = trimContainerStatuses(status.ContainerStatuses)
	pod.Status.EphemeralContainerStatuses = trimContainerStatuses(status.EphemeralContainerStatuses)
}

func trimContainerStatuses(statuses []corev1.ContainerStatus) []corev1.ContainerStatus {
	for i, status := range statuses {
		statuses[i] = corev1.ContainerStatus{Name: status.Name, State: status.State}
		if !status.Ready { // The diagnosis reads why a container keeps failing.
			statuses[i].LastTerminationState = status.LastTerminationState
		}
	}
	return statuses
}

func trimNode(node *corev1.Node) {
	node.ManagedFields = nil
	node.Annotations = moorageEntries(node.Annotations, volume.AnnManagedAttach)
	node.Spec = corev1.NodeSpec{
		ProviderID: node.Spec.ProviderID, Unschedulable: node.Spec.Unschedulable, Taints: node.Spec.Taints,
	}
	status := node.Status
	node.Status = corev1.NodeStatus{
		VolumesAttached: status.VolumesAttached, VolumesInUse: status.VolumesInUse, DaemonEndpoints: status.DaemonEndpoints,
	}
	for _, kind := range []corev1.NodeAddressType{corev1.NodeInternalIP, corev1.NodeExternalIP} {
		i := slices.IndexFunc(status.Addresses, func(a corev1.NodeAddress) bool { return a.Type == kind })
		if i >= 0 && node.Status.Addresses == nil { // The kubelet is read at this address.
			node.Status.Addresses = []corev1.NodeAddress{status.Addresses[i]}
		}
	}
	for _, c := range status.Conditions {
		if c.Type == corev1.NodeReady {
			node.Status.Conditions = []corev1.NodeCondition{
				{Type: c.Type, Status: c.Status, LastTransitionTime: c.LastTransitionTime},
			}
		}
	}
}

// trimAttachment keeps kube-controller-manager's managedFields entry. Replace mode uses that entry to detect that the
// stock attach/detach controller is running.
func trimAttachment(va *storagev1.VolumeAttachment) {
	i := slices.IndexFunc(va.ManagedFields, func(e metav1.ManagedFieldsEntry) bool { return e.Manager == StockManager })
	var trace []metav1.ManagedFieldsEntry
	if i >= 0 {
		trace = []metav1.ManagedFieldsEntry{{Manager: StockManager, Time: va.ManagedFields[i].Time}}
	}
	trimMeta(va)
	va.ManagedFields = trace
}

// moorageEntries returns the labels or annotations that have Moorage's prefix, or whose keys are in named.
func moorageEntries(all map[string]string, named ...string) map[string]string {
	var kept map[string]string // Build a new map, because deleting entries does not free their memory.
	for key, value := range all {
		if strings.HasPrefix(key, volume.Prefix) || slices.Contains(named, key) {
			if kept == nil {
				kept = map[string]string{}
			}
			kept[key] = value
		}
	}
	return kept
}
