package reason

// Reasons of the attach duty, which makes the cloud calls that VolumeAttachments ask for.
var (
	// CloudAttaching means that an attach is being prepared, sent or waited for.
	CloudAttaching = routine("CloudAttaching")
	// CloudAttached means that the cloud has confirmed an attach.
	CloudAttached = routine("CloudAttached")
	// CloudAttachFailed means that an attach was refused or is overdue. Moorage retries it.
	CloudAttachFailed = trouble("CloudAttachFailed")
	// CloudDetaching means that a detach is being sent or waited for.
	CloudDetaching = routine("CloudDetaching")
	// CloudDetached means that the cloud has confirmed a detach.
	CloudDetached = routine("CloudDetached")
	// CloudDetachFailed means that a detach was refused, is overdue, or is not safe yet. Moorage retries it.
	CloudDetachFailed = trouble("CloudDetachFailed")
)

// Reasons that result from comparing the cluster with the cloud.
var (
	// DiskDetachedOutside means that a disk was detached by somebody other than Kubernetes.
	DiskDetachedOutside = trouble("DiskDetachedOutside")
	// DiskVanished means that the cloud no longer lists a PV's disk.
	DiskVanished = trouble("DiskVanished")
	// DiskHeldOutside means that a PV's disk is attached to a machine without a VolumeAttachment.
	DiskHeldOutside = trouble("DiskHeldOutside")
	// CloudSurveyed means that Moorage is publishing what it read from the cloud: a disk's zone, a node's slots or the
	// drift report.
	CloudSurveyed = routine("CloudSurveyed")
)
