package undelete

import (
	"maps"
	"sync"
	"time"

	"moorage.dev/moorage/internal/engine"
)

// Each namespace may cause updateBurst updates of saved claims at once, and then one every updateInterval.
const (
	updateBurst    = 20
	updateInterval = time.Second
)

// updateTurns limits the PV writes that a tenant can cause by changing its claims. Every controller watches PVs, so an
// unlimited stream of such writes would slow down other namespaces.
type updateTurns struct {
	mu    sync.Mutex
	byKey map[volumeKey]time.Time
	// fullAt is when each namespace has its whole burst again.
	fullAt map[string]time.Time
}

func newUpdateTurns() *updateTurns {
	return &updateTurns{byKey: map[volumeKey]time.Time{}, fullAt: map[string]time.Time{}}
}

// reserve returns when a key may write. The key keeps that turn until release, so a busy claim cannot starve another.
func (t *updateTurns) reserve(k volumeKey, now time.Time) time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	if turn, reserved := t.byKey[k]; reserved {
		return turn
	}
	maps.DeleteFunc(t.fullAt, func(_ string, at time.Time) bool { return at.Before(now) })
	t.fullAt[k.namespace] = engine.Latest(t.fullAt[k.namespace], now).Add(updateInterval)
	t.byKey[k] = t.fullAt[k.namespace].Add(-updateBurst * updateInterval)
	return t.byKey[k]
}

func (t *updateTurns) release(k volumeKey) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byKey, k)
}
