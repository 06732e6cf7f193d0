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

// Prefix starts the key of every annotation and label that is Moorage's own.
const Prefix = "moorage.dev/"

// Annotations on a VolumeAttachment.
const (
	// AnnInstance is the machine that the disk was sent to. Every attacher stores it before it calls the cloud.
	AnnInstance = "csi.alpha.kubernetes.io/node-id"
	// AnnHandle, on a VolumeAttachment, keeps the disk known if its PV is removed by force.
	AnnHandle = Prefix + "volume-handle"
	// AnnLostMounts, on a VolumeAttachment, has the UIDs of the pods that ran when its disk was detached outside
	// Kubernetes.
	AnnLostMounts = Prefix + "lost-mounts"
	// AnnNodeUID is the Node that a VolumeAttachment was made for.
	AnnNodeUID = Prefix + "node-uid"
	// AnnNodeGoneSince, on a VolumeAttachment, starts P5's timer, in RFC 3339. It is stored so that it survives a restart.
	AnnNodeGoneSince = Prefix + "node-gone-since"
	// AnnDetaching marks a VolumeAttachment that replace mode is about to delete, as "unused" or "forced". One that
	// somebody else deleted gets "withdrawn", once its node no longer lists it.
	AnnDetaching = Prefix + "detaching"
)

// AnnCallsInDoubt is on a PV for the 30 s in which an attach or a detach of its disk may still land, though no
// VolumeAttachment shows that any more. It tells the next leader.
const AnnCallsInDoubt = Prefix + "calls-in-doubt"

// AnnManagedAttach marks a Node whose kubelet leaves attaching to a controller.
const AnnManagedAttach = "volumes.kubernetes.io/controller-managed-attach-detach"

// DetachMark says on what ground replace mode has decided to take a disk off a node.
type DetachMark string

// The grounds for a detach.
const (
	// Unused means that the kubelet no longer reported the disk in use.
	Unused DetachMark = "unused"
	// Forced means that MayForce allowed it.
	Forced DetachMark = "forced"
	// Withdrawn means that somebody else deleted the attachment, and that volumesAttached is done with it.
	Withdrawn DetachMark = "withdrawn"
)

// MarkOf returns an attachment's mark, or "".
func MarkOf(va *storagev1.VolumeAttachment) DetachMark {
	return DetachMark(va.Annotations[AnnDetaching])
}

// Managed reports whether a node's kubelet leaves attaching to a controller.
func Managed(node *corev1.Node) bool {
	return node != nil && metav1.HasAnnotation(node.ObjectMeta, AnnManagedAttach)
}

// AwaitsStatusRemoval reports whether somebody else has deleted an attachment that replace mode may have listed on a
// node, or be about to list. Its detach waits for the mark Withdrawn (P6).
func AwaitsStatusRemoval(va *storagev1.VolumeAttachment, disk Disk, node *corev1.Node) bool {
	return va.DeletionTimestamp != nil && va.Status.Attached && MarkOf(va) == "" && Managed(node) &&
		va.Name == disk.AttachmentName(node.Name)
}

// InstanceOf returns the machine that a node's CSI plugin says it is on, or "" if the plugin has not registered.
func InstanceOf(node *corev1.Node, csiNode *storagev1.CSINode, driver cloud.Driver) cloud.InstanceID {
	if entry := Registration(node, csiNode, driver); entry != nil {
		return cloud.InstanceID(entry.NodeID)
	}
	return ""
}

// Registration returns a driver's entry for a node, or nil. A CSINode left over from an earlier Node of that name has
// none.
func Registration(node *corev1.Node, csiNode *storagev1.CSINode, driver cloud.Driver) *storagev1.CSINodeDriver {
	if node == nil || csiNode == nil {
		return nil
	}
	if slices.ContainsFunc(csiNode.OwnerReferences,
		func(o metav1.OwnerReference) bool { return o.Kind == "Node" && o.UID != node.UID }) {
		return nil
	}
	for i := range csiNode.Spec.Drivers {
		if entry := &csiNode.Spec.Drivers[i]; entry.Name == string(driver) {
			return entry
		}
	}
	return nil
}

// SameMachine reports whether the Node that now bears an attachment's node name is the machine that it was made for.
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

// SameNode reports whether a Node is the very object that an attachment was made for, whatever ID its plugin has now. A
// plugin's ID is its own word, and can change on a machine that never stopped.
func SameNode(va *storagev1.VolumeAttachment, node *corev1.Node) bool {
	return SameMachine(va, node, nil)
}

// Never is the value of --force-detach-after with which time alone takes no disk.
const Never = time.Duration(math.MaxInt64)

// FirstReport is ample time for a kubelet that has registered anew to find its mounts, and to report them.
const FirstReport = time.Minute

// CameBack reports whether a Node has registered since an attachment was made, and so may not have said yet that its
// disk is in use. A kubelet registers with an empty volumesInUse, whatever it has mounted (P5).
func CameBack(va *storagev1.VolumeAttachment, node *corev1.Node) bool {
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

// FailoverTaintValue tells the out-of-service taint of the failover duty from an operator's.
const FailoverTaintValue = "moorage"

// IsFailoverTaint reports whether a taint is the failover duty's own.
func IsFailoverTaint(t corev1.Taint) bool {
	return t.Key == corev1.TaintNodeOutOfService && t.Value == FailoverTaintValue
}

// Ready reports whether a node's kubelet was last heard to be well.
func Ready(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// FailingOver reports whether a node has the failover duty's taint.
func FailingOver(node *corev1.Node) bool {
	return node != nil && slices.ContainsFunc(node.Spec.Taints, IsFailoverTaint)
}

// OutOfService reports whether a node has the taint by which an operator vouches that it is off. The failover duty's
// own vouches for nothing: the machine may have restarted since (P5).
func OutOfService(node *corev1.Node) bool {
	return node != nil && slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		return t.Key == corev1.TaintNodeOutOfService && !IsFailoverTaint(t)
	})
}

// Machine is what is known of a machine that may still have a disk mounted.
type Machine struct {
	// Node is nil if it is gone, or if its name now belongs to another machine.
	Node      *corev1.Node
	GoneSince time.Time
	// Power is Unanswered where there is no cloud to ask.
	Power power.State
}

// MayForce is P5: whether a disk may be taken from a machine that has not said it is done with it.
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
