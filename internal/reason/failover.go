package reason

// Reasons of the failover duty.
var (
	// NodeSilent means that a node has missed a heartbeat, and it is too early to conclude anything.
	NodeSilent = routine("NodeSilent")
	// FailoverUnderWay means that a failover is in progress: its forced steps are done, or are not due yet.
	FailoverUnderWay = routine("FailoverUnderWay")
	// VolumesInUseCleared means that Moorage removed disks from a node's volumesInUse on behalf of its dead kubelet.
	VolumesInUseCleared = routine("VolumesInUseCleared")
	// FailoverFinished means that the disks have been detached from the node, and Moorage's taint is removed.
	FailoverFinished = routine("FailoverFinished")
	// FailoverCalledOff means that Moorage's taint is removed though the node still has disks.
	FailoverCalledOff = routine("FailoverCalledOff")

	// FailoverStarted means that a node is tainted out of service, because its machine is proven to be off.
	FailoverStarted = trouble("FailoverStarted")
	// PodForceDeleted means that a pod was deleted without waiting for its kubelet.
	PodForceDeleted = trouble("PodForceDeleted")
	// PodMarkedFailed means that a pod which cannot just be deleted was given a terminal phase.
	PodMarkedFailed = trouble("PodMarkedFailed")
	// AttachmentAbandoned means that the VolumeAttachment of a machine that is off, and has no Node, was deleted.
	AttachmentAbandoned = trouble("AttachmentAbandoned")
	// FailoverHeld means that a failover is blocked, because nothing proves that the machine is off.
	FailoverHeld = trouble("FailoverHeld")
	// FailoverCapped means that too many of the zone's nodes are being failed over already.
	FailoverCapped = trouble("FailoverCapped")
	// FailoverOptedOut means that the node's label forbids a failover.
	FailoverOptedOut = trouble("FailoverOptedOut")
	// FailoverNotEnabled means that Moorage would fail the node over if the failover duty were enabled.
	FailoverNotEnabled = trouble("FailoverNotEnabled")
)
