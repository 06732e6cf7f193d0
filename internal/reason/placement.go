package reason

// Why a pod's volumes cannot be used on a node.
var (
	// ZonesConflict means that a pod's volumes have no zone in common.
	ZonesConflict = trouble("VolumeZonesConflict")
	// ZoneExcluded means that a pod's own nodeName, selector or affinity rules out its volumes' zones.
	ZoneExcluded = trouble("VolumeZoneExcluded")
	// OutOfReach means that a node is outside a volume's zones or node affinity.
	OutOfReach = routine("VolumeOutOfReach")
	// UnreadableID means that a legacy volume ID cannot be parsed.
	UnreadableID = trouble("VolumeIDUnreadable")
	// NodeUnknown means that Moorage has not seen a Node of that name.
	NodeUnknown = routine("NodeUnknown")
	// NodeOutOfService means that the node is tainted out of service, or its kubelet has gone silent.
	NodeOutOfService = routine("NodeOutOfService")
	// DriverMissing means that a volume's CSI driver has not registered on the node.
	DriverMissing = routine("DriverNotOnNode")
	// NoFreeSlot means that the node has too few free attachment slots for the pod's disks.
	NoFreeSlot = routine("NoFreeSlot")
	// AttachesFailing means that the latest attaches to the node have failed.
	AttachesFailing = routine("NodeAttachesFailing")
	// HeldElsewhere means that a live pod on another node holds a single-node disk.
	HeldElsewhere = routine("DiskHeldElsewhere")
	// SharerFirst means that another pod that uses the same single-node disk is about to be bound to a node.
	SharerFirst = routine("SharerGoesFirst")
)

// What happens to a pod for which the extender refused every node.
var (
	// StillRefused means that the nodes that the extender refused for a pod still cannot use the pod's volumes.
	StillRefused = routine("StillRefused")
	// ObstacleGone means that a pod which the extender refused could now be placed.
	ObstacleGone = routine("ObstacleGone")
)
