package attachdetach

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// PodSnapshot describes a scheduled pod that is still Pending. It is empty for any other pod.
type PodSnapshot struct {
	Node *corev1.Node
	Uses []cache.Use
	// Attachable says that one of the uses needs a VolumeAttachment.
	Attachable bool
}

// Pod reads the snapshot of a pod.
func (g *Gatherer) Pod(key cache.Ref, _ engine.Pass) PodSnapshot {
	pod := g.Cluster.Pods.Get(key.Namespace, key.Name)
	if pod == nil || pod.Spec.NodeName == "" || pod.Status.Phase != corev1.PodPending {
		return PodSnapshot{}
	}
	s := PodSnapshot{Node: g.Cluster.Nodes.Get("", pod.Spec.NodeName), Uses: g.Cluster.Uses(pod)}
	for _, use := range s.Uses {
		s.Attachable = s.Attachable || g.Cluster.NeedsAttach(use.Disk.Driver)
	}
	return s
}

// DecidePod raises an event on a pod that has a volume which will never be attached. The kubelet would wait for that
// volume without reporting anything.
func DecidePod(s PodSnapshot, _ time.Time) engine.Step {
	for _, use := range s.Uses {
		var why reason.Reason
		switch kind := unsupportedType(use); {
		case use.Malformed != nil:
			why = reason.VolumeNotServed.Withf("pod %q names a disk by an ID that cannot be read: %v",
				use.Pod.Name, use.Malformed).WithFix("%s", howToCorrectID(use))
		case tooManyInline(use):
			why = whyTooManyInline(use.Pod)
		case kind != "" && volume.Managed(s.Node):
			why = reason.VolumeNotServed.Withf("volume %q is an in-tree %s volume, which Moorage does not attach",
				use.Source.Name, kind).
				WithFix("Run Moorage with --mode=beside. Or replace volume %q with a volume of a CSI driver for %s, and set its "+
					"PersistentVolume to Retain before you delete that",
					use.Source.Name, kind)
		case s.Attachable && s.Node != nil && !volume.Managed(s.Node):
			why = reason.VolumeNotServed.Withf(
				"node %q cannot have CSI volumes attached, because its kubelet does not let a controller attach them", s.Node.Name).
				WithFix("Set enableControllerAttachDetach to true in the kubelet's configuration on node %q, "+
					"and restart the kubelet", s.Node.Name)
		default:
			continue
		}
		return engine.Wait(why).WithEvent(use.Pod)
	}
	return engine.Done(reason.Settled.Withf("the pod has no volume that cannot be served"))
}

// maxInlineDisks limits a pod's inline disks, and is more than any machine can attach. No quota counts inline disks,
// and each one costs a VolumeAttachment and calls to the cloud.
const maxInlineDisks = 256

func tooManyInline(use cache.Use) bool {
	return use.ClaimName == "" && len(use.Pod.Spec.Volumes) > maxInlineDisks &&
		cache.InlineDisks(use.Pod) > maxInlineDisks
}

func whyTooManyInline(pod *corev1.Pod) reason.Reason {
	return reason.VolumeNotServed.Withf("pod %q names more than %d inline disks, and none of them is attached",
		pod.Name, maxInlineDisks).WithFix("Recreate pod %q with at most %d inline disks", pod.Name, maxInlineDisks)
}

func howToCorrectID(use cache.Use) string {
	if use.ClaimName == "" {
		return fmt.Sprintf("Recreate pod %q with the correct disk ID in its volume %q", use.Pod.Name, use.Source.Name)
	}
	return fmt.Sprintf("Set the PersistentVolume of claim %q to Retain. Then recreate it with the correct disk ID",
		use.ClaimName)
}

func unsupportedType(use cache.Use) string {
	switch pv := use.Volume; {
	case use.Source.ISCSI != nil || pv != nil && pv.Spec.ISCSI != nil:
		return "iSCSI"
	case use.Source.FC != nil || pv != nil && pv.Spec.FC != nil:
		return "Fibre Channel"
	default:
		return ""
	}
}
