package duty

import "moorage.dev/moorage/internal/engine"

// The kinds of destructive step. The values are stored in the history.
const (
	DeletesDisk        engine.Harm = "delete-disk"
	StartsScrub        engine.Harm = "start-scrub"
	ForcesDetach       engine.Harm = "force-detach"
	DeletesPod         engine.Harm = "delete-pod"
	DropsDiskRecord    engine.Harm = "drop-disk-record"
	StopsMachine       engine.Harm = "stop-machine"
	EndsUndeleteWindow engine.Harm = "end-undelete-window"
	GrowsDisk          engine.Harm = "grow-disk"
)
