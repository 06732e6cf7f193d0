package volume

import (
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/power"
)

// Prefix starts the key of every annotation and label that Moorage defines.
const Prefix = "moorage.dev/"

// Annotations on a VolumeAttachment.
const (
	// AnnInstance holds the ID of the machine that the disk is attached to. Every attacher stores it before calling the
	// cloud.
	AnnInstance = "csi.alpha.kubernetes.io/node-id"
	// AnnHandle, on a VolumeAttachment, holds the disk's volume handle, so that the disk can still be identified if its PV
	// is force-deleted.
	AnnHandle = Prefix + "volume-handle"
	// AnnLostMounts, on a VolumeAttachment, lists the UIDs of the pods that were running when the disk was detached
	// outside Kubernetes.
	AnnLostMounts = Prefix + "lost-mounts"
	// AnnNodeUID, on a VolumeAttachment, holds the UID of the Node that the VolumeAttachment was created for.
	AnnNodeUID = Prefix + "node-uid"
	// AnnNodeGoneSince, on a VolumeAttachment, holds the time (RFC 3339) at which the Node was first seen to be gone. That
	// starts the force-detach timer (P5). The time is stored so that it survives a restart.
	AnnNodeGoneSince = Prefix + "node-gone-since"
	// AnnDetaching marks a VolumeAttachment that replace mode is about to delete, with the value "unused" or "forced". A
	// VolumeAttachment that somebody else deleted gets the value "withdrawn" once its Node no longer lists the disk.
	AnnDetaching = Prefix + "detaching"
)

// AnnCallsInDoubt is on a PV for the 30 s in which an attach or detach call for its disk may still take effect,
// although no VolumeAttachment shows that call any more. It tells the next leader about the call.
const AnnCallsInDoubt = Prefix + "calls-in-doubt"

// AnnManagedAttach marks a Node whose kubelet leaves attaching to a controller.
const AnnManagedAttach = "volumes.kubernetes.io/controller-managed-attach-detach"

// DetachMark says why replace mode has decided to detach a disk from a node.
type DetachMark string

// The reasons for a detach.
const (
	// Unused means that the kubelet no longer reported the disk in use.
	Unused DetachMark = "unused"
	// Forced means that Machine.MayForce allowed a forced detach.
	Forced DetachMark = "forced"
	// Withdrawn means that somebody else deleted the VolumeAttachment, and the Node's volumesAttached no longer lists the
	// disk.
	Withdrawn DetachMark = "withdrawn"
)

// MarkOf returns the value of a VolumeAttachment's AnnDetaching annotation, or "".
func MarkOf(va *storagev1.VolumeAttachment) DetachMark {
	return DetachMark(va.Annotations[AnnDetaching])
}

// Managed reports whether a node's kubelet leaves attaching to a controller.
func Managed(node *corev1.Node) bool {
	return node != nil && metav1.HasAnnotation(node.ObjectMeta, AnnManagedAttach)
}

// AwaitsStatusRemoval reports whether somebody else has deleted a VolumeAttachment whose disk replace mode may have
// listed in the Node's volumesAttached, or may be about to list. The detach must wait for the mark Withdrawn (P6).
func AwaitsStatusRemoval(va *storagev1.VolumeAttachment, disk Disk, node *corev1.Node) bool {
	return va.DeletionTimestamp != nil && va.Status.Attached && MarkOf(va) == "" && Managed(node) &&
		va.Name == disk.AttachmentName(node.Name)
}

// InstanceOf returns the machine ID that a node's CSI plugin reports, or "" if the plugin has not registered.
func InstanceOf(node *corev1.Node, csiNode *storagev1.CSINode, driver cloud.Driver) cloud.InstanceID {
	if entry := Registration(node, csiNode, driver); entry != nil {
		return cloud.InstanceID(entry.NodeID)
	}
	return ""
}

