package reason

// Reasons of the attach decisions. Where stock has the same one, the name is stock's.
var (
	// AttachRequested means that a VolumeAttachment is made, and waits for its attacher.
	AttachRequested = routine("AttachingVolume")
	// VolumeAttached means that the disk is on the pod's node.
	VolumeAttached = routine("SuccessfulAttachVolume")
	// WaitForDetach means that the disk must first leave another node, and is doing so.
	WaitForDetach = routine("WaitForDetach")
	// StillMounted means that a kubelet still reports a disk in use that no pod needs.
	StillMounted = routine("StillMounted")
	// DetachRequested means that a disk is on its way off a node.
	DetachRequested = routine("DetachingVolume")
	// DetachCalledOff means that a disk that was about to be detached is needed again.
	DetachCalledOff = routine("DetachCalledOff")
	// NodeGone means that the Node that has a disk was deleted, or its name has passed to another machine.
	NodeGone = routine("NodeGone")
	// NodeBack means that the same machine has registered again.
	NodeBack = routine("NodeBack")
	// NodeStatusUpdate means that a node's volumesAttached is brought in line with its attachments.
	NodeStatusUpdate = routine("NodeStatusUpdate")

	// AttachStuck means that an attach has failed, is overdue, or is blocked by another node.
	AttachStuck = trouble("FailedAttachVolume")
	// DetachStuck means that a detach has failed, is overdue, or is not safe.
	DetachStuck = trouble("FailedDetachVolume")
	// DetachForced means that a disk is taken from a node without its kubelet's word.
	DetachForced = trouble("ForcedDetach")
	// VolumeNotServed means that nothing is ever going to attach one of the pod's volumes.
	VolumeNotServed = trouble("VolumeNotServed")
)
