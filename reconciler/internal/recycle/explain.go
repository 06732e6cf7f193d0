package recycle

import (
	"time"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/reconcile"
	"moorage.dev/moorage/internal/state"
)

// Explain is the next step for a volume in a Cluster that has just been listed, and so needs no further read.
func Explain(c *state.Cluster, settings *config.Run, name string, now time.Time) reconcile.Step {
	s := Gather(c, settings, name, reconcile.Pass{})
	s.unreadHolders, s.unreadOwn = nil, nil
	return Decide(s, now)
}
