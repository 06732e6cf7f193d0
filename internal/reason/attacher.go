package reason

// Reasons of the attach duty, which carries VolumeAttachments out in the cloud.
var (
	// CloudAttaching means that an attach is being prepared, sent or waited for.
	CloudAttaching = routine("CloudAttaching")
	// CloudAttached means that the cloud has confirmed an attach.
	CloudAttached = routine("CloudAttached")
	// CloudAttachFailed means that an attach is refused or overdue. It is tried again.
	CloudAttachFailed = trouble("CloudAttachFailed")
	// CloudDetaching means that a detach is being sent or waited for.
	CloudDetaching = routine("CloudDetaching")
	// CloudDetached means that the cloud has confirmed a detach.
	CloudDetached = routine("CloudDetached")
	// CloudDetachFailed means that a detach is refused, overdue or not safe yet. It is tried again.
	CloudDetachFailed = trouble("CloudDetachFailed")
)

// Reasons that come of comparing the cluster with the cloud.
var (
	// DiskDetachedOutside means that a disk was detached by somebody other than Kubernetes.
	DiskDetachedOutside = trouble("DiskDetachedOutside")
	// DiskVanished means that the cloud no longer lists a PV's disk.
	DiskVanished = trouble("DiskVanished")
	// DiskHeldOutside means that a machine holds a PV's disk with no VolumeAttachment.
	DiskHeldOutside = trouble("DiskHeldOutside")
	// CloudSurveyed means that something learned from the cloud is being published.
	CloudSurveyed = routine("CloudSurveyed")
)
