package reason

// Reasons that only moorage explain gives, because no controller is at work on them.
var (
	// ControllerBehind means that a step is due, and that its controller has not taken it.
	ControllerBehind = routine("ControllerBehind")
	// NodeStatusBehind means that an attached disk is missing from its node's volumesAttached.
	NodeStatusBehind = routine("NodeStatusBehind")
	// ClaimNotThere means that a pod names a claim that does not exist.
	ClaimNotThere = routine("ClaimNotThere")
	// NoNodeFits means that every node is ruled out by one of a pod's volumes.
	NoNodeFits = trouble("NoNodeFits")
	// NodeNotReady means that a node with disks has stopped reporting.
	NodeNotReady = trouble("NodeNotReady")
)
