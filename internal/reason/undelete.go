package reason

// Reasons of the undelete duty, and of moves.
var (
	// DataKept means that a deleted claim's volume is kept for a while, and can be brought back.
	DataKept = routine("DataKept")
	// EarlierDataKept means that this claim has the name of a deleted one, whose volume is still kept.
	EarlierDataKept = trouble("EarlierDataKept")
	// WindowEnded means that a deleted claim's volume is no longer kept, and goes as its policy says.
	WindowEnded = routine("UndeleteWindowEnded")
	// KeptTooMany means that a deleted claim's volume goes early, because its namespace is over --undelete-limit.
	KeptTooMany = trouble("UndeleteLimitReached")
	// HoldingClaimDeleted means that a holding claim was deleted, and that its finalizer still keeps the volume.
	HoldingClaimDeleted = trouble("HoldingClaimDeleted")
	// UndeleteMisconfigured means that a class's window, or the record of a deleted claim, cannot be read.
	UndeleteMisconfigured = trouble("UndeleteMisconfigured")

	// Moving means that the command move or undelete has begun on a volume, and has not finished.
	Moving = routine("Moving")
	// Moved means that the command move or undelete has given this claim its volume.
	Moved = routine("Moved")
	// MoveAbandoned means that a move cannot finish, because its claim's namespace is being deleted.
	MoveAbandoned = trouble("MoveAbandoned")
	// Adopted means that the command adopt has made this claim for a disk that already existed.
	Adopted = routine("Adopted")
)
