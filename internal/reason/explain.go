package reason

// Reasons that only moorage explain gives, because no controller handles these cases.
var (
	// ControllerBehind means that a step is due, and its controller has not taken it.
	ControllerBehind = routine("ControllerBehind")
	// NodeStatusBehind means that an attached disk is missing from its node's volumesAttached.
	NodeStatusBehind = routine("NodeStatusBehind")
	// ClaimNotThere means that a pod names a claim that does not exist.
	ClaimNotThere = routine("ClaimNotThere")
	// NoNodeFits means that every node is ruled out by one of a pod's volumes.
	NoNodeFits = trouble("NoNodeFits")
	// PodNotCreated means that a workload lacks a pod.
	PodNotCreated = routine("PodNotCreated")
	// PodNotStarted means that a pod has a node, but not all its containers are running.
	PodNotStarted = routine("PodNotStarted")
	// PodNotStopped means that a deleted pod's kubelet has yet to stop it, or to unmount its volumes.
	PodNotStopped = routine("PodNotStopped")
	// FailedMount means that the kubelet cannot mount one of a pod's volumes.
	FailedMount = trouble("FailedMount")
	// FinalizerRemains means that a finalizer is blocking the deletion of an object.
	FinalizerRemains = routine("FinalizerRemains")
	// DataGoesWithPod means that a claim was deleted while in use, and its data will be erased when its pod ends.
	DataGoesWithPod = trouble("DataGoesWithPod")
	// SelectedNodeGone means that the node selected for a claim's new disk does not exist.
	SelectedNodeGone = routine("SelectedNodeGone")
	// Resizing means that a claim does not have its new size yet.
	Resizing = routine("Resizing")
	// ResizeFailed means that the resizer or the kubelet could not expand a volume.
	ResizeFailed = trouble("VolumeResizeFailed")
	// Modifying means that a claim does not have its new VolumeAttributesClass yet.
	Modifying = routine("VolumeModify")
	// ModifyFailed means that a claim cannot be given its new VolumeAttributesClass.
	ModifyFailed = trouble("VolumeModifyFailed")
	// SnapshotNotReady means that a VolumeSnapshot cannot be restored yet.
	SnapshotNotReady = routine("SnapshotNotReady")
	// SnapshotFailed means that a VolumeSnapshot could not be taken, or is missing.
	SnapshotFailed = trouble("SnapshotFailed")
	// NobodyHasDuty means that neither Moorage nor the stock sidecar provisions, or attaches, for a driver.
	NobodyHasDuty = trouble("NobodyHasDuty")
	// DrainKeepsVolumes means that a cordoned node keeps disks only for pods that a drain does not evict.
	DrainKeepsVolumes = trouble("DrainKeepsVolumes")
	// NodeNotReady means that a node with disks has stopped reporting.
	NodeNotReady = trouble("NodeNotReady")
)
