package reason

// Reasons of the undelete duty, and of moves.
var (
	// DataKept means that a deleted claim's volume is kept for the undelete window, so the claim can be restored.
	DataKept = routine("DataKept")
	// EarlierDataKept means that this claim has the same name as a deleted claim whose volume is still kept.
	EarlierDataKept = trouble("EarlierDataKept")
	// WindowEnded means that a deleted claim's volume is no longer kept, and its reclaim policy now applies.
	WindowEnded = routine("UndeleteWindowEnded")
	// KeptTooMany means that a deleted claim's volume is released early, because its namespace exceeds --undelete-limit.
	KeptTooMany = trouble("UndeleteLimitReached")
	// HoldingClaimDeleted means that a holding claim was deleted, and that its finalizer still keeps the volume.
	HoldingClaimDeleted = trouble("HoldingClaimDeleted")
	// UndeleteMisconfigured means that a StorageClass's undelete window, or the record of a deleted claim, cannot be read.
	UndeleteMisconfigured = trouble("UndeleteMisconfigured")

	// Moving means that moorage move or moorage undelete has started on a volume, and has not finished.
	Moving = routine("Moving")
	// Moved means that moorage move or moorage undelete has given this claim its volume.
	Moved = routine("Moved")
	// MoveAbandoned means that a move cannot finish, because its claim's namespace is being deleted.
	MoveAbandoned = trouble("MoveAbandoned")
	// Adopted means that moorage adopt has created this claim for a disk that already existed.
	Adopted = routine("Adopted")
)
