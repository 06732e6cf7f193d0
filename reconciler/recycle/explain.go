package recycle

import (
	"time"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
)

// Explain is the next step for a volume in a Cluster that has just been listed, and so needs no further read.
func Explain(c *cache.Cluster, settings *config.Run, name string, now time.Time) engine.Step {
	s := Gather(c, settings, name, engine.Pass{})
	s.unreadHolders, s.unreadOwn = nil, nil
	return Decide(s, now)
}
