// Package duty defines what a duty of the reconciler is, and the environment that each duty receives.
package duty

import (
	"context"
	"sync"
	"time"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
)

// Env holds the clients and settings that all duties share.
type Env struct {
	engine.Env
	Settings *config.Run
	// BeginStockHeadStart, if set, is called before a VolumeAttachment is created. It returns the time until which Moorage
	// must wait. If stock's attach controller is running, it creates the VolumeAttachment first and is detected.
	BeginStockHeadStart func(now time.Time) time.Time
}

// Run runs a duty until ctx ends, and returns once no step is in progress. It is called again for each leadership term,
// after the cache has caught up. A duty keeps no state from one call to the next.
type Run func(ctx context.Context, env Env)

// Together returns a Run that runs several duties concurrently.
func Together(runs ...Run) Run {
	return func(ctx context.Context, env Env) {
		var running sync.WaitGroup
		for _, run := range runs {
			running.Go(func() { run(ctx, env) })
		}
		running.Wait()
	}
}
