package reconcile

import (
	"time"

	"moorage.dev/moorage/internal/state"
)

// LandsWithin is how long a write that got no answer is expected to take effect after all.
const LandsWithin = 30 * time.Second

// Attempt is a write by its target, and the version that guards it. A creation has none.
type Attempt struct {
	Target  state.Ref
	Version string
}

// MayLandUntil returns until when one of the controller's own writes, which got no answer, may yet take effect. It is
// zero if there is none. A read that came first says nothing of such a write.
func (p Pass) MayLandUntil(attempt Attempt) time.Time {
	if p.unanswered == nil {
		return time.Time{}
	}
	value, _ := p.unanswered.Get(attempt)
	until, _ := value.(time.Time)
	return until
}

func (c *Controller[K, S]) noteUnanswered(step Step) {
	var attempt Attempt
	if attempt.Target, _ = step.Target(); step.Old != nil {
		attempt.Version = step.Old.GetResourceVersion()
	}
	c.unanswered.Set(attempt, time.Now().Add(LandsWithin), LandsWithin)
}
