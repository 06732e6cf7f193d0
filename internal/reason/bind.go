package reason

// Reasons of the binder. Where stock has the same one, the name is stock's.
var (
	// Binding means that one of the four writes of a bind is being made.
	Binding = routine("Binding")
	// Bound means that a claim has its volume.
	Bound = routine("Bound")
	// VolumeAvailable means that a volume has no claim, and is on offer.
	VolumeAvailable = routine("VolumeAvailable")
	// VolumeReleased means that a live read has shown a volume's claim to be gone.
	VolumeReleased = routine("VolumeReleased")
	// VolumeUnbound means that a volume was meant for a claim that took another.
	VolumeUnbound = routine("VolumeUnbound")
	// Migrated means that an in-tree plugin's object is handed to its CSI driver.
	Migrated = routine("Migrated")
	// DefaultClassAssigned means that a claim without a class gets the default one after all.
	DefaultClassAssigned = routine("DefaultClassAssigned")
	// NodeSelected means that a delayed claim gets the node of a pod that bypassed the scheduler.
	NodeSelected = routine("NodeSelected")
	// BinderWoken means that a claim is touched so that stock's binder looks at it now.
	BinderWoken = routine("BinderWoken")
	// SchedulerWoken means that a claim is touched so that the scheduler tries its pod again.
	SchedulerWoken = routine("SchedulerWoken")

	// NoVolumeFits means that no volume fits the claim, and its class makes none.
	NoVolumeFits = routine("FailedBinding")
	// WaitForFirstConsumer means that a delayed claim has no pod yet.
	WaitForFirstConsumer = routine("WaitForFirstConsumer")
	// WaitForPodScheduled means that a delayed claim's pod has no node yet.
	WaitForPodScheduled = routine("WaitForPodScheduled")
	// ExternalProvisioning means that a claim waits for its provisioner.
	ExternalProvisioning = routine("ExternalProvisioning")
	// WaitForReclaim means that the volume for a claim is still to be erased.
	WaitForReclaim = routine("WaitForReclaim")
	// ClaimInUse means that a deleted claim stays while a pod uses it.
	ClaimInUse = routine("ClaimInUse")

	// VolumeTaken means that the volume that a claim names is for another.
	VolumeTaken = trouble("VolumeTaken")
	// VolumeMismatch means that a volume that is named or reserved does not fit its claim.
	VolumeMismatch = trouble("VolumeMismatch")
	// VolumeRetained means that a retained volume keeps an earlier claim's data until an operator hands it over.
	VolumeRetained = trouble("VolumeRetained")
	// ClassMissing means that the claim's StorageClass does not exist.
	ClassMissing = trouble("StorageClassMissing")
	// SchedulerBypassed means that a pod's spec.nodeName keeps its delayed claim from getting a volume.
	SchedulerBypassed = trouble("SchedulerBypassed")
	// ClaimLost means that a bound claim's volume is gone.
	ClaimLost = trouble("ClaimLost")
	// ClaimMisbound means that a bound claim's volume names another claim.
	ClaimMisbound = trouble("ClaimMisbound")
	// ClaimRefMalformed means that a claimRef lacks a namespace or a name, so its claim cannot be looked up.
	ClaimRefMalformed = trouble("ClaimRefMalformed")
	// HeldByFinishedPod means that a deleted claim stays until a finished pod is deleted too.
	HeldByFinishedPod = trouble("HeldByFinishedPod")
	// VolumeFailedDelete means that a released volume with policy Delete could not be deleted.
	VolumeFailedDelete = trouble("VolumeFailedDelete")

	// StockActive means that replace mode has found kube-controller-manager's binder or attach controller on.
	StockActive = trouble("StockControllerActive")
)
