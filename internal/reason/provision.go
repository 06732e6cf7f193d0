package reason

// Reasons of provisioning and deletion. Where the stock provisioner has a name for the same event, it is kept.
var (
	// Provisioning means that a disk is being created.
	Provisioning = routine("Provisioning")
	// ProvisioningSucceeded means that the disk is usable and has its PV.
	ProvisioningSucceeded = routine("ProvisioningSucceeded")
	// ProvisioningFailed means that a problem with the StorageClass, the claim or the cloud prevents provisioning.
	ProvisioningFailed = trouble("ProvisioningFailed")
	// ProvisioningSlow means that the cloud has accepted the request for a disk, but is taking unusually long to create
	// it.
	ProvisioningSlow = trouble("ProvisioningSlow")
	// ProvisioningNotAsked means that the claim needs no new disk from Moorage, or not yet.
	ProvisioningNotAsked = routine("ProvisioningNotAsked")
	// WaitingForDataSource means that the snapshot or the claim to copy is not ready.
	WaitingForDataSource = routine("WaitingForDataSource")
	// LeftToPopulator means that another controller fills claims with this kind of data source.
	LeftToPopulator = routine("LeftToPopulator")
	// HandedBackToScheduler means that the scheduler has been asked to choose a node again.
	HandedBackToScheduler = routine("HandedBackToScheduler")
	// DiskNotShareable means that a claim for several nodes got a disk that only one can attach.
	DiskNotShareable = trouble("DiskNotShareable")
	// HintIgnored means that a claim has an annotation which only the stock Cinder driver acts on.
	HintIgnored = trouble("HintIgnored")
	// DoubtfulParameter means that a parameter of the claim's StorageClass has no effect, or has a different effect than
	// with the stock driver.
	DoubtfulParameter = trouble("DoubtfulParameter")
	// DiskDiscarded means that a disk which never got a PV is deleted.
	DiskDiscarded = routine("DiskDiscarded")
	// DiskKept means that a disk whose claim is gone was given a PV with policy Retain, because the disk may have been
	// used.
	DiskKept = trouble("DiskKept")
	// IntentInert means that a stored provisioning intent is a copy or cannot be read, so Moorage does not act on it.
	IntentInert = trouble("IntentInert")

	// DeletionWaits means that something may still use a released volume's disk.
	DeletionWaits = routine("DeletionWaits")
	// DeletingDisk means that a released volume's disk is being deleted.
	DeletingDisk = routine("DeletingDisk")
	// FinalizerUpdated means that one of the stock provisioner's finalizers is added or removed.
	FinalizerUpdated = routine("FinalizerUpdated")
)
