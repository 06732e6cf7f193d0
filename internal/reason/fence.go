package reason

// Reasons of the fence duty.
var (
	// Fencing means that Moorage asks the cloud to stop a machine that has been silent for --fence-after.
	Fencing = trouble("Fencing")
	// FenceFinished means that a machine which Moorage began to stop is off, or has come back.
	FenceFinished = routine("FenceFinished")
	// FenceHeld means that Moorage is not stopping a silent machine. The message says why.
	FenceHeld = trouble("FenceHeld")
	// FenceNotEnabled means that Moorage would stop the machine if the fence duty were enabled.
	FenceNotEnabled = trouble("FenceNotEnabled")
)
