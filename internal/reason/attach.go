package reason

// Reasons for attach and detach decisions. If stock Kubernetes has the same reason, its name is used.
var (
	// AttachRequested means that a VolumeAttachment has been created, and is waiting for its attacher.
	AttachRequested = routine("AttachingVolume")
	// VolumeAttached means that the disk is attached to the pod's node.
	VolumeAttached = routine("SuccessfulAttachVolume")
	// WaitForDetach means that the disk must first be detached from another node, and that detach is in progress.
	WaitForDetach = routine("WaitForDetach")
	// StillMounted means that a kubelet still reports a disk in use that no pod needs.
	StillMounted = routine("StillMounted")
	// DetachRequested means that a disk is being detached from a node.
	DetachRequested = routine("DetachingVolume")
	// DetachCalledOff means that a disk that was about to be detached is needed again.
	DetachCalledOff = routine("DetachCalledOff")
	// NodeGone means that the Node that a disk is attached to was deleted, or its name now belongs to another machine.
	NodeGone = routine("NodeGone")
	// NodeBack means that the machine of a deleted Node has registered again.
	NodeBack = routine("NodeBack")
	// NodeStatusUpdate means that a node's volumesAttached is being updated to match its VolumeAttachments.
	NodeStatusUpdate = routine("NodeStatusUpdate")

	// AttachStuck means that an attach has failed, is overdue, or is blocked by another node.
	AttachStuck = trouble("FailedAttachVolume")
	// DetachStuck means that a detach has failed, is overdue, or is not safe.
	DetachStuck = trouble("FailedDetachVolume")
	// DetachForced means that a disk is being detached although the node's kubelet has not reported it unmounted.
	DetachForced = trouble("ForcedDetach")
	// VolumeNotServed means that nothing is ever going to attach one of the pod's volumes.
	VolumeNotServed = trouble("VolumeNotServed")
)
