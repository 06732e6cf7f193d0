package recycle

import (
	"time"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
)

// Explain returns the next step for a PV. The Cluster must have just been listed, because Explain skips live reads.
func Explain(c *cache.Cluster, settings *config.Run, name string, now time.Time) engine.Step {
	s := Gather(c, settings, name, engine.Pass{})
	s.unreadHolders, s.unreadOwn = nil, nil
	return Decide(s, now)
}
