// Package duty is what each of the reconciler's duties is given to work with.
package duty

import (
	"context"
	"sync"
	"time"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
)

// Env is the same for all duties.
type Env struct {
	engine.Env
	Settings *config.Run
	// LeftToStockUntil, if set, is told that a VolumeAttachment is due. It returns until when stock may make that first,
	// and so show that it is on.
	LeftToStockUntil func(now time.Time) time.Time
}

// Run does a duty until ctx ends, and returns when no step is under way. It is called afresh for each term, once the
// cache has caught up, and keeps its memory in that call.
type Run func(ctx context.Context, env Env)

// Together runs several at once.
func Together(runs ...Run) Run {
	return func(ctx context.Context, env Env) {
		var running sync.WaitGroup
		for _, run := range runs {
			running.Go(func() { run(ctx, env) })
		}
		running.Wait()
	}
}
