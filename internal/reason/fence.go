package reason

// Reasons of the fence duty.
var (
	// Fencing means that Moorage asks the cloud to stop a machine that has been silent for --fence-after.
	Fencing = trouble("Fencing")
	// FenceFinished means that a machine which Moorage began to stop is off, or has come back.
	FenceFinished = routine("FenceFinished")
	// FenceHeld means that a silent machine is not stopped, for the cause in the message.
	FenceHeld = trouble("FenceHeld")
	// FenceNotEnabled means that Moorage would stop the machine, if the duty were named.
	FenceNotEnabled = trouble("FenceNotEnabled")
)
