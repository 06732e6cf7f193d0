package tools

import (
	"context"
	"path/filepath"
)

// fluxModule pins Flux's apply library, and has the program around it. Its other versions follow stockModule's, so that
// the two builds share their compiled packages.
const fluxModule = "test/tools/flux"

// Flux returns the path of the program that applies and prunes manifests as Flux does.
func Flux(ctx context.Context) (string, error) {
	dir, err := builtFrom(ctx, fluxModule, "flux", ".")
	return filepath.Join(dir, "flux"), err
}
