package reason

// Reasons of the binder. Where stock has the same one, the name is stock's.
var (
	Binding              = routine("Binding")
	Bound                = routine("Bound")
	VolumeAvailable      = routine("VolumeAvailable")
	VolumeReleased       = routine("VolumeReleased")
	VolumeUnbound        = routine("VolumeUnbound")
	Migrated             = routine("Migrated")
	DefaultClassAssigned = routine("DefaultClassAssigned")
	NodeSelected         = routine("NodeSelected")
	BinderWoken          = routine("BinderWoken")

	NoVolumeFits         = routine("FailedBinding")
	WaitForFirstConsumer = routine("WaitForFirstConsumer")
	WaitForPodScheduled  = routine("WaitForPodScheduled")
	ExternalProvisioning = routine("ExternalProvisioning")
	WaitForReclaim       = routine("WaitForReclaim")
	ClaimInUse           = routine("ClaimInUse")

	VolumeTaken        = trouble("VolumeTaken")
	VolumeMismatch     = trouble("VolumeMismatch")
	VolumeRetained     = trouble("VolumeRetained")
	ClassMissing       = trouble("StorageClassMissing")
	SchedulerBypassed  = trouble("SchedulerBypassed")
	ClaimLost          = trouble("ClaimLost")
	ClaimMisbound      = trouble("ClaimMisbound")
	ClaimRefMalformed  = trouble("ClaimRefMalformed")
	HeldByFinishedPod  = trouble("HeldByFinishedPod")
	VolumeFailedDelete = trouble("VolumeFailedDelete")

	// StockActive means that replace mode has found kube-controller-manager's binder or attach controller on.
	StockActive = trouble("StockControllerActive")
)
