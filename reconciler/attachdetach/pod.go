package attachdetach

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// PodSnapshot is a scheduled pod that has not started, or nothing.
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

// DecidePod tells a pod of a volume that nothing is ever going to attach. The kubelet would wait for it in silence.
func DecidePod(s PodSnapshot, _ time.Time) engine.Step {
	for _, use := range s.Uses {
		var why reason.Reason
		switch kind := unsupportedType(use); {
		case use.Malformed != nil:
			why = reason.VolumeNotServed.Withf("pod %q names a disk by an ID that cannot be read: %v. Correct the ID",
				use.Pod.Name, use.Malformed)
		case tooManyInline(use):
			why = whyTooManyInline(use.Pod)
		case kind != "" && volume.Managed(s.Node):
			why = reason.VolumeNotServed.Withf("volume %q is an in-tree %s volume, which Moorage does not attach. "+
				"Use a CSI driver for it, or run Moorage with --mode=beside", use.Source.Name, kind)
		case s.Attachable && s.Node != nil && !volume.Managed(s.Node):
			why = reason.VolumeNotServed.Withf(
				"node %q cannot have CSI volumes attached. Set enableControllerAttachDetach in its kubelet's configuration",
				s.Node.Name)
		default:
			continue
		}
		return engine.Wait(why).WithEvent(use.Pod)
	}
	return engine.Done(reason.Settled.Withf("the pod has no volume that cannot be served"))
}

// mostInlineDisks is more than any machine takes. No quota counts them, and each would cost a VolumeAttachment and
// calls to the cloud.
const mostInlineDisks = 256

func tooManyInline(use cache.Use) bool {
	return use.ClaimName == "" && len(use.Pod.Spec.Volumes) > mostInlineDisks &&
		cache.InlineDisks(use.Pod) > mostInlineDisks
}

func whyTooManyInline(pod *corev1.Pod) reason.Reason {
	return reason.VolumeNotServed.Withf("pod %q names more than %d inline disks, and none of them is attached. Name fewer",
		pod.Name, mostInlineDisks)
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
