package attachdetach

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/poll"
	"moorage.dev/moorage/internal/cloud/providers"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/volume"
)

// DiskSnapshot is all that one disk is decided on.
type DiskSnapshot struct {
	Disk        volume.Disk
	NeedsAttach bool
	ForceAfter  time.Duration
	// Requests come in the order of their pods' ages.
	Requests    []PodRequest
	Attachments []Attachment
}

// PodRequest is an unfinished pod's need for the disk on its node.
type PodRequest struct {
	cache.Use
	Node *corev1.Node
	// Registered says that the disk's driver runs on the node.
	Registered bool
}

// Attachment is a VolumeAttachment, in whatever state: the disk may be on its node for as long as it exists (P4).
type Attachment struct {
	*storagev1.VolumeAttachment
	// Disk is spelled as the kubelet spells it.
	Disk volume.Disk
	// Volume is the PV that the attachment names, or nil.
	Volume *corev1.PersistentVolume
	// Node is nil if it is gone, or if its name has passed to another machine.
	Node *corev1.Node
	// NewID is set where the Node is the same object as before, and only its plugin's ID has changed.
	NewID cloud.InstanceID
	// ReportDue is until when a Node that came back may not have reported the disk in use yet.
	ReportDue time.Time
	// PodRuns says that a Ready node of that name runs a pod with the disk, whichever machine it seems to be.
	PodRuns bool
	// Instance is set once the Node is gone, if the cloud can be asked about the machine. Machine is its last answer.
	Instance cloud.InstanceID
	Machine  poll.Reading[cloud.Instance]
}

// Disk reads the snapshot of a canonical disk.
func (g *Gatherer) Disk(disk volume.Disk, pass engine.Pass) DiskSnapshot {
	c := g.Cluster
	s := DiskSnapshot{Disk: disk, NeedsAttach: c.NeedsAttach(disk.Driver), ForceAfter: g.ForceAfter}
	for _, use := range c.UsesOf(disk) {
		if node := c.Nodes.Get("", use.Pod.Spec.NodeName); volume.Managed(node) && use.Mountable() &&
			!volume.Finished(use.Pod) {
			registered := volume.Registration(node, c.CSINodes.Get("", node.Name), disk.Driver) != nil
			s.Requests = append(s.Requests, PodRequest{Use: use, Node: node, Registered: registered})
		}
	}
	slices.SortStableFunc(s.Requests,
		func(a, b PodRequest) int { return a.Pod.CreationTimestamp.Compare(b.Pod.CreationTimestamp.Time) })

	for _, va := range c.AttachmentsOf(disk) {
		a := g.attachment(va, c.Nodes.Get("", va.Spec.NodeName))
		if a.Node == nil && disk.Driver == g.CloudDriver && pass.Readings != nil {
			a.Instance = cloud.InstanceID(va.Annotations[volume.AnnInstance])
			a.Machine = pass.Instance(a.Instance)
		}
		if volume.CameBack(va, a.Node) {
			a.ReportDue = pass.Record.Since("back as " + string(a.Node.UID)).Add(volume.FirstReport)
		}
		a.PodRuns = slices.ContainsFunc(s.Requests, func(w PodRequest) bool {
			return w.Node.Name == va.Spec.NodeName && volume.Ready(w.Node) && a.Disk.InUseOn(w.Node) &&
				volume.HasRunningContainer(w.Pod)
		})
		s.Attachments = append(s.Attachments, a)
	}
	return s
}

func (g *Gatherer) attachment(va *storagev1.VolumeAttachment, node *corev1.Node) Attachment {
	a := Attachment{VolumeAttachment: va, Disk: g.Cluster.DiskOf(va)}
	if name := va.Spec.Source.PersistentVolumeName; name != nil {
		a.Volume = g.Cluster.Volumes.Get("", *name)
	}
	switch csiNode := g.Cluster.CSINodes.Get("", va.Spec.NodeName); {
	case volume.SameMachine(va, node, csiNode):
		a.Node = node
	case !volume.SameNode(va, node):
	case a.Disk.Driver != g.CloudDriver:
		a.Node = node // P5: a new ID means another machine only where the cloud can be asked about the old one.
	default:
		a.NewID = volume.InstanceOf(node, csiNode, a.Disk.Driver)
	}
	return a
}

func (a Attachment) mark() volume.DetachMark { return volume.MarkOf(a.VolumeAttachment) }
func (a Attachment) deleting() bool          { return a.DeletionTimestamp != nil }
func (a Attachment) inUse() bool             { return a.Disk.InUseOn(a.Node) }

// managedElsewhere reports whether somebody else looks after the attachment: no kubelet can find it, or its kubelet
// attaches by itself.
func (a Attachment) managedElsewhere() bool {
	return a.Name != a.Disk.AttachmentName(a.Spec.NodeName) || a.Node != nil && !volume.Managed(a.Node)
}

// neverSent reports whether no attacher has got as far as naming a machine, so that nothing can have mounted the disk.
func (a Attachment) neverSent() bool {
	return !a.Status.Attached && a.Annotations[volume.AnnInstance] == ""
}

// waitsOnOldVolume reports whether the attachment never worked, so that nothing can have mounted the disk through it,
// and names a PV that is gone or going. No attacher takes such a one on (kubernetes/kubernetes#141541).
func (a Attachment) waitsOnOldVolume() bool {
	return a.Spec.Source.PersistentVolumeName != nil && !a.Status.Attached && len(a.Status.AttachmentMetadata) == 0 &&
		!a.Disk.ReportedOn(a.Node) &&
		(a.Volume == nil || a.Volume.DeletionTimestamp != nil || volume.Released(a.Volume))
}

// IsFor reports whether this is the attachment that a pod's kubelet waits for.
func (a Attachment) IsFor(w PodRequest) bool {
	return a.Node != nil && a.Name == w.Disk.AttachmentName(w.Node.Name)
}

// shares reports whether the disk may be attached for a pod while this attachment exists. Where two PVs name one disk,
// both must allow it. A second spelling on one node never may: detaching either would take the disk from the other.
func (a Attachment) shares(w PodRequest) bool {
	held := a.Volume
	if spec := a.Spec.Source.InlineVolumeSpec; spec != nil {
		held = &corev1.PersistentVolume{Spec: *spec}
	}
	if held == nil && providers.Of(a.Disk.Driver) == nil {
		held = w.Volume // A share's PV was made again under a new name. Its driver refuses what it cannot share.
	}
	return a.Spec.NodeName != w.Node.Name && volume.MultiAttach(held) && volume.MultiAttach(w.Volume)
}

// nodeState is what, besides its lists of volumes, the decisions read of a node.
type nodeState struct {
	uid                          types.UID
	managed, ready, outOfService bool
}

func nodeStateOf(node *corev1.Node) nodeState {
	return nodeState{
		uid: node.UID, managed: volume.Managed(node), ready: volume.Ready(node), outOfService: volume.OutOfService(node),
	}
}