// Registration returns a driver's entry in a node's CSINode, or nil. It ignores a CSINode that is left over from an
// earlier Node of the same name.
func Registration(node *corev1.Node, csiNode *storagev1.CSINode, driver cloud.Driver) *storagev1.CSINodeDriver {
	if node == nil || csiNode == nil {
		return nil
	}
	isOtherNode := func(o metav1.OwnerReference) bool { return o.Kind == "Node" && o.UID != node.UID }
	if slices.ContainsFunc(csiNode.OwnerReferences, isOtherNode) {
		return nil
	}
	for i := range csiNode.Spec.Drivers {
		if entry := &csiNode.Spec.Drivers[i]; entry.Name == string(driver) {
			return entry
		}
	}
	return nil
}

// SameMachine reports whether the Node that now has a VolumeAttachment's node name is the machine that the
// VolumeAttachment was created for.
func SameMachine(va *storagev1.VolumeAttachment, node *corev1.Node, csiNode *storagev1.CSINode) bool {
	if node == nil {
		return false
	}
	stored := cloud.InstanceID(va.Annotations[AnnInstance])
	current := InstanceOf(node, csiNode, cloud.Driver(va.Spec.Attacher))
	switch uid := va.Annotations[AnnNodeUID]; {
	case stored != "" && current != "":
		return stored == current
	case uid != "":
		return uid == string(node.UID)
	default:
		return !node.CreationTimestamp.After(va.CreationTimestamp.Time)
	}
}

// SameNode reports whether a Node is the same object that a VolumeAttachment was created for. It ignores the machine
// ID, because the CSI plugin reports that ID itself, and the ID can change on a machine that never stopped.
func SameNode(va *storagev1.VolumeAttachment, node *corev1.Node) bool {
	return SameMachine(va, node, nil)
}

// Never is the value of --force-detach-after that turns off forced detaches after a timeout.
const Never = time.Duration(math.MaxInt64)

// FirstReport is ample time for a kubelet that has registered again to find its mounts and report them.
const FirstReport = time.Minute

// NodeReregistered reports whether a Node has registered since a VolumeAttachment was created. Such a Node may not have
// reported yet that the disk is in use: a kubelet registers with an empty volumesInUse, even with disks mounted (P5).
func NodeReregistered(va *storagev1.VolumeAttachment, node *corev1.Node) bool {
	return node != nil && va.Status.Attached && MarkOf(va) != Unused &&
		node.CreationTimestamp.After(va.CreationTimestamp.Time)
}

// GoneSince returns when an attachment's node was first seen to be gone, or zero.
func GoneSince(va *storagev1.VolumeAttachment) time.Time {
	since, err := time.Parse(time.RFC3339, va.Annotations[AnnNodeGoneSince])
	if err != nil {
		return time.Time{}
	}
	return since
}

// FailoverTaintValue distinguishes the failover duty's out-of-service taint from one that an operator added.
const FailoverTaintValue = "moorage"

// IsFailoverTaint reports whether the failover duty added a taint.
func IsFailoverTaint(t corev1.Taint) bool {
	return t.Key == corev1.TaintNodeOutOfService && t.Value == FailoverTaintValue
}

// Ready reports whether a node's Ready condition is True.
func Ready(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// FailingOver reports whether a node has the failover duty's taint.
func FailingOver(node *corev1.Node) bool {
	return node != nil && slices.ContainsFunc(node.Spec.Taints, IsFailoverTaint)
}

// OutOfService reports whether an operator has tainted a node out of service, which confirms that its machine is off.
// The failover duty's own taint does not count, because the machine may have restarted since it was added (P5).
func OutOfService(node *corev1.Node) bool {
	return node != nil && slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		return t.Key == corev1.TaintNodeOutOfService && !IsFailoverTaint(t)
	})
}

// Machine is what is known of a machine that may still have a disk mounted.
type Machine struct {
	// Node is nil if the Node is gone, or if its name now belongs to another machine.
	Node      *corev1.Node
	GoneSince time.Time
	// Power is Unanswered if there is no cloud to ask.
	Power power.State
}

// MayForce reports whether a disk may be detached from a machine that has not reported it unmounted (P5).
func (m Machine) MayForce(after time.Duration, now time.Time) bool {
	switch {
	case m.Power.ProvenOff(), OutOfService(m.Node):
		return true
	case m.Node != nil, m.GoneSince.IsZero(), m.Power == power.Running, m.Power == power.Unconfirmed:
		return false
	default:
		return !now.Before(m.GoneSince.Add(after))
	}
}
