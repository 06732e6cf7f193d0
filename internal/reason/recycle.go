package reason

// Reasons of the recycler.
var (
	// RecycleDelayed means that a released volume keeps its data until --recycle-delay has passed.
	RecycleDelayed = routine("RecycleDelayed")
	// RecycleWaiting means that something may still use the volume, or its scrub waits for its turn.
	RecycleWaiting = routine("RecycleWaiting")
	// RecycleRefused means that the volume is of a kind that cannot be scrubbed safely.
	RecycleRefused = trouble("RecycleRefused")
	// Recycling means that a step of the recycling is under way.
	Recycling = routine("Recycling")
	// ScrubStarted means that the scrub pod may run from now on.
	ScrubStarted = routine("ScrubStarted")
	// ScrubFailed means that a scrub attempt failed. Moorage retries it.
	ScrubFailed = trouble("VolumeFailedRecycle")
	// ScrubLost means that a scrub pod is gone without proof that it stopped. An operator has to confirm that it has.
	ScrubLost = trouble("ScrubLost")
	// RecycleCancelled means that recycling was cancelled before anything was erased.
	RecycleCancelled = routine("RecycleCancelled")
	// RecycleInterrupted means that recycling was cancelled after the scrub had started.
	RecycleInterrupted = trouble("RecycleInterrupted")
	// Recycled means that the volume is empty and can be bound again.
	Recycled = routine("VolumeRecycled")
)

// Reasons of moorage release.
var (
	// HandedBack means that a retained volume can be bound again, with its data.
	HandedBack = routine("HandedBack")
	// HandBackRefused means that making a retained volume available again would be unsafe, or could not work.
	HandBackRefused = trouble("HandBackRefused")
)
