package reason

// Reasons of the grow duty.
var (
	// DiskFilling means that a claim's filesystem is nearly full, or will soon be full at its present rate.
	DiskFilling = trouble("DiskFilling")
	// DiskFull means that a claim's filesystem has run out of bytes or of inodes.
	DiskFull = trouble("DiskFull")
	// Growing means that Moorage has raised a claim's request. The resizer and the kubelet then enlarge the volume.
	Growing = routine("Growing")
	// GrowLimitReached means that a claim needs more room, but has the largest size that is allowed.
	GrowLimitReached = trouble("GrowLimitReached")
	// GrowthBlocked means that a claim needs more room and is below its limit, but Moorage cannot grow it now.
	GrowthBlocked = trouble("GrowthBlocked")
	// GrowMisconfigured means that the annotation moorage.dev/grow-limit or moorage.dev/grow-at is malformed, so the
	// claims that it applies to do not grow.
	GrowMisconfigured = trouble("GrowMisconfigured")
	// UsageUnknown means that Moorage cannot read a kubelet's statistics, so it does not see the node's disks fill.
	UsageUnknown = trouble("UsageUnknown")
)
