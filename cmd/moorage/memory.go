package main

import (
	"context"
	"os"
	"runtime/debug"

	"moorage.dev/moorage/internal/state"
)

const (
	// largeCluster is the number of pods and volumes from which the heap is mostly caches.
	largeCluster = 20_000
	// thriftyGC replaces Go's 100, under which a large cluster takes as much again in garbage. A small one would only lose time.
	thriftyGC = 30
)

// saveMemory collects garbage sooner while the caches fill, and from then on if the cluster is large. GOGC overrides it.
func saveMemory(ctx context.Context, api *state.API) {
	if os.Getenv("GOGC") != "" {
		return
	}
	usual := debug.SetGCPercent(thriftyGC)
	select {
	case <-api.Synced():
		if len(api.Pods.List())+len(api.Volumes.List()) < largeCluster {
			debug.SetGCPercent(usual)
		}
	case <-ctx.Done():
	}
}
