package reason

// Reasons of the attach decisions. Where stock has the same one, the name is stock's.
var (
	AttachRequested  = routine("AttachingVolume")
	VolumeAttached   = routine("SuccessfulAttachVolume")
	WaitForDetach    = routine("WaitForDetach")
	StillMounted     = routine("StillMounted")
	DetachRequested  = routine("DetachingVolume")
	DetachCalledOff  = routine("DetachCalledOff")
	NodeGone         = routine("NodeGone")
	NodeBack         = routine("NodeBack")
	NodeStatusUpdate = routine("NodeStatusUpdate")

	AttachStuck     = trouble("FailedAttachVolume")
	DetachStuck     = trouble("FailedDetachVolume")
	DetachForced    = trouble("ForcedDetach")
	VolumeNotServed = trouble("VolumeNotServed")
)
